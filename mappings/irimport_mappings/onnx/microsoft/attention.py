"""Multi-head attention, with or without its input projection.

A padding mask does not exclude a key: it adds `mask_filter_value` to its score.
"""

from collections.abc import Sequence

from irimport import Dim, DType, InvalidModelError, NodeContext, OperandError, Value, dims, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft import caches
from irimport_mappings.onnx.microsoft.quantization import matmul_integer_to_float
from irimport_mappings.onnx.microsoft.refusals import refuse
from irimport_mappings.onnx.microsoft.rotary import rotated_as_neox

rules = new_family()


@rules.lower("com.microsoft::Attention")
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
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: bool = False,
    node: NodeContext,
) -> tuple[Value, Value | None]:
    q, k, v = projections(ops.linear(x, weights, bias), num_heads, qkv_hidden_sizes)
    cached = None
    if past and past_present_share_buffer:
        if past_sequence_length is None:
            raise InvalidModelError("past_present_share_buffer needs past_sequence_length")
        cached = _filled(past_sequence_length, q.shape[2], mask_index, attention_bias)
    if do_rotary:
        first = cached if cached is not None else past.shape[3] if past else 0
        q, k = (rotated_as_neox(each, first, rotary_embedding_dim or q.shape[3]) for each in (q, k))
    keys, values = _extended(past, k, v, cached)
    mask = heads.combined(_padding(mask_index, q, keys.visible, mask_filter_value), attention_bias)
    return _self_attention(q, keys, values, mask, scale, unidirectional, node)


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
    q, k, v = projections(merged, num_heads, ())
    keys, values = _extended(past, k, v, None)
    mask = _padding(mask_index, q, keys.visible, mask_filter_value)
    return _self_attention(q, keys, values, mask, scale, unidirectional, node)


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
    if (past_key is None) != (past_value is None):
        raise InvalidModelError("takes past_key and past_value together")
    q, k, v = in_heads(query, key, value, bias, num_heads)
    queries, new, cached = q.shape[2], k.shape[2], None
    if past_key and past_sequence_length:
        cached = _filled(past_sequence_length, new, key_padding_mask, attention_bias)
    elif past_key and cache_indirection:
        raise InvalidModelError("takes cache_indirection only with past_sequence_length")
    present_key, k, _ = caches.extended(past_key, k, cached, cache_indirection)
    present_value, v, _ = caches.extended(past_value, v, cached, cache_indirection)
    mask = heads.combined(_padding(key_padding_mask, q, k, mask_filter_value), attention_bias)
    offset = None
    if unidirectional:  # A lone query sees every key, however many are new.
        surplus = dims.if_zero(queries - 1, 0, dims.maximum(new - queries, 0))
        ops.require_equal(surplus, 0, "unidirectional is undefined for more new keys than queries")
        offset = k.shape[2] - (new if new == queries else dims.if_zero(queries - 1, 0, new))
    y = heads.attend(q, k, v, mask, scale=scale or None, causal_offset=offset)
    scores = None
    if node.wants(3):
        refuse(**{"the output qk with unidirectional": unidirectional})
        scores = heads.products(q, k, scale or None)
        scores = scores + mask if mask else scores
    return heads.merge_heads(y), present_key, present_value, scores


# The shape of `cache_indirection` tells the beams, and the node's outputs whether `qk` is wanted.
@rules.lower("com.microsoft::DecoderMaskedMultiHeadAttention", ignore=["output_qk"])
def decoder_masked_multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    mask_index: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    beam_width: Value | None = None,
    cache_indirection: Value | None = None,
    bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    node: NodeContext,
) -> tuple[Value, Value, Value, Value | None]:
    if past_key and not (past_present_share_buffer and past_sequence_length):
        raise InvalidModelError("a past needs past_present_share_buffer and past_sequence_length")
    if past_key and beam_width:
        beams = cache_indirection.shape[1] if cache_indirection else 1
        ops.require(ops.equal(beam_width, beams), "beam_width does not fit cache_indirection")
    ops.require_equal(query.shape[1], 1, "takes one token at a time")
    if key is None:
        query, key, value = ops.pieces(query, -1, [query.shape[-1] // 3] * 3)
    return multi_head_attention(
        *(query, key, value, bias, mask_index, attention_bias, past_key, past_value),
        *(past_sequence_length, cache_indirection),
        num_heads=num_heads,
        scale=scale,
        mask_filter_value=mask_filter_value,
        node=node,
    )


def projections(merged: Value, count: int, sizes: Sequence[Dim]) -> list[Value]:
    """The queries, keys and values that lie side by side in `merged`, each in `count` heads."""
    sizes = sizes or [merged.shape[-1] // 3] * 3
    ops.require_equal(sum(sizes), merged.shape[-1], "the hidden sizes do not fit the weights")
    return [heads.split_heads(x, count) for x in ops.pieces(merged, -1, sizes)]


def _filled(past_sequence_length: Value, new: Dim, mask: Value | None, bias: Value | None) -> Dim:
    """How many rows of a buffer are in use. The number is read only if no shape tells it."""
    spanning = bias or (mask if mask and mask.rank in (2, 3) and mask.shape[-1] != 1 else None)
    if spanning is None:
        return ops.as_dim(past_sequence_length)
    cached = spanning.shape[-1] - new
    message = "past_sequence_length does not fit the length of the mask"
    ops.require(ops.equal(ops.cast(past_sequence_length, dtype=DType.INT64), cached), message)
    return cached


def _extended(past: Value | None, k: Value, v: Value, cached: Dim | None) -> list[caches.Cached]:
    """The caches of the keys and of the values. `past` holds both, stacked."""
    both = (past and ops.squeeze(ops.narrow(past, 0, index, 1), 0) for index in (0, 1))
    return [caches.extended(own, new, cached) for own, new in zip(both, (k, v), strict=True)]


def _self_attention(
    q: Value,
    keys: caches.Cached,
    values: caches.Cached,
    mask: Value | None,
    scale: float,
    causal: bool,
    node: NodeContext,
) -> tuple[Value, Value | None]:
    offset = keys.visible.shape[2] - q.shape[2] if causal else None
    y = heads.attend(
        q, keys.visible, values.visible, mask, scale=scale or None, causal_offset=offset
    )
    present = ops.stack([keys.present, values.present], 0) if node.wants(1) else None
    return heads.merge_heads(y), present


def in_heads(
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
        biases = ops.pieces(bias, 0, [x.shape[-1] for x in flat])
        flat = [x + own for x, own in zip(flat, biases, strict=True)]
    return [*(heads.split_heads(x, count) for x in flat), key, value][:3]


def _unstacked(packed: Value, count: int) -> list[Value]:
    if packed.rank != 5 or dims.differ(packed.shape[3], count):
        raise OperandError(f"{packed.type} is not [batch, sequence, heads, {count}, size]")
    parts = ops.pieces(packed, 3, [1] * count)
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
