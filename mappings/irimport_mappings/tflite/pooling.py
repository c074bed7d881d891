"""Operators that reduce each window of a tensor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from irimport import NodeContext, RuleSet, UnsupportedError, Value, ops
from irimport_mappings.tflite import quantized_values
from irimport_mappings.tflite.fused import Activation, clamped, code_range
from irimport_mappings.tflite.windows import Padding, channels_first, channels_last, sliding

rules = RuleSet("tflite")


def _pool(op_type: str, pooled: Callable[..., Value]) -> None:
    @rules.lower(op_type)
    def pool(
        x: Value,
        *,
        node: NodeContext,
        padding: Padding,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: Activation,
    ) -> Value:
        window = filter_height, filter_width
        how = sliding(x.shape[1:-1], window, padding, (stride_h, stride_w), (1, 1))
        y = pooled(node, channels_first(x), window=window, **how)
        if not quantized_values.takes_codes(node):
            return channels_last(clamped(y, fused_activation_function))
        ends = code_range(node, fused_activation_function)
        return channels_last(ops.clip(y, ends.get("low"), ends.get("high")) if ends else y)


def _average(node: NodeContext, x: Value, **how: Any) -> Value:
    """The kernels take the mean of the integers as it is, whatever scale the result declares."""
    if x.dtype.is_float:
        return ops.average_pool(x, **how)
    _, scale, zero = quantized_values.coded(node, 0, x)
    return ops.quantized_average_pool(x, scale, zero, scale, zero, rounding="fixed32", **how)


_pool("AVERAGE_POOL_2D", _average)
_pool("MAX_POOL_2D", lambda _, x, **how: ops.max_pool(x, **how))
_pool("L2_POOL_2D", lambda _, x, **how: ops.sqrt(ops.average_pool(x * x, **how)))

_COMBINED_BY: dict[str, Callable[[Value, Value], Value]] = {
    "ADD": ops.add,
    "MUL": ops.mul,
    "MINIMUM": ops.minimum,
    "MAXIMUM": ops.maximum,
    "ALL": ops.bit_and,
    "ANY": ops.bit_or,
}


@rules.lower("REDUCE_WINDOW")
def reduce_window(
    x: Value,
    initial: Value,
    window: Value,
    strides: Value,
    dilations: Value,
    *,
    reduce_function: Literal["ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"],
) -> Value:
    """Each function is associative, so the axes are reduced one after the other."""
    combine = _COMBINED_BY[reduce_function]
    rows = zip(_constant(window), ops.as_dims(strides), ops.as_dims(dilations), strict=True)
    for axis, (taps, stride, gap) in enumerate(rows):
        count = (x.shape[axis] - (taps - 1) * gap - 1) // stride + 1
        pieces = [ops.narrow(x, axis, tap * gap, count, stride) for tap in range(taps)]
        x = functools.reduce(combine, pieces)
    return combine(x, ops.reshape(initial, shape=()))


_MAX_TAPS = 4096


def _constant(window: Value) -> Sequence[int]:
    sizes = ops.as_ints(window)
    if sizes is None or not all(0 < size <= _MAX_TAPS for size in sizes):
        raise UnsupportedError(f"the window must be a constant, of sizes from 1 to {_MAX_TAPS}")
    return sizes
