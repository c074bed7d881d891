"""Scaled dot-product attention."""

import math

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten.activations import dropout, safe_softmax
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, converted
from irimport_mappings.aten.slices import tril

rules = RuleSet("pt2")


@lower(rules, "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu")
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
