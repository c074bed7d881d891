"""One node in the forms that exporters give it, checked in value and in inferred type."""

import numpy as np
import pytest
from hypothesis import strategies as st

import irimport
from irimport import dims
from tests.support.models import assert_gives, node_model, oracle


def shapes(min_rank=0, max_rank=3, min_size=0):
    sizes = st.sampled_from([size for size in (2, 3, 1, 4, 2, 3, 5, 0) if size >= min_size])
    return st.lists(sizes, min_size=min_rank, max_size=max_rank).map(tuple)


def axes_of(rank):
    return st.integers(-rank, rank - 1)


@st.composite
def axis_sets(draw, rank, min_size=0):
    """Distinct axes in any order, each counted from either end."""
    axes = draw(st.permutations(range(rank)))[: draw(st.integers(min_size, rank))]
    return [axis - rank * draw(st.booleans()) for axis in axes]


def ints(values):
    return np.array(values, np.int64)


def counting(shape, dtype=np.float32):
    """An array whose elements all differ."""
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def assert_node(data, op_type, inputs, expected=None, *, rtol=1e-4, atol=1e-5, **options):
    """The node gives `expected`, or else what onnxruntime gives, in a form drawn from `data`.

    Each input is a constant, or has fixed or symbolic dimensions. The first may lack a rank.
    """
    if expected is None:
        expected = oracle(*node_model(op_type, inputs, **options))
    kinds = ["fixed", "symbolic", "constant"]
    forms = [data.draw(st.sampled_from(kinds * 2 + ["unranked"]), label="form")]
    # A list of axes or sizes whose length is open costs a branch for each length.
    for x in inputs[1:]:
        is_list = x is None or (np.ndim(x) == 1 and x.dtype == np.int64)
        forms.append(data.draw(st.sampled_from(kinds[::2] if is_list else kinds), label="form"))
    constants = [index for index, form in enumerate(forms) if form == "constant"]
    model, feeds = node_model(op_type, inputs, constants=constants, **options)
    sizes = {}
    for declared in model.graph.input:
        form, tensor = forms[int(declared.name[1:])], declared.type.tensor_type
        if form == "unranked":
            tensor.ClearField("shape")
        for axis, dim in enumerate(tensor.shape.dim if form == "symbolic" else ()):
            sizes[f"{declared.name}_{axis}"] = dim.dim_value
            dim.dim_param = f"{declared.name}_{axis}"
    converted = irimport.convert(model)
    assert_gives(converted, feeds, expected, rtol=rtol, atol=atol)
    for output, array in zip(converted.graph.outputs, expected, strict=True):
        _assert_has_type(array, output, sizes)


def _assert_has_type(array, value, sizes):
    assert value.dtype.numpy == array.dtype
    if value.has_rank:
        for dim, size in zip(value.shape, array.shape, strict=True):
            assert dims.is_anonymous(dim) or dims.evaluate(dim, sizes) == size, value.type


def assert_node_gives(op_type, inputs, *expected, opset=29, rtol=1e-4, atol=1e-5, **attributes):
    """The node gives `expected`, both with fixed and with symbolic dimensions."""
    for dynamic in (False, True):
        model, feeds = node_model(
            op_type, inputs, opset=opset, outputs=len(expected), dynamic=dynamic, **attributes
        )
        assert_gives(model, feeds, list(map(np.asarray, expected)), rtol=rtol, atol=atol)


def assert_node_fails(op_type, inputs, *, opset=29, **options):
    """The node is an error on each target, whether that shows on import or only at run time."""
    for form in ({"constants": range(len(inputs))}, {}, {"dynamic": True}):
        model, feeds = node_model(op_type, inputs, opset=opset, **form, **options)
        for target in ("numpy", "primitives"):
            with pytest.raises((irimport.InvalidModelError, irimport.RunError)):
                irimport.backend.prepare(model, target=target).run(feeds)
