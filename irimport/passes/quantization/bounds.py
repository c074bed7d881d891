"""Folding a `clip` of quantized values into the bounds of the op that makes them."""

from __future__ import annotations

from typing import TypeAlias

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import DType
from irimport.ops.quantized.requantization import bounds
from irimport.passes.rewrite.expressions import call, scalar_of, var
from irimport.passes.rewrite.pattern import Pattern, rewrite

Range: TypeAlias = tuple[int | None, int | None]
"""The least and the greatest code; None is the end of the type."""


def narrowed(dtype: DType, first: Range, second: Range) -> Range:
    """The bounds that do what the `first` do, and then the `second`."""
    low, high = bounds(dtype, *second)
    ends = [min(max(code, low), high) for code in bounds(dtype, *first)]
    least, most = dtype.finite_range
    return None if min(ends) == least else min(ends), None if ends[1] == most else ends[1]


def _with_bounds(codes: Value, low: Value | None, high: Value | None) -> Value | None:
    node, second = codes.producer, [scalar_of(end) for end in (low, high)]
    if node is None or second.count(None) != (low, high).count(None):
        return None
    first = node.params["low"], node.params["high"]
    least, most = narrowed(codes.dtype, first, second)  # type: ignore[arg-type]
    result: Value = node.op(*node.inputs, **{**node.params, "low": least, "high": most})
    return result


def _clipping(op: AnyOp) -> Pattern:
    codes = call(op, *[var()] * len(op.inputs), **dict.fromkeys(op.attributes, var()))
    return rewrite(call(ops.clip, codes.named("codes"), var("low"), var("high")))(_with_bounds)


PATTERNS = tuple(
    _clipping(op) for op in ops.core_ops().values() if {"rounding", "low"} <= op.attributes.keys()
)
