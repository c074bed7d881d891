import functools

import ml_dtypes
import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import assert_same

INF, NAN = np.inf, np.nan
SAMPLES = [
    np.float32([[1, NAN, INF, NAN], [-INF, -INF, -INF, -INF], [0, -0.0, 0, -1]]),
    np.float16([[INF, 2, INF, 2], [0, -0.0, 0, -INF]]),
    np.array([[3, -1, 3, -1]], ml_dtypes.bfloat16),
    np.int64([[-(2**63), 2**63 - 1, 2**63 - 2, -(2**63)]]),
    np.uint8([[0, 255, 0, 255], [7, 7, 7, 7]]),
    np.zeros((0, 4), np.float32),
]


@pytest.mark.parametrize("x", SAMPLES)
@pytest.mark.parametrize("op", [ops.argmax, ops.argmin])
def test_extremes_decompose(op, x):
    assert_decomposes(lambda x: (op(x, axis=1), op(x, axis=1, keep=True)), x)


@pytest.mark.parametrize("x", SAMPLES)
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_decomposes(largest, x):
    def tops(x):
        return [v for k in (0, 1, 3, 4) for v in ops.top_k(x, k=k, axis=1, largest=largest)]

    assert_decomposes(tops, x)


def test_top_k_puts_nan_above_infinity_and_the_earlier_first():
    x = SAMPLES[0]
    _, positions = irimport.build(traced(functools.partial(ops.top_k, k=3, axis=1), x))(x)
    assert_same(positions, np.int64([[1, 3, 2], [0, 1, 2], [0, 1, 2]]))


@pytest.mark.parametrize("mask", [[], [0, 0], [1], [0, 1, 1, 0, 1]])
def test_nonzero_decomposes(mask):
    assert_decomposes(ops.nonzero, np.bool_(mask))
