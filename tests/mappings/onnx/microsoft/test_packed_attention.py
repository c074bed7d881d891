"""onnxruntime has these operators on CUDA alone, so its padded ones are the oracle."""

import numpy as np

from tests.support.decoding import contrib
from tests.support.models import assert_gives, oracle, random_array

COUNTS, OFFSETS = np.int32([1, 2, 4]), np.int32([0, 1, 3, 7])
PLACES = np.int32([[0, 4, 5, 8], [9, 10, 11, 1], [2, 3, 6, 7]])
IS_TOKEN = np.arange(4) < COUNTS[:, None]
X, SCORES = random_array((3, 4, 8)), random_array((1, 2, 4, 4))


def test_removing_and_restoring_the_padding():
    expected = [X[IS_TOKEN], PLACES, OFFSETS, np.int32([4])]
    assert_gives(*contrib("RemovePadding", [X, COUNTS], outputs=4, dynamic=True), expected)
    assert_gives(*contrib("RestorePadding", [X[IS_TOKEN], PLACES]), [X * IS_TOKEN[..., None]])


def test_packed_attention():
    weights = [random_array((8, 20), seed=1) / 3, random_array(20)]
    options = {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}
    (padded,) = oracle(*contrib("Attention", [X, *weights, COUNTS, None, SCORES], **options))
    inputs = [X[IS_TOKEN], *weights, PLACES, OFFSETS, SCORES]
    assert_gives(*contrib("PackedAttention", inputs, **options), [padded[IS_TOKEN]])


def test_packed_multi_head_attention():
    operands, bias = [random_array(X.shape, seed=seed) for seed in range(3)], random_array(24)
    (padded,) = oracle(
        *contrib("MultiHeadAttention", [*operands, bias, COUNTS, SCORES], num_heads=2)
    )
    inputs = [*(x[IS_TOKEN] for x in operands), bias, PLACES, OFFSETS, SCORES]
    assert_gives(*contrib("PackedMultiHeadAttention", inputs, num_heads=2), [padded[IS_TOKEN]])
