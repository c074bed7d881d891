import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

SMALL = st.integers(1, 3)


def by_definition(q, k, v, bias, scale, softcap):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * scale
    terms = np.exp((softcap * np.tanh(scores / softcap) if softcap else scores) + bias)
    return (terms / np.maximum(terms.sum(3, keepdims=True), 1e-30) @ v).astype(np.float32)


@given(
    sizes=st.tuples(SMALL, SMALL, SMALL, SMALL),
    cache=st.sampled_from([None, "past", "lengths"]),
    mask=st.sampled_from([None, np.bool_, np.float32]),
    window=st.tuples(st.integers(-1, 2), st.integers(-1, 2)),
    flags=st.tuples(*[st.booleans()] * 4),
)
def test_masks_and_caches(sizes, cache, mask, window, flags):
    (batch, group, queries, keys), (causal, capped, short, dynamic) = sizes, flags
    past = 2 if cache == "past" else 0
    q = random_array((batch, 2 * group, queries, 4))
    k, v = (random_array((batch, 2, past + keys, size), seed=size) for size in (4, 5))
    inputs = [q, k[:, :, past:], v[:, :, past:], None, None, None, None]
    bias, offset = np.zeros((batch, 1, queries, past + keys)), past
    columns = np.arange(past + keys)
    if mask:
        given_keys = past + keys - short
        inputs[3] = random_array((queries, given_keys), mask, 3)
        bias[..., :given_keys] = np.where(inputs[3], 0, -np.inf) if mask is np.bool_ else inputs[3]
        bias[..., given_keys:] = -np.inf
    if cache == "past":
        inputs[4:6] = k[:, :, :past], v[:, :, :past]
    if cache == "lengths":
        inputs[6] = (keys - np.arange(batch)).clip(0)
        offset = inputs[6].reshape(-1, 1, 1, 1) - queries
        bias = np.where(columns < offset + queries, bias, -np.inf)
    ahead = columns - (np.arange(queries)[:, None] + offset)
    left, right = (np.inf if size < 0 else size for size in window)
    bias = np.where((-left <= ahead) & (ahead <= (0 if causal else right)), bias, -np.inf)
    options = {"left_window_size": window[0], "right_window_size": window[1], "dynamic": dynamic}
    model = node_model(
        "Attention", inputs, opset=25, is_causal=int(causal), softcap=1.5 * capped, **options
    )
    assert_gives(*model, [by_definition(q, k, v, bias, 0.5, 1.5 * capped)])


@pytest.mark.parametrize("mode", range(4))
def test_packed_heads_and_the_stages(mode):
    inputs = [random_array((2, 3, width), seed=width) for width in (16, 8, 10)]
    inputs += [random_array((3, 5)), random_array((2, 2, 2, 4)), random_array((2, 2, 2, 5))]
    options = {"q_num_heads": 4, "kv_num_heads": 2, "qk_matmul_output_mode": mode, "softcap": 2.0}
    assert_matches_oracle(
        *node_model("Attention", inputs, opset=23, outputs=4, dynamic=True, **options)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_plain_attention_stays_one_op(dtype):
    inputs = [random_array((1, 2, 3, 4), dtype)] * 3
    graph = irimport.convert(node_model("Attention", inputs, opset=23, is_causal=1)[0]).graph
    assert [node.params["causal"] for node in graph.nodes if node.op_type == "attention"] == [True]


def test_heads_must_form_equal_groups():
    inputs = [random_array((1, count, 3, 4)) for count in (3, 2, 2)]
    with pytest.raises(irimport.OperandError, match="equal groups"):
        irimport.convert(node_model("Attention", inputs, opset=23)[0])


@given(st.sampled_from([2, 4, 8]), *[st.booleans()] * 4)
def test_rotary_embedding(width, in_heads, interleaved, placed, dynamic):
    tables = [
        random_array((7, width // 2) if placed else (2, 3, width // 2), seed=s) for s in (1, 2)
    ]
    inputs = [random_array((2, 2, 3, 8) if in_heads else (2, 3, 16)), *tables]
    inputs.append(np.int64([[0, 6, 2], [3, 4, 5]]) if placed else None)
    options = {"interleaved": int(interleaved), "rotary_embedding_dim": width % 8, "num_heads": 2}
    assert_matches_oracle(
        *node_model("RotaryEmbedding", inputs, opset=23, dynamic=dynamic, **options)
    )


def test_linear_attention_over_any_length():
    q, k, v = (random_array((2, 5, 6), seed=seed) for seed in range(3))
    by_head = [x.reshape(2, 5, 2, 3).swapaxes(1, 2) for x in (q, k, v)]
    y = np.tril(by_head[0] @ by_head[1].swapaxes(2, 3)) @ by_head[2] / np.float32(np.sqrt(3))
    options = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    model = node_model("LinearAttention", [q, k, v], opset=27, outputs=2, dynamic=True, **options)
    assert_gives(
        *model, [y.swapaxes(1, 2).reshape(2, 5, 6), by_head[1].swapaxes(2, 3) @ by_head[2]]
    )
