import numpy as np
import pytest

from irimport import ops
from tests.support.graphs import assert_decomposes

FLOATS = [
    np.float32([[1, np.nan], [np.inf, -np.inf], [0, -0.0]]),
    np.float16([[60000, 60000], [-1, 3]]),
    np.zeros((2, 0), np.float32),
]
OTHERS = [
    np.int64([[-(2**63), 2**63 - 1], [0, -1]]),
    np.uint8([[0, 255], [255, 255]]),
    np.bool_([[0, 1], [1, 1]]),
    np.zeros((2, 0), np.int8),
    np.zeros((2, 0), np.bool_),
]


@pytest.mark.parametrize(
    ("op", "x"),
    [*((ops.reduce_min, x) for x in FLOATS + OTHERS), *((ops.reduce_mean, x) for x in FLOATS)],
)
def test_reductions_decompose(op, x):
    assert_decomposes(lambda x: (op(x, axes=[1]), op(x, axes=[0, 1], keep=True)), x)
