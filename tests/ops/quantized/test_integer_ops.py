"""The quantized composites: known values, and the same integers on every target."""

import ml_dtypes
import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.codes import CASES, ROUNDINGS, assert_exact, codes, described
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import NUMPY_TARGETS, random_array


def requantized(x, multiplier, dtype=np.int32, **options):
    def emit(x):
        scales = [ops.constant(np.float64(number)) for number in (multiplier, 1)]
        return ops.requantize(x, scales[0], None, scales[1], ops.constant(dtype(0)), **options)

    model = traced(emit, np.int64(x))
    first, second = (irimport.build(model, each)(np.int64(x)).tolist() for each in NUMPY_TARGETS)
    assert first == second
    return first


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("even", [-2, -2, 0, 0, 0, 1, 2, 2]),
        ("away", [-3, -2, -1, 0, 1, 1, 2, 3]),
        ("fixed32", [-3, -2, -1, 1, 1, 2, 2, 3]),  # 1/4 and 5/4 are rounded up twice.
        ("fixed16", [-2, -1, 0, 0, 1, 1, 2, 3]),
    ],
)
def test_how_quarters_round(rounding, expected):
    assert requantized([-10, -6, -2, 1, 2, 5, 6, 10], 0.25, rounding=rounding) == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_extreme_multipliers_saturate_or_vanish(rounding):
    x = [-(2**31), -1, 0, 1, 2**31 - 1]
    assert requantized(x, 3e6, np.int8, rounding=rounding) == [-128, -128, 0, 127, 127]
    assert requantized(x, 1e-12, np.int8, rounding=rounding) == [0] * 5
    assert requantized(x, -2, np.int8, rounding=rounding, low=-1, high=9) == [9, 2, 0, -1, -1]
    assert requantized([1000], 1 - 2**-40, rounding=rounding) == [1000]


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize("name", CASES)
def test_the_decomposition_gives_the_same_codes(name, dtype, rounding):
    assert_exact(*CASES[name](dtype, rounding), target="primitives", dynamic=dtype is np.int8)


@pytest.mark.parametrize("target", NUMPY_TARGETS)
def test_a_bias_near_the_end_of_int32_does_not_wrap(target):
    def emit(x):
        weight = ops.constant(np.full((4, 1), -127, np.int8)), *described(1e-7, np.int8(0))
        ends = *described(1.0, np.int8(0)), ops.constant(np.int32([1 - 2**31]))
        return ops.quantized_matmul(x, *described(0.1, np.uint8(0)), *weight, *ends)

    x = np.full((1, 4), 255, np.uint8)
    assert irimport.build(traced(emit, x), target)(x).tolist() == [[-21]]


def test_fixed_point_needs_known_scales_to_be_decomposed():
    def emit(x, scale):
        return ops.requantize(x, scale, None, *described(1.0, np.int8(0)), rounding="fixed32")

    with pytest.raises(irimport.UnsupportedError, match="known before run time"):
        irimport.build(traced(emit, np.int32([1]), np.float32(1)), "primitives")


def test_a_transposed_convolution_is_that_of_the_centred_codes():
    x, weight, zeros = (
        codes((1, 4, 3), np.uint8),
        codes((4, 3, 2), ml_dtypes.int4),
        codes(6, ml_dtypes.int4),
    )
    how = {"strides": [2], "dilations": [1], "before": [1], "after": [-1], "groups": 2}

    def emit(x):
        filters = ops.constant(weight), *described(1.0, zeros)
        ends = described(1.0, np.int32(0))
        return ops.quantized_conv_transpose(x, *described(1.0, np.uint8(7)), *filters, *ends, **how)

    filters = weight.astype(float) - np.repeat(zeros.astype(float).reshape(2, 3, 1), 2, 0)
    expected = ops.conv_transpose.compute(x - 7.0, filters, None, **how)
    for target in NUMPY_TARGETS:
        np.testing.assert_array_equal(irimport.build(traced(emit, x), target)(x), expected)


@pytest.mark.parametrize("x", [random_array((3, 5)), np.zeros(2, np.float32), np.float32([3, 9])])
def test_dynamic_quantization_decomposes(x):
    assert_decomposes(ops.dynamic_quantize, x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_block_quantized_product_of_many_rows_decomposes(dtype):
    weight, zeros = codes((300, 32, 16), np.uint8), codes(300 * 16, np.uint8)
    scales, x = random_array(300 * 32, dtype) / 99, random_array((2, 1000), dtype)

    def emit(x):
        constants = map(ops.constant, (weight, scales, zeros, scales[:300]))
        return ops.block_quantized_linear(x, *constants, bits=4, depth=1000)

    assert_decomposes(emit, x, atol=1e-4 if dtype is np.float32 else 1e-2)
