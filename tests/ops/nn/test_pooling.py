import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from irimport import ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import NUMPY_TARGETS, assert_same, random_array
from tests.support.windows import windows


@given(windows(), st.integers(0, 2), st.sampled_from([np.float32, np.float16, np.int8, np.uint8]))
def test_max_pool_decomposes(case, batch, dtype):
    sizes, window, how = case
    x = random_array((batch, 2, *sizes), dtype)
    assert_decomposes(lambda x: ops.max_pool(x, window=window, **how), x)


@given(windows(), st.integers(0, 2), st.booleans())
def test_average_pool_decomposes(case, batch, counted):
    sizes, window, how = case
    x = random_array((batch, 2, *sizes))
    assert_decomposes(lambda x: ops.average_pool(x, window=window, count_padding=counted, **how), x)


@pytest.mark.parametrize("op", [ops.max_pool, ops.average_pool])
def test_a_long_window_decomposes(op):
    how = {"strides": [1, 5], "dilations": [1, 1], "before": [2, 0], "after": [0, 3]}
    assert_decomposes(lambda x: op(x, window=[20, 30], **how), random_array((2, 1, 21, 40)))


@pytest.mark.parametrize("target", NUMPY_TARGETS)
@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        (ops.max_pool, np.int8([-128, -128, -3]), [-128, -128, -3, -3]),
        (ops.max_pool, np.float32([-np.inf, -1, np.nan]), [-np.inf, -1, np.nan, np.nan]),
        (ops.average_pool, np.float32([np.inf, 1, 3]), [np.inf, np.inf, 2, 3]),
        (ops.average_pool, np.float16([60000, 60000, 0]), [60000, 60000, 30000, 0]),
    ],
)
def test_extreme_values_survive_the_padding(op, x, expected, target):
    how = {"strides": [1], "dilations": [1], "before": [1], "after": [1]}
    model = traced(lambda x: op(x, window=[2], **how), x[None, None])
    assert_same(irimport.build(model, target)(x[None, None]), np.array([[expected]], x.dtype))
