import math

import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.graphs import traced
from tests.support.models import assert_same


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_erf_is_accurate_to_a_few_roundings(dtype):
    sizes = np.concatenate([np.geomspace(1e-4, 10, 2000), [0, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    expected = np.array([math.erf(number) for number in x.tolist()], dtype)
    actual = irimport.build(traced(ops.erf, x))(x)
    assert_same(actual, expected, rtol=4 * np.finfo(dtype).eps, atol=0)
