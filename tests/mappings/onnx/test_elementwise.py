import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.models import random_array
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    counting,
    ints,
    shapes,
)

INF, NAN, MOST = np.inf, np.nan, np.finfo(np.float32).max
BINARY = ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Equal", "Greater", "LessOrEqual"]


@settings(max_examples=2 * settings().max_examples)
@given(st.data(), st.sampled_from(BINARY), shapes(), st.sampled_from(["f4", "f8", "i4", "i8"]))
def test_binary_operators_broadcast(data, op_type, shape, dtype):
    def operand(seed):
        kept = shape[data.draw(st.integers(0, len(shape))) :]
        x = random_array([data.draw(st.sampled_from([size, 1])) for size in kept], dtype, seed)
        return np.asarray(x + (x == 0))

    fmod = (dtype[0] == "f" or data.draw(st.booleans())) if op_type == "Mod" else None
    assert_node(data, op_type, [operand(0), operand(1)], opset=16, fmod=fmod)


@pytest.mark.parametrize(
    ("shape", "axis", "aligned"),
    [([2], 0, [2, 1, 1]), ([3], 1, [3, 1]), ([2, 3], 0, [2, 3, 1]), ([3, 2], None, [3, 2])],
)
def test_broadcasting_from_an_axis_before_opset_7(shape, axis, aligned):
    a, b = random_array([2, 3, 2]), counting(shape)
    assert_node_gives("Sub", [a, b], a - b.reshape(aligned), opset=6, broadcast=1, axis=axis)


@pytest.mark.parametrize(
    ("op_type", "inputs", "expected"),
    [
        ("Div", [ints([-7, 7, 2**62 + 1]), ints([2, -2, 1])], [-3, -3, 2**62 + 1]),
        ("Mod", [ints([-7, 7, -(2**63)]), ints([2, -2, -1])], [1, -1, 0]),
        ("Mod", [np.float32([-1, 1]), np.float32(INF)], [INF, 1]),
        ("Pow", [ints([3, 2, -1, 0]), ints([39, -1, -3, 0])], [3**39, 0, -1, 1]),
        ("Pow", [np.float32([-1]), ints([2**24 + 1])], [-1]),
        ("Pow", [np.float16([-1]), np.int32([2049])], [-1]),
        ("Pow", [np.int32([10]), np.float32([0.5])], [3]),
        ("Max", [np.float32([NAN, 1]), np.float32([1, NAN])], [NAN, NAN]),
        ("Mean", [np.float16([60000]), np.float16([60000])], [60000]),
        ("Round", [np.float32([0.5, 1.5, -2.5, 0.49999997])], [0, 2, -2, 0]),
        ("Clip", [np.float32([0, 5, NAN]), np.float32(3), np.float32(1)], [1, 1, NAN]),
        ("Clip", [np.float32([INF, -INF]), np.float32(0)], [MOST, 0]),
        ("Clip", [ints([2**63 - 1, -5]), ints(0)], [2**63 - 1, 0]),
    ],
)
def test_corners(op_type, inputs, expected):
    assert_node_gives(op_type, inputs, np.array(expected, inputs[0].dtype))


@pytest.mark.parametrize(
    ("direction", "expected"), [("LEFT", [-128, 0, 0, 0]), ("RIGHT", [32, -1, -1, 0])]
)
def test_shifts_beyond_the_width(direction, expected):
    inputs = [np.int8([64, -8, -8, 8]), np.int8([1, 8, -1, 100])]
    assert_node_gives("BitShift", inputs, np.int8(expected), direction=direction)


@pytest.mark.parametrize(("negative", "positive"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_is_inf(negative, positive):
    x, expected = np.float16([-INF, INF, NAN, 1]), np.bool_([negative, positive, 0, 0])
    assert_node_gives("IsInf", [x], expected, detect_negative=negative, detect_positive=positive)


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_by_zero(op_type):
    assert_node_fails(op_type, [ints([1, 2]), ints([1, 0])])
