import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    assert_same,
    node_model,
    oracle,
    random_array,
)

SMALL = st.integers(1, 3)
SIZE = 16


def angles(pairs):
    turns = random_array((12, pairs), seed=9)
    return np.cos(turns), np.sin(turns)


def grouped(inputs, **options):
    options = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2, **options}
    return node_model("com.microsoft::GroupQueryAttention", inputs, opset=1, **options)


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


@given(
    sizes=st.tuples(SMALL, SMALL, SMALL),
    pairs=st.sampled_from([2, 4]),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_rotary_embedding(sizes, pairs, flags):
    (batch, length, count), (in_heads, interleaved, from_offset, dynamic) = sizes, flags
    x = random_array((batch, count, length, 8) if in_heads else (batch, length, count * 8))
    positions = np.array([3]) if from_offset else random_array((batch, length), np.uint8) % 12
    partial = {"rotary_embedding_dim": 4, "num_heads": count} if pairs == 2 else {}
    assert_matches_oracle(
        *node_model(
            "com.microsoft::RotaryEmbedding",
            [x, positions.astype(np.int64), *angles(pairs)],
            opset=1,
            constants=[2, 3],
            dynamic=dynamic,
            interleaved=int(interleaved),
            **partial,
        )
    )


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


@pytest.mark.parametrize(
    ("attribute", "problem"),
    [({"k_quant_type": "PER_TENSOR"}, "quantized cache"), ({"sliding_window_cache": 1}, "sliding")],
)
def test_other_layouts_of_the_cache_are_refused(attribute, problem):
    with pytest.raises(irimport.UnsupportedError, match=problem):
        irimport.convert(grouped(step([4], 1, 3), **attribute)[0])
