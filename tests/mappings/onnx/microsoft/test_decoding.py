import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from tests.support.decoding import angles, contrib
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    assert_same,
    oracle,
    random_array,
)

SMALL = st.integers(1, 3)
SIZE = 16


def grouped(inputs, **options):
    options = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, **options}
    return contrib("GroupQueryAttention", inputs, **options)


def step(ends, length, cached, total=None):
    """The first seven inputs, for items that hold `ends` tokens after this step."""
    batch = len(ends)
    return [
        *(random_array((batch, length, n * SIZE), seed=i) for i, n in enumerate((4, 2, 2))),
        *(
            None if cached is None else random_array((batch, 2, cached, SIZE), seed=seed)
            for seed in (3, 4)
        ),
        np.array(ends, np.int32) - 1,
        np.array(total or max(ends), np.int32),
    ]


STEPS = {
    "prompt": ([3, 3], 3, None),
    "prompt into an empty cache": ([3, 3], 3, 0),
    "prompt into a buffer": ([3, 3], 3, 7),
    "token": ([5, 5], 1, 4),
    "token after padding": ([5, 2], 1, 4),
    "token into a buffer": ([3, 5], 1, 8),
    "second prompt": ([6], 3, 3),
    "second prompt into a buffer": ([5], 2, 8),
}


@pytest.mark.parametrize("kind", STEPS)
@settings(max_examples=8)
@given(
    options=st.fixed_dictionaries(
        {},
        optional={
            "scale": st.just(0.1),
            "softcap": st.just(1.5),
            "local_window_size": SMALL,
            "smooth_softmax": st.integers(0, 1),
            "do_rotary": st.just(1),
            "rotary_interleaved": st.just(1),
            "qk_output": st.integers(1, 2),
        },
    ),
    flags=st.tuples(*[st.booleans()] * 6),
)
def test_group_query_attention(kind, options, flags):
    packed, placed, biased, sunk, both_ways, dynamic = flags
    ends, length, cached = STEPS[kind]
    inputs = step(ends, length, cached)
    if packed:
        inputs[:3] = np.concatenate(inputs[:3], -1), None, None
    positions = random_array((len(ends), length), np.uint8).astype(np.int64) % 9
    inputs += [
        *(angles(SIZE // 2) if "do_rotary" in options else (None, None)),
        positions if placed and "do_rotary" in options else None,
        random_array((1, 4, length, max(ends))) if biased else None,
        random_array(4) if sunk else None,
    ]
    if both_ways and "local_window_size" not in options:
        options = options | {"causal": 0}
    outputs = 4 if "qk_output" in options else 3
    assert_matches_oracle(*grouped(inputs, outputs=outputs, dynamic=dynamic, **options))


def test_a_first_prompt_may_be_padded():
    assert_matches_oracle(*grouped(step([4, 2], 4, None)))


def test_a_padded_chunk_gives_what_its_tokens_alone_do():
    inputs = [*step([5, 4], 3, 8, total=8), *angles(SIZE // 2), *[None] * 7, np.int32([3, 1])]
    model, feeds = grouped(inputs, do_rotary=1)
    actual, expected = irimport.backend.prepare(model).run(feeds), oracle(model, feeds)
    for item, (valid, end) in enumerate([(3, 5), (1, 4)]):
        assert_same(actual[0][item, :valid], expected[0][item, :valid])
        assert_same(actual[1][item, :, :end], expected[1][item, :, :end])


def test_queries_and_keys_are_normalized_for_each_head():
    inputs, weights = step([4], 1, 3), [random_array(SIZE, seed=seed) for seed in (5, 6)]
    normalized = list(inputs)
    for index, epsilon in enumerate((0.5, 0.25)):
        x = inputs[index].reshape(-1, SIZE)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * weights[index]
        normalized[index] = x.reshape(inputs[index].shape)
    fused = grouped([*inputs, *[None] * 7, *weights], qk_norm_epsilon=0.5, k_norm_epsilon=0.25)
    assert_gives(*fused, oracle(*grouped(normalized)))


def test_lengths_beyond_the_cache_are_an_error():
    model, feeds = grouped(step([9], 1, 3))
    with pytest.raises(irimport.RunError, match="beyond the cache"):
        irimport.backend.prepare(model).run(feeds)


@pytest.mark.parametrize("kind", ["token", "token after padding", "second prompt", "prompt"])
@pytest.mark.parametrize("options", [{}, {"do_rotary": 1, "local_window_size": 2}])
def test_a_layer_without_new_keys_reads_the_cache(kind, options):
    ends, length, _ = STEPS[kind]
    inputs = [*step(ends, length, max(ends)), *(angles(SIZE // 2) if options else ())]
    inputs[1] = inputs[2] = inputs[1][:, :0]
    model, feeds = grouped(inputs, **options)
    assert_matches_oracle(model, feeds)
    for declared in model.graph.input[1:3]:
        declared.type.tensor_type.shape.dim[1].dim_param = "new"
    assert_matches_oracle(model, feeds)


@pytest.mark.parametrize("capacity", [3, 5])
@pytest.mark.parametrize(
    ("ends", "length"), [([2], 2), ([9], 9), ([6], 1), ([2, 11], 1), ([8], 3), ([12], 7)]
)
def test_a_sliding_window_cache(ends, length, capacity):
    inputs = [*step(ends, length, capacity), *angles(SIZE // 2), None]
    inputs += [random_array((1, 4, length, max(ends))), random_array(4)]
    options = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1, "softcap": 2.0}
    model, feeds = grouped(inputs, **options)
    actual, expected = irimport.backend.prepare(model).run(feeds), oracle(model, feeds)
    assert_same(actual[0], expected[0])
    for item, resident in enumerate(ends):
        while resident > capacity:  # The rows behind the resident ones are unspecified.
            resident -= capacity - 2
        for index in (1, 2):
            assert_same(actual[index][item, :, :resident], expected[index][item, :, :resident])


def test_a_sliding_window_cache_must_hold_the_window():
    model, feeds = grouped(step([2], 2, 0), sliding_window_cache=1, local_window_size=3)
    model.graph.input[3].type.tensor_type.shape.dim[2].dim_param = "past"
    model.graph.input[4].type.tensor_type.shape.dim[2].dim_param = "past"
    with pytest.raises(irimport.RunError, match="at least 3 rows"):
        irimport.backend.prepare(model).run(feeds)


@pytest.mark.parametrize("kind", ["prompt into an empty cache", "token", "second prompt"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("granularity", ["PER_TENSOR", "PER_CHANNEL"])
def test_a_quantized_cache(kind, bits, granularity):
    inputs = step(*STEPS[kind])
    for index in (3, 4):
        shape = (*inputs[index].shape[:3], SIZE * bits // 8)
        inputs[index] = random_array(shape, np.int8 if bits == 8 else np.uint8, seed=index) * 13
    shape = (1,) if granularity == "PER_TENSOR" else (1, 2, 1, SIZE)
    scales = [(1 + abs(random_array(shape, seed=seed))) / 2 ** (bits - 1) for seed in (5, 6)]
    options = {"k_quant_type": granularity, "v_quant_type": granularity}
    assert_matches_oracle(
        *grouped([*inputs, *[None] * 5, *scales], kv_cache_bit_width=bits, **options)
    )


@pytest.mark.parametrize(("ends", "length"), [([60, 60], 60), ([50, 33], 1)])
def test_sparse_attention_is_dense_attention_under_the_mask_of_its_blocks(ends, length):
    offsets = np.int32([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]])
    columns = np.int32([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]])
    blocks = np.int32([[1, 3, 6, 14], [1, 3, 7, 13]])[..., None] >> np.arange(4) & 1
    shown = np.tile(blocks, (2, 1, 1)).repeat(16, 1).repeat(16, 2)
    rows = np.stack([shown[:, end - length : end, : max(ends)] for end in ends])
    inputs = step(ends, length, 64)
    for cache in inputs[3:5]:
        for item, end in enumerate(ends):
            cache[item, :, end:] = 0
    tables = np.cos(turns := random_array((64, SIZE // 2))), np.sin(turns)
    bias = np.where(rows, 0, -1e30).astype(np.float32)
    expected = oracle(*grouped([*inputs, *tables, None, bias], do_rotary=1))
    operands = [*inputs[:5], offsets, columns, inputs[6], inputs[5] + 1, *tables]
    options = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1}
    assert_gives(*contrib("SparseAttention", operands, outputs=3, **options), expected)
