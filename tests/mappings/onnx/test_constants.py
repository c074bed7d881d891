import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from tests.support.single_nodes import assert_node, assert_node_fails, assert_node_gives, ints

ENDS = st.integers(-12, 12)


@given(st.data(), ENDS, ENDS, st.integers(-4, 4).filter(bool), st.sampled_from("hiqfd"))
def test_range(data, start, limit, delta, code):
    scale = 0.1 if code in "fd" else 1
    inputs = [np.array(number * scale, code) for number in (start, limit, delta)]
    assert_node(data, "Range", inputs, opset=11)


def test_the_length_of_a_range_is_not_rounded_down():
    assert_node_gives("Range", list(np.float32([0, 0.6, 0.2])), np.float32([0, 0.2, 0.4, 0.6]))


def test_an_integer_range_wider_than_its_type():
    assert_node_gives("Range", list(np.int16([-30000, 30001, 30000])), np.int16([-30000, 0, 30000]))


@pytest.mark.parametrize(
    "bounds", [ints([0, 3, 0]), np.float32([0, 3, 0]), np.float32([0, np.inf, 1]), [0, np.nan, 1]]
)
def test_a_range_must_end(bounds):
    assert_node_fails("Range", list(np.asarray(bounds)))


@pytest.mark.parametrize("shape", [[], [0], [2, 3]])
def test_constant_of_shape(shape):
    fill = numpy_helper.from_array(np.int8([7]))
    assert_node_gives("ConstantOfShape", [ints(shape)], np.full(shape, 7, np.int8), value=fill)
    assert_node_gives("ConstantOfShape", [ints(shape)], np.zeros(shape, np.float32))


@pytest.mark.parametrize(
    ("attribute", "value", "dtype"),
    [
        ("value_float", 1.5, np.float32),
        ("value_floats", [1.5], np.float32),
        ("value_int", 2**62 + 1, np.int64),
        ("value_ints", [1, 2], np.int64),
        ("value_string", "é", object),
        ("value_strings", ["a", ""], object),
    ],
)
def test_constant(attribute, value, dtype):
    assert_node_gives("Constant", [], np.array(value, dtype), **{attribute: value})
