"""onnxruntime has these operators on CUDA alone, so the expected values are worked out here."""

import numpy as np
import pytest

from tests.support.decoding import contrib
from tests.support.models import assert_gives, random_array


@pytest.mark.parametrize(
    ("both_ways", "earlier", "later"),
    [
        (0, [0, 1, 2, 3, 4, 4, 5, 6, 6, 6], [0] * 10),
        (1, [0, 1, 2, 2, 2, 3, 3, 3, 3, 3], [0, 5, 6, 6, 6, 7, 7, 7, 7, 7]),
    ],
)
def test_the_buckets_of_t5(both_ways, earlier, later):
    by_head = random_array((3, 8))
    behind = np.subtract.outer(np.arange(10), np.arange(10))
    buckets = np.where(behind < 0, np.take(later, -behind), np.take(earlier, behind))
    inputs = [by_head.reshape(8, 3), np.int64(10), np.int64(10)]
    model, feeds = contrib(
        "RelativePositionBias", inputs, max_distance=12, is_bidirectional=both_ways
    )
    assert_gives(model, feeds, [by_head[None][:, :, buckets]])


def test_a_gated_bias():
    shapes = [(2, 5, 12), 12, (1, 3, 5, 5), (4, 6), 6, (1, 3, 1, 1)]
    inputs = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]
    query, query_bias, bias, weight, gate_bias, eco = inputs
    gates = (query + query_bias).reshape(2, 5, 3, 4).swapaxes(1, 2) @ weight + gate_bias
    u, r = (1 / (1 + np.exp(-half.sum(-1, keepdims=True))) for half in np.split(gates, 2, -1))
    expected = (u * (r * eco - 1) + 2) * bias
    assert_gives(*contrib("GatedRelativePositionBias", inputs, num_heads=3), [expected])
