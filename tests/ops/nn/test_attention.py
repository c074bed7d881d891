import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.decoding import attending
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import assert_same, random_array

FLAGS = np.array([[1, 0, 1, 1, 0], [0] * 5, [0, 1, 1, 1, 1]], bool)


@pytest.mark.parametrize("mask", [None, FLAGS, np.where(FLAGS, 0.5, -np.inf).astype(np.float32)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("zero_masked_rows", [False, True])
def test_decomposition(mask, causal, zero_masked_rows):
    arrays = [random_array((2, 3, 4)), random_array((5, 4), seed=1), random_array((1, 5, 6))]
    options = {"scale": 0.7, "causal": causal, "zero_masked_rows": zero_masked_rows}
    masks = [] if mask is None else [mask]
    assert_decomposes(lambda *xs: ops.attention(*xs, **options), *arrays, *masks)


def test_a_window_counts_the_key_of_the_query_itself():
    zeros, values = np.zeros((4, 1), np.float32), np.float32([[1], [2], [4], [8]])
    options = {"scale": 1.0, "causal": True, "lower_right": True, "window": 2}
    arrays = zeros[:2], zeros, values
    model = traced(lambda *xs: ops.attention(*xs, **options), *arrays)
    assert_same(irimport.build(model)(*arrays), np.float32([[3], [6]]))


def test_a_target_without_the_variants_keeps_its_attention():
    target = irimport.Target("plain")
    target.declare(ops.attention, *(op for op in ops.core_ops().values() if op.decompose is None))
    function, arrays = attending(3, None, causal=True, window=2, grouped=True)
    nodes = irimport.convert(traced(function, *arrays), target).graph.nodes
    assert nodes[-1].op is ops.attention
    assert not any(nodes[-1].params[name] for name in ops.attention.traits.variants)


@pytest.mark.parametrize("target", ["numpy", "primitives"])
@pytest.mark.parametrize("rest", [0, -17.5])
def test_a_long_float16_softmax_is_accurate(target, rest):
    """Its sum is beyond float16 in one case, and most of its terms are below it in the other."""
    x = np.full(400_000, rest, np.float16)
    x[0] = 0
    terms = np.exp(x.astype(np.float64))
    actual = irimport.build(traced(lambda x: ops.softmax(x, axis=0), x), target)(x)
    assert_same(actual, (terms / terms.sum()).astype(np.float16), rtol=1e-3, atol=1e-7)
