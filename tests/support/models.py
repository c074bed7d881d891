"""Small models for tests, and onnxruntime as their oracle."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import irimport
from irimport.testing import mismatch

NUMPY_TARGETS = ("numpy", "primitives")
IR_VERSION = 10
SAMPLE = Path(__file__).parents[2] / "docs" / "sample" / "digits.onnx"
SAMPLE_INPUTS = SAMPLE.with_name("digits_inputs.npz")


def parse(text, opset=21, **domains):
    """A model from a graph (and functions) in ONNX's text syntax. `com_acme=1` imports a domain."""
    opsets = {"": opset} | {name.replace("_", "."): version for name, version in domains.items()}
    imports = ", ".join(f'"{domain}": {version}' for domain, version in opsets.items())
    return onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]>\n{text}")


def node_model(op_type, inputs, *, opset, outputs=1, constants=(), dynamic=False, **attributes):
    """A model of one node, and its feeds.

    `inputs` are arrays, or None for a skipped one. Those whose positions are in `constants`
    become initializers. With `dynamic`, the dimensions of the first input are symbolic.
    """
    domain, _, op_type = op_type.rpartition("::")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds, declared, stored = {}, [], []
    for index, (name, x) in enumerate(zip(names, inputs, strict=True)):
        if x is None:
            continue
        x = np.asarray(x)
        if index in constants:
            stored.append(numpy_helper.from_array(x, name))
            continue
        shape = [f"d{axis}" for axis in range(x.ndim)] if dynamic and index == 0 else x.shape
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        declared.append(helper.make_tensor_value_info(name, dtype, shape))
        feeds[name] = x
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    untyped = [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph([node], op_type, declared, untyped, stored)
    opsets = [helper.make_opsetid(*item) for item in ({"": 21} | {domain: opset}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def oracle(model, feeds):
    """onnxruntime's outputs, with its graph optimizations off. `model` is a proto or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return _run(model, feeds, options)


def default_session(model, feeds):
    """onnxruntime's outputs as its users get them, with every graph optimization."""
    return _run(model, feeds, onnxruntime.SessionOptions())


def run_written(model, feeds, **tolerances):
    """The outputs of a file that irimport wrote. They are the same in a default session."""
    outputs = oracle(model, feeds)
    assert_same(default_session(model, feeds), outputs, **tolerances)
    return outputs


def _run(model, feeds, options):
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


def assert_same(actual, expected, *, rtol=1e-4, atol=1e-5):
    difference = mismatch(actual, expected, rtol=rtol, atol=atol)
    assert difference is None, difference


def assert_gives(model, feeds, expected, *, targets=NUMPY_TARGETS, rtol=1e-4, atol=1e-5):
    """The model's outputs are the list `expected`, in dtype and shape too, on each target."""
    for target in targets:
        actual = irimport.backend.prepare(model, target=target).run(feeds)
        difference = mismatch(actual, expected, rtol=rtol, atol=atol)
        assert difference is None, f"{target}: {difference}"


def assert_matches_oracle(model, feeds, **options):
    assert_gives(model, feeds, oracle(model, feeds), **options)


def random_array(shape, dtype=np.float32, seed=0):
    """Floats around 0, small integers or bools."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iub":
        low, high = {"i": (-9, 10), "u": (0, 19), "b": (0, 2)}[dtype.kind]
        return np.asarray(rng.integers(low, high, shape)).astype(dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def with_weights(text, **weights):
    """`parse(text)`, with a positive random initializer of each shape given."""
    model = parse(text)
    for seed, (name, shape) in enumerate(weights.items()):
        array = np.abs(random_array(shape, seed=seed))
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def model_with_initializer(tensor):
    """A model that only returns the `TensorProto` given."""
    graph = helper.make_graph([], "stored", [], [onnx.ValueInfoProto(name=tensor.name)], [tensor])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def sample_of(dtype):
    """A 3x3 array of an `irimport.DType` that holds its extremes. Packed, it leaves slack."""
    if dtype is irimport.DType.STRING:
        items = ["", "a", "naïve", "two words", "1", "日本", '"', "\\", "\n"]
    elif dtype.numpy.kind == "c":
        items = [complex(i, -i / 2) for i in range(9)]
    else:
        low, high = dtype.finite_range
        items = [low, high, 1, high, 1, low, low, 1, high]
    return np.array(items, dtype.numpy).reshape(3, 3)
