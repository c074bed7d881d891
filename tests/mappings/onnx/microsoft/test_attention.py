import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import irimport
from tests.support.decoding import contrib
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    oracle,
    random_array,
)

SMALL = st.integers(1, 3)
SCALES = st.sampled_from([{}, {"scale": 0.3}, {"mask_filter_value": -2.0}])


def padding(kind, batch, queries, keys):
    rng = np.random.default_rng(keys)
    ends = rng.integers(1, keys + 1, batch)
    masks = {
        "ends": ends,
        "ends and starts": np.concatenate([ends, rng.integers(0, ends)]),
        "keys": rng.integers(0, 2, (batch, keys)) | np.eye(1, keys, dtype=int),
        "pairs": rng.integers(0, 2, (batch, queries, keys)) | np.eye(1, keys, dtype=int),
    }
    return None if kind is None else masks[kind].astype(np.int32)


@given(
    sizes=st.tuples(SMALL, SMALL, SMALL, st.integers(0, 2)),
    kind=st.sampled_from([None, "ends", "ends and starts", "keys", "pairs"]),
    flags=st.tuples(*[st.booleans()] * 4),
    options=SCALES,
)
def test_attention(sizes, kind, flags, options):
    (batch, length, count, past), (causal, biased, wide_values, dynamic) = sizes, flags
    widths = [4 * count, 4 * count, (6 if wide_values and not past else 4) * count]
    inputs = [
        random_array((batch, length, 5)),
        random_array((5, sum(widths)), seed=1),
        random_array(sum(widths), seed=2),
        padding(kind, batch, length, past + length),
        random_array((2, batch, count, past, 4), seed=3) if past else None,
        random_array((1, count, length, length), seed=4) if biased and not past else None,
    ]
    # A row that is all padding keeps only the few digits that survive the penalty.
    causal = causal and kind != "ends and starts"
    options = options | ({"qkv_hidden_sizes": widths} if wide_values else {})
    assert_matches_oracle(
        *contrib(
            "Attention",
            inputs,
            outputs=2 if past else 1,
            dynamic=dynamic,
            num_heads=count,
            unidirectional=int(causal),
            **options,
        )
    )


@given(
    sizes=st.tuples(SMALL, SMALL, SMALL, SMALL, st.integers(0, 2)),
    kind=st.sampled_from([None, "ends", "keys", "pairs"]),
    flags=st.tuples(*[st.booleans()] * 5),
    options=SCALES,
)
def test_multi_head_attention(sizes, kind, flags, options):
    batch, queries, keys, count, past = sizes
    causal, biased, shifted, in_heads, dynamic = flags
    in_heads, causal = in_heads and not past, causal and not 1 < queries < keys
    new = (batch, count, keys, 4) if in_heads else (batch, keys, 4 * count)
    inputs = [
        random_array((batch, queries, 4 * count)),
        random_array(new, seed=1),
        random_array(new, seed=2),
        random_array(12 * count, seed=3) if biased else None,
        padding(kind, batch, queries, past + keys),
        random_array((batch, 1, queries, past + keys), seed=4) if shifted else None,
        *(random_array((batch, count, past, 4), seed=seed) if past else None for seed in (5, 6)),
    ]
    outputs = 3 if past else 1
    options = {"num_heads": count, "unidirectional": int(causal), **options}
    assert_matches_oracle(
        *contrib("MultiHeadAttention", inputs, outputs=outputs, dynamic=dynamic, **options)
    )


@pytest.mark.parametrize("kind", [None, "keys"])
def test_the_scores_that_it_shows(kind):
    inputs = [random_array((2, 3, 8), seed=seed) for seed in range(3)]
    inputs += [None, padding(kind, 2, 3, 5), random_array((1, 2, 3, 5))]
    inputs += [random_array((2, 2, 2, 4), seed=seed) for seed in (3, 4)]
    model, feeds = contrib("MultiHeadAttention", inputs, outputs=4, num_heads=2)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT  # It is not inferred.
    assert_matches_oracle(model, feeds)


def test_a_causal_mask_needs_a_query_for_each_new_key():
    """onnxruntime masks all rows but the last, so that one query sees the future."""
    inputs = [random_array((1, length, 4)) for length in (2, 3, 3)]
    model, _ = contrib("MultiHeadAttention", inputs, num_heads=1, unidirectional=1)
    with pytest.raises(irimport.OperandError, match="more new keys than queries"):
        irimport.convert(model)


@pytest.mark.parametrize("packs_query", [False, True])
def test_packed_inputs_are_the_same_attention(packs_query):
    packed = random_array((2, 3, 2, 3, 4))
    q, k, v = (packed[:, :, :, index].reshape(2, 3, 8) for index in range(3))
    expected = oracle(*contrib("MultiHeadAttention", [q, k, v], num_heads=2))
    inputs = [packed] if packs_query else [q, packed[:, :, :, 1:]]
    assert_gives(*contrib("MultiHeadAttention", inputs, num_heads=2), expected)


def test_a_square_mask_is_read_at_the_current_positions():
    square = np.tril(np.ones((1, 1, 6, 6), np.int32))
    x, weights, bias = random_array((1, 2, 3)), random_array((3, 12)), random_array(12)
    past = random_array((2, 1, 1, 3, 4))
    options = {"num_heads": 1, "outputs": 2}
    causal = contrib("Attention", [x, weights, bias, None, past], unidirectional=1, **options)
    assert_gives(
        *contrib("Attention", [x, weights, bias, square, past], **options), oracle(*causal)
    )


@pytest.mark.parametrize("per_column", [False, True])
def test_quantized_attention(per_column):
    shape = (24,) if per_column else ()
    inputs = [
        random_array((2, 3, 8), np.uint8),
        random_array((8, 24), np.int8),
        random_array(24),
        np.float32(0.1),
        np.abs(random_array(shape)) / 20,
        np.array([5, 4], np.int32),
        np.uint8(9),
        random_array(shape, np.int8),
        random_array((2, 2, 2, 2, 4)),
    ]
    assert_matches_oracle(*contrib("QAttention", inputs, outputs=2, num_heads=2, unidirectional=1))


@pytest.mark.parametrize("width", [0, 4])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_with_do_rotary_and_a_buffer(width, masked):
    """onnxruntime has both on CUDA alone, and GroupQueryAttention with tables on the CPU."""
    x, weights, past = (
        random_array((2, 1, 5)),
        random_array((5, 96)),
        random_array((2, 2, 2, 7, 16)),
    )
    past[:, :, :, 3:] = 0
    turns = np.outer(np.arange(9), 1e4 ** -np.linspace(0, 1, (width or 16) // 2, endpoint=False))
    tables = np.cos(turns, dtype=np.float32), np.sin(turns, dtype=np.float32)
    q, k, v = np.split(x @ weights, 3, -1)
    options = {"num_heads": 2, "rotary_embedding_dim": width}
    q, k = (
        oracle(*contrib("RotaryEmbedding", [y, np.array([3]), *tables], **options))[0]
        for y in (q, k)
    )
    operands = [q, k, v, *past, np.int32([3, 3]), np.int32(4)]
    y, *present = oracle(
        *contrib("GroupQueryAttention", operands, outputs=3, num_heads=2, kv_num_heads=2)
    )
    mask = np.ones((2, 4), np.int32) if masked else None
    inputs = [x, weights, None, mask, past, None, np.int32([3])]
    options |= {"outputs": 2, "do_rotary": 1, "past_present_share_buffer": 1}
    assert_gives(*contrib("Attention", inputs, **options), [y, np.stack(present)])


def buffered_step(masked, beams):
    """The inputs of MultiHeadAttention for one token after three, in a buffer of six."""
    return [
        *(random_array((4, 1, 8), seed=seed) for seed in range(3)),
        random_array(24),
        padding("keys" if masked else None, 4, 1, 4),
        random_array((1, 2, 1, 4)) if masked else None,
        *(random_array((4, 2, 6, 4), seed=seed) for seed in (3, 4)),
        np.int32([3]),
        random_array((2, 2, 6), bool).astype(np.int32) if beams else None,
    ]


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("beams", [False, True])
def test_a_step_in_a_buffer(masked, beams):
    q, k, v, bias, *rest, indirection = inputs = buffered_step(masked, beams)
    width = np.int32([2]) if beams else None
    options = {"outputs": 3, "num_heads": 2}
    model, feeds = contrib(
        "DecoderMaskedMultiHeadAttention",
        [q, k, v, *rest, width, indirection, bias],
        past_present_share_buffer=1,
        **options,
    )
    expected = oracle(model, feeds)
    assert_gives(model, feeds, expected)
    assert_gives(*contrib("MultiHeadAttention", inputs, **options), expected)


def test_the_length_of_the_past_is_not_read_where_a_mask_tells_it():
    model, feeds = contrib("MultiHeadAttention", buffered_step(True, False), num_heads=2)
    assert "read_dims" not in {node.op_type for node in irimport.convert(model).graph.nodes}
    with pytest.raises(irimport.RunError, match="does not fit the length of the mask"):
        irimport.backend.prepare(model).run(feeds | {"x8": np.int32([2])})


def test_a_past_beyond_the_buffer_is_an_error():
    model, feeds = contrib("MultiHeadAttention", buffered_step(False, False), num_heads=2)
    with pytest.raises(irimport.RunError, match="beyond the cache"):
        irimport.backend.prepare(model).run(feeds | {"x8": np.int32([6])})
