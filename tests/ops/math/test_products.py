import functools

import numpy as np
import pytest

from irimport import ops
from tests.support.graphs import assert_decomposes
from tests.support.models import random_array


@pytest.mark.parametrize("shape", [[3], [2, 3], [2, 0, 3]])
@pytest.mark.parametrize("transposed", [False, True])
def test_linear_decomposes(shape, transposed):
    weight = random_array([4, 3] if transposed else [3, 4], seed=1)
    linear = functools.partial(ops.linear, transposed=transposed)
    assert_decomposes(linear, random_array(shape), weight, random_array([4], seed=2))


@pytest.mark.parametrize("side", [0, 1, 2, 4, 7])
@pytest.mark.parametrize("batch", [[], [0], [2, 3]])
def test_det_decomposes(batch, side):
    assert_decomposes(ops.det, random_array([*batch, side, side]))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([[0, 1, 0], [0, 0, 1], [1, 0, 0]]),
        np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]]),
        np.float32([[1e-20, 1, 1], [1, 1, 2], [1, 2, 1]]),
        np.float16([[300, 299], [301, 300]]),
    ],
)
def test_det_pivots(x):
    assert_decomposes(ops.det, x, rtol=1e-2 if x.dtype == np.float16 else 1e-5)
