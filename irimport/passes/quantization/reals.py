"""The float32 numbers that quantized values, and integer arithmetic on them, stand for."""

from __future__ import annotations

import math
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import DType
from irimport.ops.quantized.requantization import CODES, centred, is_zero
from irimport.passes.rewrite.expressions import scalar_of

_MAX_DEPTH = 8
"""How many integer ops may lie between a quantized tensor and the `requantize` that ends them."""


def as_scale(scale: Value) -> Value:
    """`scale` as float32."""
    return ops.cast(scale, dtype=DType.FLOAT32)


def quantized(
    y: Value, scale: Value, zero: Value, low: int | None = None, high: int | None = None
) -> Value:
    """`y` quantized, from `low` to `high`. Where it can be, it is the floats that are clipped."""
    scale, step, origin = as_scale(scale), scalar_of(scale), scalar_of(zero)
    if step is None or origin is None or step <= 0:
        return ops.clip(ops.quantize(y, scale, zero, dtype=zero.dtype), low, high)
    least, most = (None if end is None else (end - origin) * step for end in (low, high))
    y = ops.relu(y) if (least, most) == (0, None) else ops.clip(y, least, most)
    return ops.quantize(y, scale, zero, dtype=zero.dtype)


def dequantized(x: Value, scale: Value, zero: Value | None) -> Value:
    """`(x - zero) * scale`, for integers of any width."""
    if x.dtype in CODES:
        return ops.dequantize(x, as_scale(scale), zero)
    if is_zero(zero) and not scale.rank and (step := scalar_of(scale)) is not None:
        return scaled(x, step)
    return ops.cast(centred(x, zero, DType.INT64), dtype=DType.FLOAT32) * as_scale(scale)


def scaled(x: Any, scale: float, depth: int = _MAX_DEPTH) -> Value:
    """The integers `x` times `scale`. The arithmetic that gave them is done in floats instead."""
    if found := _centred_from(x):
        return ops.dequantize(found[0], ops.constant(scale, DType.FLOAT32), found[1])
    node = x.producer
    if node is not None and depth and scale > 0:
        op, (first, *others) = node.op, node.inputs or [None]
        if op in (ops.absolute, ops.reduce_sum, ops.transpose):
            y: Value = op(scaled(first, scale, depth - 1), **node.params)
            return y
        if op is ops.sub:
            return scaled(first, scale, depth - 1) - scaled(others[0], scale, depth - 1)
        if op is ops.mul and others[0] is first:
            root = scaled(first, math.sqrt(scale), depth - 1)
            return root * root
        if op is ops.mul and not others[0].rank and (factor := scalar_of(others[0])):
            return scaled(first, scale * factor, depth - 1)
        if op is ops.requantize and (factor := _multiplier(node)):
            return scaled(first, scale * factor, depth - 1)
    return ops.cast(x, dtype=DType.FLOAT32) * scale


def _centred_from(x: Value) -> tuple[Value, Value] | None:
    """The quantized tensor and the zero point, if `x` is their difference in a wide type."""
    node: Any = x.producer
    zero = 0
    if node is not None and node.op is ops.sub and not node.inputs[1].rank:
        node, zero = node.inputs[0].producer, scalar_of(node.inputs[1])  # type: ignore[assignment]
    if node is None or node.op is not ops.cast or zero is None or x.dtype.bits < 32:
        return None
    (narrow,) = node.inputs
    if narrow.dtype not in CODES:
        return None
    least, most = narrow.dtype.finite_range
    return (narrow, ops.constant(zero, narrow.dtype)) if least <= zero <= most else None


def _multiplier(node: Any) -> float | None:
    """The factor of a `requantize` that neither shifts nor clips."""
    _, x_scale, x_zero, y_scale, y_zero = node.inputs
    is_clipped = (node.params["low"], node.params["high"]) != (None, None)
    if is_clipped or y_zero.dtype is not DType.INT32 or not (is_zero(x_zero) and is_zero(y_zero)):
        return None
    above, below = scalar_of(x_scale), scalar_of(y_scale)
    return above / below if above and below else None
