import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

BYTES = st.sampled_from([np.uint8, np.int8])


def any_bytes(shape, dtype, seed):
    return np.asarray(np.random.default_rng(seed).integers(0, 256, shape)).astype(dtype)


@given(
    dtypes=st.tuples(BYTES, BYTES),
    inner=st.sampled_from([0, 1, 258, 259, 1100]),
    zeros=st.tuples(*[st.sampled_from([None, (), (1,), (3,), "batched"])] * 2),
    dynamic=st.booleans(),
)
def test_integer_products_are_exact(dtypes, inner, zeros, dynamic):
    a, b = any_bytes((2, 3, inner), dtypes[0], 0), any_bytes((2, inner, 3), dtypes[1], 1)
    points, centred = [], []
    for x, shape, whole in zip((a, b), zeros, ((2, 3, 1), (2, 1, 3)), strict=True):
        point = (
            None if shape is None else any_bytes(whole if shape == "batched" else shape, x.dtype, 2)
        )
        offset = 0 if point is None else point.reshape(whole[1:]) if shape == (3,) else point
        points.append(point)
        centred.append(x.astype(np.int32) - offset)
    model = node_model("MatMulInteger", [a, b, *points], opset=10, dynamic=dynamic)
    assert_gives(*model, [centred[0] @ centred[1]])


@pytest.mark.parametrize("inner", [259, 1029, 16_513, 40_001])
@pytest.mark.parametrize("b_zero", [0, 127])
def test_the_greatest_sums_are_exact_and_wrap_in_32_bits(inner, b_zero):
    a, b = np.full((1, inner), 255, np.uint8), np.full((inner, 1), -128, np.int8)
    b[::7] = -127
    expected = (a.astype(np.int64) @ (b.astype(np.int64) - b_zero)).astype(np.int32)
    inputs = [a, b, None, np.int8(b_zero)]
    assert_gives(*node_model("MatMulInteger", inputs, opset=10, constants=[3]), [expected])


@given(BYTES, st.sampled_from([(), (5,)]), st.integers(0, 99))
def test_quantized_products(dtype, columns, seed):
    inputs = [
        *(any_bytes((2, 4, 9), dtype, seed), np.float32(0.02), any_bytes((), dtype, 1)),
        random_array((9, 5), np.int8, seed),
        np.abs(random_array(columns, seed=seed)) / 9,
        random_array(columns, np.int8),
        *(np.float32(0.07), any_bytes((), dtype, 2)),
    ]
    assert_matches_oracle(*node_model("QLinearMatMul", inputs, opset=21))


def test_products_of_float8():
    def codes(data):
        return np.array(data, ml_dtypes.float8_e4m3fn)

    a = [codes([[1.5, 2], [448, 448]]), np.float32([2, 1]), codes([0, 0])]
    b = [codes([[0.5], [3]]), np.float32(1), codes(0)]
    model = node_model("QLinearMatMul", [*a, *b, np.float32(3), codes(0)], opset=21)
    assert_gives(*model, [codes([[4.5], [448]])])
