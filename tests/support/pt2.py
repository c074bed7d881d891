"""Exported programs for tests: made by PyTorch, or written out by hand where it is absent."""

import io
import json
import warnings
import zipfile

import numpy as np

import irimport
from irimport.testing.comparison import mismatch
from tests.support.corpus import needs


def module_of(function, **members):
    """A module whose `forward` is `function(self, ...)`. Plain tensors become its buffers."""
    torch = needs("torch")
    module = type("Net", (torch.nn.Module,), {"forward": function})()
    for name, member in members.items():
        if type(member) is torch.Tensor:
            module.register_buffer(name, member)
        else:
            setattr(module, name, member)
    return module.eval()


def export(module, *inputs, open_axes=()):
    """The program of a module or a function, with `open_axes` of each input that has them."""
    torch = needs("torch")
    if not isinstance(module, torch.nn.Module):
        function = module
        module = module_of(lambda _, *xs: function(*xs))
    shapes = torch.export.ShapesCollection()
    examples = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, inputs)
    for x in filter(torch.is_tensor, torch.utils._pytree.tree_leaves(examples)):
        shapes[x] = {axis: torch.export.Dim.AUTO for axis in open_axes if axis < x.dim()}
    with warnings.catch_warnings(action="ignore"):
        return torch.export.export(module, examples, dynamic_shapes=shapes if open_axes else None)


def saved(program):
    """The bytes of its file."""
    with warnings.catch_warnings(action="ignore"):
        needs("torch").export.save(program, file := io.BytesIO())
    return file.getvalue()


def arrays(tree):
    from irimport.formats.pt2.torch_values import array_of

    torch = needs("torch")
    leaves = (leaf for leaf in torch.utils._pytree.tree_leaves(tree) if leaf is not None)
    return [np.array(array_of(leaf) if torch.is_tensor(leaf) else leaf) for leaf in leaves]


def assert_runs_as(module, model, *calls, tolerance=1e-4):
    """`model` gives what `module` does in eager mode, for each list of inputs in turn."""
    built = irimport.build(model)
    for inputs in calls:
        actual, expected = built(*arrays(inputs)), arrays(module(*inputs))
        actual = list(actual) if isinstance(actual, tuple) else [actual]
        assert mismatch(actual, expected, rtol=tolerance, atol=tolerance) is None, mismatch(
            actual, expected, rtol=tolerance, atol=tolerance
        )


def assert_imports(module, *calls, open_axes=(), tolerance=1e-4):
    """Export with the first list of inputs, and compare on all. Returns the converted model."""
    model = irimport.convert(saved(export(module, *calls[0], open_axes=open_axes)))
    assert_runs_as(module, model, *calls, tolerance=tolerance)
    return model


def _meta(*shape):
    def size(dim):
        text = f"Symbol('{dim}', positive=True, integer=True)"
        return {"as_int": dim} if isinstance(dim, int) else {"as_expr": {"expr_str": text}}

    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    sizes = {"sizes": [*map(size, shape)], "strides": [*map(size, strides)]}
    return {"dtype": 7, "layout": 7, "requires_grad": True, "storage_offset": size(0), **sizes}


def tensor(name):
    return {"as_tensor": {"name": name}}


def node(target, result, **arguments):
    return {
        "target": f"torch.ops.{target}",
        "inputs": [{"name": name, "arg": each} for name, each in arguments.items()],
        "outputs": [tensor(result)],
        "metadata": {"nn_module_stack": "L__self__,,Net;L__self__fc,fc,torch.nn.Linear"},
    }


WEIGHT = np.float32([[1, -2, 3], [-4, 5, -6]])


def members():
    """Those of the archive of `relu_(linear(x, WEIGHT))`, for up to 8 rows."""

    def tree(type_, *children, context="null"):
        return {"type": type_, "context": context, "children_spec": children}

    leaf = tree(None)
    inputs = tree("builtins.tuple", tree("builtins.tuple", leaf), tree("builtins.dict"))
    outputs = tree("builtins.dict", leaf, context='["scores"]')
    graph = {
        "inputs": [tensor("w"), tensor("x")],
        "outputs": [tensor("y")],
        "nodes": [
            node("aten.linear.default", "h", input=tensor("x"), weight=tensor("w")),
            node("aten.relu_.default", "y", self=tensor("h")),
        ],
        "tensor_values": {"w": _meta(2, 3), "x": _meta("s0", 3)}
        | dict.fromkeys("hy", _meta("s0", 2)),
    }
    signature = {
        "input_specs": [
            {"parameter": {"arg": {"name": "w"}, "parameter_name": "fc.weight"}},
            {"user_input": {"arg": tensor("x")}},
        ],
        "output_specs": [{"user_output": {"arg": tensor("y")}}],
    }
    nesting = {
        "in_spec": json.dumps([1, inputs]),
        "out_spec": json.dumps([1, outputs]),
        "forward_arg_names": ["x"],
    }
    module = {"graph": graph, "signature": signature, "module_call_graph": [{"signature": nesting}]}
    weight = {"path_name": "weight_0", "use_pickle": False, "tensor_meta": _meta(2, 3)}
    return {
        "data/weights/weight_0": WEIGHT.tobytes(),
        "data/weights/model_weights_config.json": {"config": {"fc.weight": weight}},
        "data/constants/model_constants_config.json": {"config": {}},
        "models/model.json": {
            "graph_module": module,
            "range_constraints": {"s0": {"min_val": 2, "max_val": 8}},
            "schema_version": {"major": 8, "minor": 14},
            "guards_code": ["L['x'].size()[0] != 5"],
        },
        "data/sample_inputs/model.pt": b"never read",
        "archive_format": b"pt2",
    }


def archive(contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as written:
        for name, content in contents.items():
            written.writestr(
                f"net/{name}", content if isinstance(content, bytes) else json.dumps(content)
            )
    return file.getvalue()
