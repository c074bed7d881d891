import ml_dtypes
import numpy as np
import pytest

import irimport
from irimport import DType, ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import assert_same, random_array

CODES = [np.uint8, np.int8, np.int16, np.uint16, np.int32, ml_dtypes.int4, ml_dtypes.uint2]


@pytest.mark.parametrize("real", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("code", CODES)
def test_decompositions(real, code):
    x = (random_array((4, 3)) * [1, 100, 3000]).astype(real)
    scale, zero = np.array([0.5, 0.3, 0.1], real), np.array([1, 0, 1], code)

    def round_trip(x, scale, zero):
        codes = ops.quantize(x, scale, zero, dtype=zero.dtype)
        return codes, ops.dequantize(codes, scale, zero), ops.dequantize(codes, scale)

    assert_decomposes(round_trip, x, scale, zero, rtol=0, atol=0)


@pytest.mark.parametrize("target", ["numpy", "primitives"])
def test_ties_go_to_even_before_the_zero_point_is_added(target):
    arrays = np.float32([1, 3, 5, -1, 1e9, -np.inf]), np.float32(2), np.uint8(1)
    model = traced(lambda *xs: ops.quantize(*xs, dtype=DType.UINT8), *arrays)
    assert_same(irimport.build(model, target)(*arrays), np.uint8([1, 3, 3, 1, 255, 0]))
