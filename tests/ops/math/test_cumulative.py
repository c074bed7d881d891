import numpy as np
import pytest

from irimport import ops
from tests.support.graphs import assert_decomposes
from tests.support.models import random_array


@pytest.mark.parametrize("length", [0, 1, 2, 4, 5, 17])
@pytest.mark.parametrize(
    ("op", "dtype"),
    [(ops.cumprod, np.int32), (ops.cumprod, np.float32), (ops.log_cumsum_exp, np.float32)],
)
def test_running_totals_decompose(op, dtype, length):
    assert_decomposes(lambda x: op(x, axis=1), random_array([2, length, 3], dtype))


@pytest.mark.parametrize("op", [ops.cumprod, ops.log_cumsum_exp])
def test_special_values(op):
    special = np.float16([np.nan, np.inf, -np.inf, 0, -2, 60000])
    x = np.stack(np.meshgrid(special, special, special))
    assert_decomposes(lambda x: op(x, axis=0), x, rtol=1e-3)
