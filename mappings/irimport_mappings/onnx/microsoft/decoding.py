"""What language models decode with: rotary embeddings, and attention over a cache of fixed size."""

from irimport import Dim, DType, InvalidModelError, NodeContext, Value, dims, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.attention.rotary import rotated
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.refusals import refuse

rules = new_family()


# `is_packed_batching` only lifts a check on the length of the sequence.
@rules.lower("com.microsoft::RotaryEmbedding", ignore=["is_packed_batching"])
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse(scale=scale != 1)
    if rotary_embedding_dim and not num_heads and x.rank != 4:
        raise InvalidModelError("takes rotary_embedding_dim only with num_heads")
    width = rotary_embedding_dim or 2 * cos_cache.shape[-1]
    by_head = x if x.rank == 4 else heads.split_heads(x, num_heads or x.shape[-1] // width)
    if position_ids.rank < 2:
        position_ids = _counting_from(ops.reshape(position_ids, shape=[1, 1]), by_head.shape[2])
    y = rotated(by_head, cos_cache, sin_cache, position_ids, width, interleaved=interleaved)
    return y if x.rank == 4 else heads.merge_heads(y)


@rules.lower("com.microsoft::GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm_weight: Value | None = None,
    k_norm_weight: Value | None = None,
    query_seqlens: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float | None = None,
    k_norm_epsilon: float | None = None,
    sliding_window_cache: bool = False,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    node: NodeContext,
) -> tuple[Value, Value, Value, Value | None]:
    is_quantized = k_scale or v_scale or {k_quant_type, v_quant_type} != {"NONE"}
    refuse(**{"a quantized cache": is_quantized or kv_cache_bit_width})
    refuse(sliding_window_cache=sliding_window_cache, local_window_size=local_window_size == 0)
    if (past_key is None) != (past_value is None) or (key is None) != (value is None):
        raise InvalidModelError("takes keys and values together")
    q, k, v = _in_heads(query, key, value, num_heads, kv_num_heads)
    length, total = q.shape[2], ops.as_dim(total_sequence_length)
    ops.require_equal(k.shape[2], length, "needs a new key for each query")
    if q_norm_weight is not None:
        q = ops.rms_norm(q, q_norm_weight, axis=3, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = ops.rms_norm(k, k_norm_weight, axis=3, epsilon=k_norm_epsilon or qk_norm_epsilon)

    # Each item's new tokens lie from `starts` to `ends`. A first prompt may be padded behind them.
    ends = heads.per_batch(seqlens_k) + 1
    starts = ops.maximum(ends - (heads.per_batch(query_seqlens) if query_seqlens else length), 0)
    cached = past_key.shape[2] if past_key else 0
    ops.require((ends <= total) & (starts <= cached), "seqlens_k reaches beyond the cache")

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
        positions = _counting_from(ops.squeeze(starts, 2, 3), length)
        if position_ids and query_seqlens:
            positions = position_ids
        elif position_ids:  # Of a first prompt's positions, only the very first is read.
            first = ops.narrow(ops.narrow(position_ids, 0, 0, 1), 1, 0, 1)
            is_prompt = ops.equal(ops.as_value(total), length)
            positions = ops.select(is_prompt, _counting_from(first, length), position_ids)
        width = 2 * cos_cache.shape[-1]
        q, k = (
            rotated(x, cos_cache, sin_cache, positions, width, interleaved=rotary_interleaved)
            for x in (q, k)
        )
    rows = _cache_rows(k, cached, dims.maximum(cached, total), starts)
    present = _updated(past_key, k, rows), _updated(past_value, v, rows)
    k, v = (ops.narrow(x, 2, 0, total) for x in present)

    mask = heads.combined(
        ops.iota(size=total) < ends,
        heads.window(length, total, starts, local_window_size - 1, 0 if causal else -1),
        attention_bias and ops.narrow(attention_bias, 3, 0, total),
    )
    sink = ops.constant(0, q.dtype) if smooth_softmax == 1 else None
    sink = ops.unsqueeze(head_sink, 1, 2) if head_sink else sink
    if not (softcap > 0 or sink or node.wants(3)):
        y = heads.attend(q, k, v, mask, scale=scale or None, zero_masked_rows=True)
        return heads.merge_heads(y), *present, None
    stages = heads.attend_in_stages(q, k, v, mask, scale=scale or None, softcap=softcap, sink=sink)
    # The scores that it shows are 0, and not -inf, for the keys that a query does not see.
    scores = ops.select(ops.equal(stages.masked, float("-inf")), 0, stages.masked)
    return heads.merge_heads(stages.output), *present, {1: scores, 2: stages.weights}.get(qk_output)


def _counting_from(first: Value, length: Dim) -> Value:
    return ops.cast(first, dtype=DType.INT64) + ops.iota(size=length)


def _in_heads(
    query: Value, key: Value | None, value: Value | None, count: int, kv_count: int
) -> list[Value]:
    """Without keys and values, `query` holds the heads of all three, one after another."""
    if key is None or value is None:
        packed = heads.split_heads(query, count + 2 * kv_count)
        return ops.split(packed, 1, [count, kv_count, kv_count])
    return [
        heads.split_heads(query, count),
        *(heads.split_heads(x, kv_count) for x in (key, value)),
    ]


def _cache_rows(new: Value, cached: Dim, capacity: Dim, starts: Value) -> Value:
    """For each slot of the updated cache, which row of the pool in `_updated` fills it."""
    batch, count, length, _ = new.shape
    slots, starts = ops.iota(size=capacity), ops.squeeze(starts, 3)
    rows = ops.select(slots < starts, slots, cached + ops.minimum(slots - starts, length))
    head = ops.reshape(ops.iota(size=batch * count), shape=[batch, count, 1])
    return head * (cached + length + 1) + rows


def _updated(past: Value | None, new: Value, rows: Value) -> Value:
    """The cache, drawn from a pool of each head's past rows, its new ones, and one of zeros."""
    zeros = ops.full([*new.shape[:2], 1, new.shape[3]], 0, new.dtype)
    pool = ops.concat(*([past] if past else []), new, zeros, axis=2)
    matrix = ops.reshape(pool, shape=[dims.product(pool.shape[:3]), pool.shape[3]])
    return ops.gather(matrix, rows, axis=0)
