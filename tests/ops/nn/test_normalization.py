import numpy as np
import pytest

from irimport import ops
from tests.support.graphs import assert_decomposes
from tests.support.models import random_array

DTYPES = pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float16, 2e-3)])


@DTYPES
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("op", "most"), [(ops.layer_norm, 2), (ops.rms_norm, 1)])
def test_norms_over_trailing_axes_decompose(op, most, axis, dtype, rtol):
    x = random_array((2, 3, 4), dtype)
    for count in (0, most):
        affine = [random_array(x.shape[axis:], dtype, seed) for seed in range(1, count + 1)]
        assert_decomposes(lambda *xs: op(*xs, axis=axis, epsilon=0.01), x, *affine, rtol=rtol)


@DTYPES
@pytest.mark.parametrize("shape", [(2, 3), (0, 3, 4), (2, 3, 4, 5)])
def test_batch_norm_decomposes(shape, dtype, rtol):
    vectors = [np.abs(random_array([3], dtype, seed)) for seed in range(1, 5)]
    x = random_array(shape, dtype)
    assert_decomposes(lambda *xs: ops.batch_norm(*xs, epsilon=0.01), x, *vectors, rtol=rtol)


@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5, 2)])
def test_batch_norm_in_training_decomposes(shape):
    arrays = [random_array(each, seed=seed) for seed, each in enumerate([shape, *[3] * 4])]
    assert_decomposes(lambda *xs: ops.batch_norm_training(*xs, epsilon=1e-3), *arrays)
