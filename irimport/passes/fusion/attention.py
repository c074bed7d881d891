"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import DType
from irimport.ir.dtypes import float_info
from irimport.passes.fusion.triangles import triangle_of
from irimport.passes.rewrite.matching import Expression, call, number, scalar_of, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.products import product

_LARGEST_SCORE = 1e12
"""A finite fill acts as an added mask if adding a score this large does not change it."""


def _maybe_plus(scores: Expression, mask: str) -> Expression:
    return scores | call(ops.add, scores, var(mask))


def _maybe_filled(scores: Expression) -> Expression:
    fill = number("fill")
    return (
        scores
        | call(ops.select, var("shown"), scores, fill)
        | call(ops.select, var("hidden"), fill, scores)
    )


_KEYS = call(ops.transpose, product(var("keys"), times="early_right"), perm=var("perm")) | var(
    "keys"
)
_DOTS = call(ops.matmul, product(var("query"), times="left"), product(_KEYS, times="right"))
_MASKED = _maybe_plus(
    _maybe_filled(_maybe_plus(product(_DOTS.named("dots"), times="inner"), "early")), "late"
)
_SCORES = product(_MASKED, times="outer")
_IN_FLOAT32 = call(ops.softmax, call(ops.cast, _SCORES, dtype=DType.FLOAT32), axis=-1)
_WEIGHTS = (
    call(ops.softmax, _SCORES, axis=-1) | call(ops.cast, _IN_FLOAT32, dtype=var("narrow"))
).named("weights")
_GUARDED = call(ops.select, call(ops.is_nan, _WEIGHTS).named("guard"), 0.0, _WEIGHTS)


@rewrite(call(ops.matmul, _WEIGHTS | _GUARDED, var("value")))
def attention(
    *,
    query: Value,
    keys: Value,
    value: Value,
    dots: Value,
    weights: Value,
    left: float,
    right: float,
    early_right: float | None,
    perm: Sequence[int] | None,
    narrow: DType | None,
    inner: float,
    outer: float,
    early: Value | None,
    late: Value | None,
    shown: Value | None,
    hidden: Value | None,
    fill: float | None,
    guard: Value | None,
) -> Value | None:
    """`softmax(query @ keys) @ value`, with scales and masks before the softmax."""
    if min(query.rank, keys.rank, value.rank) < 2 or weights.shape != dots.shape or outer < 0:
        return None
    if not query.dtype.is_float or query.dtype is not value.dtype or (narrow and narrow.bits != 16):
        return None
    keys = keys if perm is None else ops.transpose(keys, perm=perm)
    masks = [early, late]
    if fill is not None:
        if not _hides(fill, query.dtype):
            return None
        # The fill replaces an earlier mask, which may be NaN there, or hide the key twice over.
        kept = early or ops.constant(0, query.dtype)
        filled = ops.select(shown, kept, fill) if shown else ops.select(hidden, fill, kept)  # type: ignore[arg-type]
        masks = [filled, late]
    present = [mask for mask in masks if mask is not None]
    rest = [m for m in present if not _is_causal(m, dots, outer, alone=len(present) == 1)]
    return ops.attention(
        query,
        ops.move_axis(keys, -1, -2),
        value,
        _joined(rest, outer) if rest else None,
        scale=left * right * (early_right or 1) * inner * outer,
        causal=len(rest) < len(present),
        zero_masked_rows=guard is not None and bool(rest),
    )


def _hides(fill: float, dtype: DType) -> bool:
    return fill * float(float_info(dtype).eps) < -4 * _LARGEST_SCORE


def _is_causal(mask: Value, dots: Value, factor: float, *, alone: bool) -> bool:
    """Beside a mask that hides a whole row, a finite fill would let a query see later keys."""
    triangle = triangle_of(mask, dots.shape)
    if triangle is None or triangle[0] != 0:
        return False
    return triangle[1] == -math.inf or (alone and _hides(triangle[1] * factor, mask.dtype))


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


PATTERNS = (attention,)
