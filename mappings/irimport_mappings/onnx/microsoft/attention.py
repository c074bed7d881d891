"""Multi-head attention, with or without its input projection.

A padding mask does not exclude a key: it adds `mask_filter_value` to its score.
"""

from collections.abc import Sequence

from irimport import Dim, InvalidModelError, NodeContext, OperandError, Value, dims, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.quantization import matmul_integer_to_float
from irimport_mappings.onnx.microsoft.refusals import refuse

rules = new_family()


# `rotary_embedding_dim` has no effect without `do_rotary`.
@rules.lower("com.microsoft::Attention", ignore=["rotary_embedding_dim"])
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: bool = False,
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
    node: NodeContext,
) -> tuple[Value, Value | None]:
    refuse(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_sequence_length,
    )
    q, k, v = _projections(ops.linear(x, weights, bias), num_heads, qkv_hidden_sizes, past)
    mask = heads.combined(_padding(mask_index, q, k, mask_filter_value), attention_bias)
    return _self_attention(q, k, v, mask, scale, unidirectional, node)


@rules.lower("com.microsoft::QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: bool = False,
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
    node: NodeContext,
) -> tuple[Value, Value | None]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    merged = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias
    )
    q, k, v = _projections(merged, num_heads, (), past)
    mask = _padding(mask_index, q, k, mask_filter_value)
    return _self_attention(q, k, v, mask, scale, unidirectional, node)


@rules.lower("com.microsoft::MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: bool = False,
    node: NodeContext,
) -> tuple[Value, Value, Value, Value | None]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if (past_key is None) != (past_value is None):
        raise InvalidModelError("takes past_key and past_value together")
    q, k, v = _in_heads(query, key, value, bias, num_heads)
    k, v = heads.after(past_key, k), heads.after(past_value, v)
    mask = heads.combined(_padding(key_padding_mask, q, k, mask_filter_value), attention_bias)
    offset = None
    if unidirectional:  # A lone query sees every key, however many are new.
        queries, cached = q.shape[2], past_key.shape[2] if past_key else 0
        surplus = dims.if_zero(queries - 1, 0, dims.maximum(k.shape[2] - cached - queries, 0))
        ops.require_equal(surplus, 0, "unidirectional is undefined for more new keys than queries")
        offset = (
            cached
            if k.shape[2] - cached == queries
            else dims.if_zero(queries - 1, k.shape[2], cached)
        )
    y = heads.attend(q, k, v, mask, scale=scale or None, causal_offset=offset)
    scores = None
    if node.wants(3):
        refuse(**{"the output qk with unidirectional": unidirectional})
        scores = heads.products(q, k, scale or None)
        scores = scores + mask if mask else scores
    return heads.merge_heads(y), k, v, scores


def _projections(
    merged: Value, count: int, sizes: Sequence[Dim], past: Value | None
) -> list[Value]:
    """The queries, and all keys and values. `past` holds the earlier ones of both, stacked."""
    sizes = sizes or [merged.shape[-1] // 3] * 3
    ops.require_equal(sum(sizes), merged.shape[-1], "the hidden sizes do not fit the weights")
    q, *new = (heads.split_heads(x, count) for x in ops.split(merged, -1, sizes))
    cached = (past and ops.squeeze(ops.narrow(past, 0, index, 1), 0) for index in (0, 1))
    return [q, *map(heads.after, cached, new)]


def _self_attention(
    q: Value, k: Value, v: Value, mask: Value | None, scale: float, causal: bool, node: NodeContext
) -> tuple[Value, Value | None]:
    offset = k.shape[2] - q.shape[2] if causal else None
    y = heads.attend(q, k, v, mask, scale=scale or None, causal_offset=offset)
    return heads.merge_heads(y), ops.stack([k, v], 0) if node.wants(1) else None


def _in_heads(
    query: Value, key: Value | None, value: Value | None, bias: Value | None, count: int
) -> list[Value]:
    """Queries, keys and values from any of the layouts that MultiHeadAttention takes."""
    if key is None or value is None:
        refuse(**{"a bias for packed inputs": bias})
        if key is None:
            return _unstacked(query, 3)
        return [heads.split_heads(query, count), *_unstacked(key, 2)]
    # Keys and values that are in heads already come from a cache, and have had their bias.
    flat = [query, key, value] if key.rank == 3 else [query]
    if bias is not None:
        biases = ops.split(bias, 0, [x.shape[-1] for x in flat])
        flat = [x + own for x, own in zip(flat, biases, strict=True)]
    return [*(heads.split_heads(x, count) for x in flat), key, value][:3]


def _unstacked(packed: Value, count: int) -> list[Value]:
    if packed.rank != 5 or dims.differ(packed.shape[3], count):
        raise OperandError(f"{packed.type} is not [batch, sequence, heads, {count}, size]")
    parts = ops.split(packed, 3, [1] * count)
    return [ops.move_axis(ops.squeeze(part, 3), 1, 2) for part in parts]


def _padding(mask: Value | None, q: Value, k: Value, penalty: float) -> Value | None:
    """What a mask adds to the scores. It has a flag for each key, or else is a vector of ends."""
    if mask is None:
        return None
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    if mask.rank == 1:
        # Starts follow the ends only where the vector has exactly two numbers for each item.
        has_starts = dims.if_zero(mask.size - 2 * batch, 1, 0)
        positions = ops.iota(size=keys)
        is_kept = positions < heads.per_batch(ops.narrow(mask, 0, 0, batch))
        if has_starts != 0:
            starts = heads.per_batch(ops.narrow(mask, 0, has_starts * batch, batch))
            is_kept = is_kept & (positions >= starts * has_starts)
    elif mask.rank == 4:  # It is a square for the longest sequence.
        is_kept = ops.narrow(ops.narrow(mask, 2, keys - queries, queries), 3, 0, keys) > 0
    else:
        is_kept = ops.unsqueeze(mask, *range(1, 5 - mask.rank)) > 0
    # A penalty that overflowed would turn a row without any key into NaN.
    return ops.select(is_kept, ops.constant(0, q.dtype), max(penalty, q.dtype.finite_range[0]))
