"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import Dim, DType, dims
from irimport.ir.dtypes import float_info
from irimport.passes.fusion.bands import bands_of
from irimport.passes.fusion.idioms import maybe_reshaped
from irimport.passes.rewrite.expressions import Expression, any_call, call, number, scalar_of, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.products import product

_LARGEST_SCORE = 1e12
"""A finite fill acts as an added mask if adding a score this large does not change it."""


def _maybe_plus(scores: Expression, mask: str) -> Expression:
    return scores | call(ops.add, scores, var(mask))


def _masked(scores: Expression) -> Expression:
    fill = number("fill")
    filled = call(ops.select, var("shown"), scores, fill) | call(
        ops.select, var("hidden"), fill, scores
    )
    return _maybe_plus(scores | filled, "late")


def _softmax(scores: Expression) -> Expression:
    in_float32 = call(ops.softmax, call(ops.cast, scores, dtype=DType.FLOAT32), axis=-1)
    narrowed = call(ops.cast, in_float32, dtype=var("narrow"))
    return (call(ops.softmax, scores, axis=-1) | narrowed).named("weights")


_KEYS = call(ops.transpose, product(var("keys"), times="early_right"), perm=var("perm")) | var(
    "keys"
)
_DOTS = call(ops.matmul, product(var("query"), times="left"), product(_KEYS, times="right")).named(
    "dots"
)
_CAPPED = call(ops.tanh, product(_DOTS, times="slope"))
_BIASED = _maybe_plus(product(_DOTS | _CAPPED, times="inner"), "early")

_WEIGHTS = _softmax(product(_masked(_BIASED), times="outer"))
_GUARDED = call(ops.select, call(ops.is_nan, _WEIGHTS).named("guard"), 0.0, _WEIGHTS)

# Products of [batch * heads, ...] whose scores are masked as [batch, heads, ...].
_BY_HEAD = call(ops.reshape, _BIASED.named("biased"), shape=var()).named("by_head")
_REGROUPED = _softmax(maybe_reshaped(_masked(_BY_HEAD).named("masked")))
_CLEARED = call(ops.select, var("cleared"), 0.0, _REGROUPED) | call(
    ops.select, var("uncleared"), _REGROUPED, 0.0
)
_ANY_WEIGHTS = _WEIGHTS | _GUARDED | maybe_reshaped(_REGROUPED | _CLEARED)


@rewrite(call(ops.matmul, _ANY_WEIGHTS.named("factors"), var("value")))
def attention(
    *,
    query: Value,
    keys: Value,
    value: Value,
    dots: Value,
    weights: Value,
    factors: Value,
    biased: Value | None,
    by_head: Value | None,
    masked: Value | None,
    left: float,
    right: float,
    early_right: float | None,
    perm: Sequence[int] | None,
    narrow: DType | None,
    slope: float | None,
    inner: float,
    outer: float | None,
    early: Value | None,
    late: Value | None,
    shown: Value | None,
    hidden: Value | None,
    fill: float | None,
    guard: Value | None,
    cleared: Value | None,
    uncleared: Value | None,
) -> Value | None:
    """`softmax(query @ keys) @ value`, with scales, a cap and masks before the softmax."""
    outer = outer or 1
    if min(query.rank, keys.rank, value.rank) < 2 or factors.shape != dots.shape or outer < 0:
        return None
    if not query.dtype.is_float or query.dtype is not value.dtype or (narrow and narrow.bits != 16):
        return None
    if fill is not None and not _hides(fill, query.dtype):
        return None
    if clears := bool(cleared or uncleared):  # DeBERTa gives hidden keys a weight of 0 itself.
        if (cleared, uncleared) != (hidden, shown) or late or weights.shape != masked.shape:  # type: ignore[union-attr]
            return None
        fill = -math.inf
    keys = keys if perm is None else ops.transpose(keys, perm=perm)
    key, shape = ops.move_axis(keys, -1, -2), dots.shape
    if biased and by_head and masked:
        operands, shape = (query, key, value), by_head.shape
        if (biased.shape, masked.shape) != (dots.shape, shape):
            return None
        if any(x.shape[-2:] != dots.shape[-2:] for x in (by_head, weights)):
            return None
        if any(x.shape[:-2] != dots.shape[:-2] for x in operands):
            return None
        query, key, value = (ops.reshape(x, shape=[*shape[:-2], *x.shape[-2:]]) for x in operands)
        early = early and _regrouped(early, dots.shape, shape)

    if fill is not None:
        # The fill replaces an earlier mask, which may be NaN there, or hide the key twice over.
        kept = early or ops.constant(0, query.dtype)
        early = ops.select(shown, kept, fill) if shown else ops.select(hidden, fill, kept)  # type: ignore[arg-type]
    present = [mask for mask in (early, late) if mask is not None]
    rest, causality = present, dict[str, Any]()
    for mask in present:
        if found := _causality(mask, shape, outer, alone=len(present) == 1):
            rest, causality = [other for other in present if other is not mask], found
    result = ops.attention(
        query,
        key,
        value,
        _joined(rest, outer) if rest else None,
        scale=left * right * (early_right or 1) * (slope or 1) * inner * outer,
        softcap=0.0 if slope is None else abs(inner * outer),
        zero_masked_rows=(clears or guard is not None) and bool(rest),
        **causality,
    )
    return ops.reshape(result, shape=[*dots.shape[:-1], value.shape[-1]]) if by_head else result


def _regrouped(mask: Value, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    """A mask of scores whose leading axes are reshaped."""
    matrix = (1, 1, *mask.shape)[-2:]
    if all(dim == 1 for dim in mask.shape[:-2]):
        return ops.reshape(mask, shape=matrix)
    whole = ops.broadcast(mask, shape=[*before[:-2], *matrix])
    return ops.reshape(whole, shape=[*after[:-2], *matrix])


def _hides(fill: float, dtype: DType) -> bool:
    return fill * float(float_info(dtype).eps) < -4 * _LARGEST_SCORE


def _causality(mask: Value, shape: Sequence[Dim], factor: float, *, alone: bool) -> dict[str, Any]:
    """The parameters of attention that do what `mask` does, if there are such."""
    bands = bands_of(mask, shape)
    if bands is None or not bands.edges or bands.numbers[-2] != 0:
        return {}
    (rows, columns), edge = shape[-2:], bands.edges[-1]
    lower_right, window = edge != 1, edge - bands.edges[0]
    if (lower_right and edge != columns - rows + 1) or not isinstance(window, int):
        return {}
    if (lower_right or window) and not dims.at_most(rows, columns):  # A query might see no key.
        return {}
    for fill in map(float, np.delete(bands.numbers, -2)):
        # Beside a mask that hides a whole row, a finite fill would let a query see later keys.
        if fill != -math.inf and not (alone and _hides(fill * factor, mask.dtype)):
            return {}
    return {"causal": True, "lower_right": lower_right, "window": window}


def _joined(masks: list[Value], factor: float) -> Value:
    """The sum of `masks` times `factor`, or the bool mask that says the same."""
    total = sum(masks[1:], masks[0])
    node = total.producer
    if node is not None and node.op is ops.select and node.inputs[0] is not None:
        fills = [scalar_of(operand) for operand in node.inputs[1:]]
        if fills == [0, -math.inf]:
            return node.inputs[0]
        if fills == [-math.inf, 0]:
            return ~node.inputs[0]
    return total if factor == 1 else total * factor


@rewrite(any_call(ops.attention, *map(var, ("query", "key", "value", "mask"))).named("result"))
def plain_mask(
    query: Value, key: Value, value: Value, mask: Value | None, result: Value
) -> Value | None:
    """Attention broadcasts its mask, needs none that hides nothing, and can be causal by itself."""
    if mask is None or result.producer is None:
        return None
    params, node, narrow = result.producer.params, mask.producer, mask
    if node is not None and node.op is ops.broadcast and node.inputs[0] is not None:
        narrow = node.inputs[0]
    is_bool = mask.dtype is DType.BOOL
    found: dict[str, Any] | None = None
    if not narrow.is_weight and narrow.known is not None and (narrow.known == is_bool).all():
        found = {}
    elif not params["causal"]:
        added = ops.select(mask, ops.constant(0, query.dtype), -math.inf) if is_bool else mask
        shape = (*result.shape[:-1], key.shape[-2])
        found = _causality(added, shape, 1, alone=True) or None
    if found is not None:
        return ops.attention(query, key, value, **{**params, **found, "zero_masked_rows": False})
    return None if narrow is mask else ops.attention(query, key, value, narrow, **params)


def _repeated(name: str) -> Expression:
    copies = call(ops.broadcast, var(f"{name}s"), shape=var(f"{name}_copies"))
    return call(ops.reshape, copies, shape=var(f"{name}_shape"))


_UNGROUPED = call(
    ops.attention,
    var("query"),
    _repeated("key"),
    _repeated("value"),
    var("mask"),
    **{name: var() for name in ops.attention.signature.parameters if name != "grouped"},
)


# The nodes that `attention` has just replaced still count as readers of the copies.
@rewrite(_UNGROUPED.named("result"), shared=True)
def grouped_heads(
    *,
    query: Value,
    keys: Value,
    key_copies: Sequence[Dim],
    key_shape: Sequence[Dim],
    values: Value,
    value_copies: Sequence[Dim],
    value_shape: Sequence[Dim],
    mask: Value | None,
    result: Value,
) -> Value | None:
    """Attention to keys and values of which each head has been copied for a group of queries."""
    for own, copies, shape in (keys, key_copies, key_shape), (values, value_copies, value_shape):
        if query.rank < 3 or len(copies) < 4:
            return None
        *batch, heads, _, rows, size = copies
        expected = (*batch, heads, 1, rows, size), (*batch, query.shape[-3], rows, size)
        if (own.shape, shape) != expected:
            return None
    if keys.shape[-4] != values.shape[-4] or result.producer is None:
        return None
    key, value = (ops.squeeze(own, -3) for own in (keys, values))
    return ops.attention(query, key, value, mask, **{**result.producer.params, "grouped": True})


PATTERNS = (attention, plain_mask, grouped_heads)
