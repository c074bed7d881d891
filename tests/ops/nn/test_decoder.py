import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.decoding import CASES
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import assert_same


@pytest.mark.parametrize("name", CASES)
def test_decomposition(name):
    function, arrays = CASES[name]
    assert_decomposes(function, *arrays)


@pytest.mark.parametrize(
    ("starts", "size", "expected"),
    [
        ([0, 1], None, [[7, 8, 3], [4, 9, 10]]),
        ([3, 1], 4, [[1, 2, 3, 7], [4, 9, 10, 0]]),
        ([-1, -5], 2, [[8, 0], [0, 0]]),
    ],
)
def test_the_rows_of_an_updated_cache(starts, size, expected):
    arrays = np.int8([[1, 2, 3], [4, 5, 6]]), np.int8([[7, 8], [9, 10]]), np.int32(starts)
    model = traced(lambda *xs: ops.update_cache(*xs, axis=1, size=size), *arrays)
    assert_same(irimport.build(model)(*arrays), np.int8(expected))
