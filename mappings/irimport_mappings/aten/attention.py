"""Scaled dot-product attention."""

import math

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten.activations import dropout, safe_softmax
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, converted, truth
from irimport_mappings.aten.slices import tril

rules = RuleSet("pt2")

_QUERIES_BY_KEYS = 0
"""The type of a mask [queries, keys]. Any other matrix is [batch, keys]."""


@lower(rules, "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
@lower(rules, "_scaled_dot_product_efficient_attention", ignore=["compute_log_sumexp"])
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    scale: Number | None = None,
    *,
    dropout_p: float,
    is_causal: bool,
    enable_gqa: bool = True,
) -> Value:
    """A query that may look at no key gives zeros."""
    depth = ops.as_value(query.shape[-1], DType.FLOAT64)
    given = 1 / ops.sqrt(depth) if scale is None else scale.value
    factor = 1.0 if given.known is None else float(given.known)
    if given.known is None:
        query = query * ops.cast(given, dtype=query.dtype)
    if mask is not None and mask.dtype is not DType.BOOL:
        mask = converted(mask, query.dtype)
    is_grouped = enable_gqa and not query.shape[-3] == key.shape[-3] == value.shape[-3]
    if is_grouped and (dropout_p or key.shape[-3] != value.shape[-3]):
        key, value = (ops.repeat_heads(each, query.shape[-3]) for each in (key, value))
        is_grouped = False
    if dropout_p:
        scores = _masked(query @ ops.move_axis(key, -1, -2) * factor, mask, is_causal)
        return dropout(safe_softmax(scores, dim=-1), p=dropout_p, train=True) @ value
    options = {"causal": is_causal, "zero_masked_rows": mask is not None, "grouped": is_grouped}
    return ops.attention(query, key, value, mask, scale=factor, **options)


def _masked(scores: Value, mask: Value | None, is_causal: bool) -> Value:
    if is_causal:
        mask = tril(ops.full(scores.shape[-2:], True, DType.BOOL), diagonal=0)
    if mask is None:
        return scores
    return ops.select(mask, scores, -math.inf) if mask.dtype is DType.BOOL else scores + mask


@lower(rules, "_scaled_dot_product_flash_attention", ignore=["return_debug_mask"])
def flash_attention(
    query: Value,
    key: Value,
    value: Value,
    scale: Number | None = None,
    *,
    dropout_p: float,
    is_causal: bool,
) -> Value:
    return attention(query, key, value, None, scale, dropout_p=dropout_p, is_causal=is_causal)


@lower(rules, "_native_multi_head_attention")
def multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    weight: Value,
    bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None = None,
    *,
    embed_dim: int,
    num_head: int,
    need_weights: bool = False,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> list[Value]:
    """The fast path of `nn.MultiheadAttention`. Its mask is not 0 where a query may not look."""

    def heads(x: Value, index: int) -> Value:
        own = (ops.narrow(each, 0, index * embed_dim, embed_dim) for each in (weight, bias))
        y = ops.linear(x, *own, transposed=True)
        return ops.move_axis(
            ops.reshape(y, shape=[*x.shape[:2], num_head, embed_dim // num_head]), 2, 1
        )

    q, k, v = map(heads, (query, key, value), range(3))
    seen, scale = mask and ~truth(mask), (embed_dim // num_head) ** -0.5
    if seen and seen.rank == 2 and mask_type != _QUERIES_BY_KEYS:
        seen = ops.unsqueeze(seen, 1, 2)
    mixed = ops.move_axis(ops.attention(q, k, v, seen, scale=scale), 1, 2)
    y = ops.linear(ops.reshape(mixed, shape=query.shape), out_weight, out_bias, transposed=True)
    if not need_weights:
        return [y]
    shares = ops.softmax(_masked(q @ ops.move_axis(k, -1, -2) * scale, seen, False), axis=-1)
    return [y, ops.reduce_mean(shares, axes=[1]) if average_attn_weights else shares]


@lower(rules, "_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Value,
    *operands: Value | None,
    embed_dim: int,
    num_heads: int,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    mask_type: int | None = None,
) -> Value:
    """The fast path of `nn.TransformerEncoderLayer`: the weights in their order, then a mask."""
    weights, mask = [each for each in operands[:12] if each], next(iter(operands[12:]), None)

    def attended(y: Value) -> Value:
        weight, bias, out_weight, out_bias = weights[:4]
        given = (y, y, y, weight, bias, out_weight, out_bias, mask)
        return multi_head_attention(
            *given, embed_dim=embed_dim, num_head=num_heads, mask_type=mask_type
        )[0]

    def fed_forward(y: Value) -> Value:
        wide = (ops.gelu if use_gelu else ops.relu)(ops.linear(y, *weights[8:10], transposed=True))
        return ops.linear(wide, *weights[10:], transposed=True)

    for block, affine in ((attended, weights[4:6]), (fed_forward, weights[6:8])):
        if norm_first:
            x = x + block(ops.layer_norm(x, *affine, axis=-1, epsilon=eps))
        else:
            x = ops.layer_norm(x + block(x), *affine, axis=-1, epsilon=eps)
    return x
