import functools

import numpy as np
import pytest

from irimport import ops
from tests.support.graphs import assert_decomposes
from tests.support.models import random_array


@pytest.mark.parametrize("count", [0, 5])
@pytest.mark.parametrize("axis", range(3))
def test_gather_along_decomposes(axis, count):
    x = random_array([2, 3, 4])
    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    indices = random_array(shape, np.int32) % (2 * x.shape[axis]) - x.shape[axis]
    assert_decomposes(functools.partial(ops.gather_along, axis=axis), x, indices)


@pytest.mark.parametrize("count", [0, 1, 9])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("reduction", ["mul", "maximum", "minimum"])
def test_scatter_reduce_decomposes(reduction, dtype, count):
    indices = np.int64([3, 0, -1, 3, -4, 3, 1, -1, 3][:count])
    x, updates = random_array([4, 2], dtype), random_array([count, 2], dtype, seed=1)
    if dtype is np.float32:
        updates[2:3], updates[4:5] = [np.nan, np.inf], [-np.inf, 0]
    scatter = functools.partial(ops.scatter_reduce, reduction=reduction)
    assert_decomposes(scatter, x, indices, updates)
