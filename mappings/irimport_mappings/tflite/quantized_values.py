"""The scales and zero points that a node's tensors have in the file, as operands of core ops."""

import math
from typing import Any, TypedDict

import numpy as np

from irimport import (
    Array,
    DType,
    InvalidModelError,
    IRValue,
    NodeContext,
    Quantization,
    TensorType,
    Value,
    ops,
)


class Bounds(TypedDict, total=False):
    """The least and the greatest code of a result."""

    low: int
    high: int


def dtype_of(value: IRValue | None) -> DType:
    """The element type that the file declares."""
    if value is None or not isinstance(value.type, TensorType):
        raise InvalidModelError("a tensor is missing, or has no element type")
    return value.type.dtype


def result_dtype(node: NodeContext, index: int = 0) -> DType:
    """The element type that the file declares for an output."""
    return dtype_of(node.source.outputs[index] if node.wants(index) else None)


def _holds_codes(value: IRValue | None) -> bool:
    """Kernels compute on wider integers as they are, whatever scale they have."""
    return bool(value and value.quantization) and dtype_of(value).bits <= 16


def takes_codes(node: NodeContext, index: int = 0) -> bool:
    """Whether an input is quantized."""
    return _holds_codes(node.source.inputs[index])


def _quantization(value: IRValue | None, *, per_channel: bool = False) -> Quantization:
    quantization = value.quantization if value else None
    if quantization is None:
        raise InvalidModelError("a tensor lacks the scale that the node's other tensors have")
    if len(quantization.scales) > 1 and not per_channel:
        raise InvalidModelError("only a weight can have a scale for each channel")
    return quantization


def input_scale(node: NodeContext, index: int = 0) -> tuple[np.float32, int]:
    """The one scale and zero point of an input."""
    quantization = _quantization(node.source.inputs[index])
    return np.float32(quantization.scales[0]), quantization.zero_points[0]


def output_scale(node: NodeContext) -> tuple[np.float32, int]:
    """The one scale and zero point of the first output."""
    quantization = _quantization(node.source.outputs[0] if node.wants(0) else None)
    return np.float32(quantization.scales[0]), quantization.zero_points[0]


def coded(node: NodeContext, index: int, x: Value) -> tuple[Value, Value, Value]:
    """An input with its scale and its zero point."""
    scale, zero = input_scale(node, index)
    return x, ops.constant(scale), ops.constant(zero, x.dtype)


def channel_scales(node: NodeContext, index: int, axis: int) -> tuple[Array, Array]:
    """The scales and zero points of a weight: scalars, or vectors along its `axis`."""
    quantization = _quantization(node.source.inputs[index], per_channel=True)
    if quantization.axis not in (None, axis):
        raise InvalidModelError(
            f"the weight's scales lie along axis {quantization.axis}, not {axis}"
        )
    return _numbers(quantization)


def _numbers(quantization: Quantization) -> tuple[Array, Array]:
    scales, zeros = quantization.scales, quantization.zero_points
    return (
        np.array(scales if len(scales) > 1 else scales[0], np.float32),
        np.array(zeros if len(set(zeros)) > 1 else zeros[0]),
    )


def coded_result(node: NodeContext) -> tuple[Value, Value]:
    """The scale and the zero point of the first output."""
    scale, zero = output_scale(node)
    return ops.constant(scale), ops.constant(zero, result_dtype(node))


def ratio(node: NodeContext) -> float:
    """The scale of the first input over that of the first output."""
    return float(input_scale(node)[0]) / float(output_scale(node)[0])


def _broadcasting(value: IRValue | None, x: Value, dtype: DType) -> tuple[Value, Value]:
    quantization = _quantization(value, per_channel=True)
    trailing = () if quantization.axis is None else (1,) * (x.rank - 1 - quantization.axis)
    scale, zero = (a.reshape(-1, *trailing) if a.ndim else a for a in _numbers(quantization))
    return ops.constant(scale), ops.constant(zero, dtype)


def dequantized(node: NodeContext, index: int, x: Value) -> Value:
    """The float32 numbers that an input's integers stand for."""
    return ops.dequantize(x, *_broadcasting(node.source.inputs[index], x, x.dtype))


def real(node: NodeContext, index: int, x: Value) -> Value:
    """An input as it is, or dequantized if it holds quantized values."""
    return dequantized(node, index, x) if takes_codes(node, index) else x


def quantized(node: NodeContext, y: Value, *, ties_away: bool = False) -> Value:
    """The quantized values of the first output that are nearest to the floats `y`."""
    dtype = result_dtype(node)
    scale, zero = _broadcasting(node.source.outputs[0], y, dtype)
    return ops.quantize(
        ops.cast(y, dtype=DType.FLOAT32), scale, zero, dtype=dtype, ties_away=ties_away
    )


def as_result(node: NodeContext, y: Value) -> Value:
    """`y` as it is, or quantized if it holds floats and the output holds quantized values."""
    return quantized(node, y) if y.dtype.is_float and result_dtype(node).is_integer else y


def bounds(node: NodeContext, least: float, most: float) -> Bounds:
    """The integers of the result that stand for a range of numbers, where that is narrower."""
    (scale, zero), (first, last) = output_scale(node), result_dtype(node).finite_range
    found = Bounds()
    if math.isfinite(least) and (low := zero + nearest(np.float32(least) / scale)) > first:
        found["low"] = int(low)
    if math.isfinite(most) and (high := zero + nearest(np.float32(most) / scale)) < last:
        found["high"] = int(high)
    return found


def nearest(x: Any) -> Any:
    """Numbers rounded as C's `round` does: ties away from zero."""
    return np.trunc(np.asarray(x, np.float64) + np.copysign(0.5, x))


def rounded(x: Value) -> Value:
    """`nearest`, for floats that are small enough to be quantized values."""
    return ops.sign(x) * ops.floor(ops.absolute(x) + 0.5)


def rescaled(
    x: Value, multiplier: Any, zero: int = 0, dtype: DType = DType.INT32, **ends: Any
) -> Value:
    """Integers times a number in the kernels' fixed point, plus `zero`, clipped to `dtype`."""
    scales = ops.constant(multiplier, DType.FLOAT64), ops.constant(1, DType.FLOAT64)
    ends = {"rounding": "fixed32", **ends}
    return ops.requantize(x, scales[0], None, scales[1], ops.constant(zero, dtype), **ends)


def centred(node: NodeContext, index: int, x: Value) -> Value:
    """The quantized values of an input less its zero point, as int32."""
    return ops.cast(x, dtype=DType.INT32) - input_scale(node, index)[1]


def rescaled_result(node: NodeContext, x: Value, multiplier: Any, **ends: Any) -> Value:
    """`rescaled`, to the scale, the zero point and the type of the first output."""
    y_scale, y_zero = coded_result(node)
    x_scale = ops.constant(float(multiplier) * float(output_scale(node)[0]), DType.FLOAT64)
    ends = {"rounding": "fixed32", **ends}
    return ops.requantize(x, x_scale, None, y_scale, y_zero, **ends)
