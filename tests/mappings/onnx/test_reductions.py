import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import random_array
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    axis_sets,
    ints,
    shapes,
)

INF, NAN = np.inf, np.nan
MEANINGS = {
    "ReduceL1": lambda x, **over: np.abs(x).sum(**over),
    "ReduceL2": lambda x, **over: np.sqrt((x * x).sum(**over)),
    "ReduceLogSum": lambda x, **over: np.log(x.sum(**over)),
    "ReduceLogSumExp": lambda x, **over: np.log(np.exp(x).sum(**over)),
    "ReduceMax": lambda x, **over: x.max(**over, initial=-INF),
    "ReduceMean": lambda x, **over: x.sum(**over) / np.ones_like(x).sum(**over),
    "ReduceMin": lambda x, **over: x.min(**over, initial=INF),
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceSumSquare": lambda x, **over: (x * x).sum(**over),
}


@settings(max_examples=2 * settings().max_examples)
@given(
    st.data(),
    st.sampled_from(sorted(MEANINGS)),
    shapes(min_size=1),
    st.sampled_from([np.float32, np.float64, np.int32]),
    st.sampled_from([7, 11, 13, 18]),
)
def test_reductions_match_onnxruntime(data, op_type, shape, dtype, opset):
    x, axes = random_array(shape, dtype), data.draw(axis_sets(len(shape)))
    if op_type.startswith("ReduceLog"):
        x = np.abs(x, dtype=np.float32)
    elif op_type == "ReduceProd":
        x = x.astype(np.float32)
    inputs, attributes = [x], {"keepdims": data.draw(st.integers(0, 1))}
    if opset >= (13 if op_type == "ReduceSum" else 18):
        inputs.append(ints(axes))
    elif axes:
        attributes["axes"] = axes
    assert_node(data, op_type, inputs, opset=opset, **attributes)


@given(st.data(), st.sampled_from(sorted(MEANINGS)), shapes(), st.booleans(), st.booleans())
def test_reductions_over_no_axes_or_no_elements(data, op_type, shape, keep, noop):
    x, axes = random_array(shape, np.float64), data.draw(axis_sets(len(shape)))
    with np.errstate(all="ignore"):
        expected = MEANINGS[op_type](x, axis=tuple(axes) if axes or noop else None, keepdims=keep)
    options = {"opset": 18, "keepdims": keep, "noop_with_empty_axes": noop}
    assert_node(data, op_type, [x, ints(axes)], [np.asarray(expected)], **options)


@pytest.mark.parametrize(
    ("op_type", "x", "expected"),
    [
        ("ReduceLogSumExp", np.float32([1000, 1000]), 1000 + np.log(2)),
        ("ReduceLogSumExp", np.float32([-INF, -INF]), -INF),
        ("ReduceLogSumExp", np.float32([INF, -INF]), INF),
        ("ReduceMax", np.float32([1, NAN, 2]), NAN),
        ("ReduceMax", np.int8([]), -128),
        ("ReduceMin", np.uint8([]), 255),
        ("ReduceMin", np.bool_([True, False]), False),
        ("ReduceMin", ints([-(2**63), 0]), -(2**63)),
        ("ReduceMean", np.int32([2**31 - 1] * 3), 2**31 - 1),
        ("ReduceMean", np.int32([-3, -4]), -3),
        ("ReduceMean", np.float16([60000, 60000]), 60000),
        ("ReduceL2", np.float16([300, 400]), 500),
        ("ReduceSum", np.ones(4096, np.float16), 4096),
        ("ReduceSum", ints([2**62, 1]), 2**62 + 1),
    ],
)
def test_extremes(op_type, x, expected):
    assert_node_gives(op_type, [x], np.array([expected], x.dtype))


@pytest.mark.parametrize("axes", [[2], [-3], [64], [0, 5]])
def test_an_axis_out_of_range(axes):
    assert_node_fails("ReduceSum", [random_array([2, 3]), ints(axes)])
