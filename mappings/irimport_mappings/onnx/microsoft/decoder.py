"""What language models decode with: grouped heads over a cache, dense or in sparse blocks."""

from typing import Literal

from irimport import Dim, DType, InvalidModelError, NodeContext, Value, dims, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.attention.rotary import rotated
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft import caches
from irimport_mappings.onnx.microsoft.refusals import refuse
from irimport_mappings.onnx.microsoft.rotary import counting_from

rules = new_family()

Quantization = Literal["NONE", "PER_TENSOR", "PER_CHANNEL"]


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
    k_quant_type: Quantization = "NONE",
    v_quant_type: Quantization = "NONE",
    kv_cache_bit_width: int = 0,
    node: NodeContext,
) -> tuple[Value, Value, Value, Value | None]:
    refuse(local_window_size=local_window_size == 0)
    if (past_key is None) != (past_value is None):
        raise InvalidModelError("takes past_key and past_value together")
    q, k, v = _in_heads(query, key, value, num_heads, kv_num_heads)
    length, count = q.shape[2], k.shape[2]
    if sliding_window_cache:
        refuse(**{"qk_output with a sliding-window cache": node.wants(3)})
        if past_key is None or local_window_size < 0:
            raise InvalidModelError("sliding_window_cache needs past_key and local_window_size")
    # A layer that has no new keys reads a cache which another layer has filled.
    is_due = sliding_window_cache or count == length
    ops.require_equal(
        count, length if is_due else dims.if_zero(count, 0, length), "needs a key for each query"
    )
    if q_norm_weight is not None:
        q = ops.rms_norm(q, q_norm_weight, axis=3, epsilon=q_norm_epsilon or qk_norm_epsilon)
    if k_norm_weight is not None:
        k = ops.rms_norm(k, k_norm_weight, axis=3, epsilon=k_norm_epsilon or qk_norm_epsilon)

    # Each item's new tokens lie from `starts` to `ends`. A first prompt may be padded behind them.
    ends = _for_each_item(seqlens_k) + 1
    starts = ops.maximum(ends - (_for_each_item(query_seqlens) if query_seqlens else length), 0)
    limit = ops.cast(ops.reshape(total_sequence_length, shape=[]), dtype=DType.INT64)
    ops.require(ends <= limit, "seqlens_k reaches beyond total_sequence_length")
    if do_rotary:
        positions = counting_from(ops.unsqueeze(starts, 1), length)
        if position_ids and query_seqlens:
            positions = position_ids
        elif position_ids:  # Of a first prompt's positions, only the very first is read.
            first = ops.narrow(ops.narrow(position_ids, 0, 0, 1), 1, 0, 1)
            is_prompt = ops.equal(limit, length)
            positions = ops.select(is_prompt, counting_from(first, length), position_ids)
        q, k = _rotated(q, k, cos_cache, sin_cache, positions, rotary_interleaved)
    kept = starts if count == length else ops.select(ops.as_value(count) > 0, starts, ends)

    def updated(past: Value | None, new: Value, kind: str, step: Value | None) -> caches.Cached:
        quantizer = caches.quantizer(kind, kv_cache_bit_width, step, past, new)
        new = quantizer.stored(new) if quantizer else new
        if past and sliding_window_cache:
            cached = caches.slid(past, new, starts, ends, local_window_size)
        else:
            cached = caches.appended(past, new, kept, ops.as_dim(total_sequence_length))
        if quantizer is None:
            return cached
        return cached._replace(visible=quantizer.restored(cached.visible, q.dtype))

    present_key, k, first_key = updated(past_key, k, k_quant_type, k_scale)
    present_value, v, _ = updated(past_value, v, v_quant_type, v_scale)
    rows = k.shape[2]
    offset, end = (heads.per_batch(x - first_key if first_key else x) for x in (starts, ends))
    mask = heads.combined(
        ops.iota(size=rows) < end,
        heads.window(length, rows, offset, local_window_size - 1, 0 if causal else -1),
        attention_bias and _columns(attention_bias, first_key, rows),
    )
    sink = ops.constant(0, q.dtype) if smooth_softmax == 1 else None
    sink = ops.unsqueeze(head_sink, 1, 2) if head_sink else sink
    if not node.wants(3):
        y = heads.attend(
            q, k, v, mask, scale=scale or None, softcap=softcap, sink=sink, zero_masked_rows=True
        )
        return heads.merge_heads(y), present_key, present_value, None
    stages = heads.attend_in_stages(q, k, v, mask, scale=scale or None, softcap=softcap, sink=sink)
    # The scores that it shows are 0, and not -inf, for the keys that a query does not see.
    scores = ops.select(ops.equal(stages.masked, float("-inf")), 0, stages.masked)
    shown = {1: scores, 2: stages.weights}.get(qk_output)
    return heads.merge_heads(stages.output), present_key, present_value, shown


@rules.lower("com.microsoft::SparseAttention")
def sparse_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value,
    past_value: Value,
    block_row_indices: Value,
    block_col_indices: Value,
    total_sequence_length: Value,
    key_total_sequence_lengths: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0.0,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
) -> tuple[Value, Value, Value]:
    q, k, v = _in_heads(query, key, value, num_heads, kv_num_heads)
    length, total = q.shape[2], ops.as_dim(total_sequence_length)
    ends = _for_each_item(key_total_sequence_lengths)
    starts = ops.maximum(ends - length, 0)
    fits = (ends <= total) & (starts + length <= past_key.shape[2])
    ops.require(fits, "key_total_sequence_lengths reaches beyond the cache")
    positions = counting_from(ops.unsqueeze(starts, 1), length)
    if do_rotary:
        q, k = _rotated(q, k, cos_cache, sin_cache, positions, rotary_interleaved)
    present = [ops.update_cache(*x, starts, axis=2) for x in ((past_key, k), (past_value, v))]
    k, v = (ops.narrow(x, 2, 0, total) for x in present)

    blocks = _dense_blocks(block_row_indices, block_col_indices)
    blocks = ops.gather(blocks, ops.mod(ops.iota(size=num_heads), blocks.shape[0]), axis=0)
    blocks = ops.gather(blocks, ops.div(positions, sparse_block_size), axis=1)
    shown = ops.gather(blocks, ops.div(ops.iota(size=total), sparse_block_size), axis=3)
    mask = ops.move_axis(shown, 0, 1) & (ops.iota(size=total) < heads.per_batch(ends))
    offset = heads.per_batch(starts)
    y = heads.attend(
        q, k, v, mask, scale=scale or None, causal_offset=offset, zero_masked_rows=True
    )
    return heads.merge_heads(y), present[0], present[1]


def _dense_blocks(offsets: Value, columns: Value) -> Value:
    """The flags [layouts, blocks, blocks] of matrices in compressed sparse rows."""
    layouts, count = columns.shape[0], offsets.shape[1] - 1
    listed = ops.unsqueeze(ops.cast(columns, dtype=DType.INT64), 2)
    hits = ops.cast(ops.equal(listed, ops.iota(size=count)), dtype=DType.INT32)
    # How often each column comes before an entry differs between the ends of a row that has it.
    before = ops.concat(ops.full([layouts, 1, count], 0, DType.INT32), hits, axis=1)
    ends = ops.broadcast(ops.unsqueeze(offsets, 2), shape=[layouts, count + 1, count])
    totals = ops.gather_along(ops.cumsum(before, axis=1), ends, axis=1)
    return ops.narrow(totals, 1, 0, count) < ops.narrow(totals, 1, 1, count)


def _for_each_item(counts: Value) -> Value:
    return ops.reshape(ops.cast(counts, dtype=DType.INT64), shape=[counts.size])


def _rotated(
    q: Value, k: Value, cos: Value | None, sin: Value | None, positions: Value, interleaved: bool
) -> list[Value]:
    if cos is None or sin is None:
        raise InvalidModelError("do_rotary needs cos_cache and sin_cache")
    width = 2 * cos.shape[-1]
    return [
        rotated(
            x, cos, sin, ops.narrow(positions, 1, 0, x.shape[2]), width, interleaved=interleaved
        )
        for x in (q, k)
    ]


def _columns(bias: Value, first: Value | None, count: Dim) -> Value:
    """The bias of `count` keys from position `first`. Those beyond its end are hidden anyway."""
    if first is None:
        return ops.narrow(bias, 3, 0, count)
    columns = ops.minimum(heads.per_batch(first) + ops.iota(size=count), bias.shape[3] - 1)
    rows = [first.size, *bias.shape[1:3]]
    whole = ops.broadcast(bias, shape=[*rows, bias.shape[3]])
    return ops.gather_along(whole, ops.broadcast(columns, shape=[*rows, count]), axis=3)


def _in_heads(
    query: Value, key: Value | None, value: Value | None, count: int, kv_count: int
) -> list[Value]:
    """Without keys and values, `query` holds the heads of all three, one after another."""
    if (key is None) != (value is None):
        raise InvalidModelError("takes keys and values together")
    if key is None or value is None:
        packed = heads.split_heads(query, count + 2 * kv_count)
        return ops.pieces(packed, 1, [count, kv_count, kv_count])
    return [
        heads.split_heads(query, count),
        *(heads.split_heads(x, kv_count) for x in (key, value)),
    ]
