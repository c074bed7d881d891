"""Dynamic-range layers: float activations are quantized as they come, to meet integer weights.

Quantized values are multiplied as floats, which hold their sums exactly up to 2**24.
"""

from irimport import DType, NodeContext, Value, ops
from irimport_mappings.tflite.quantized_values import channel_scales, rounded


def is_hybrid(x: Value, weight: Value) -> bool:
    """Whether a layer has float activations and integer weights."""
    return x.dtype.is_float and weight.dtype.is_integer


def steps_and_scales(x: Value, first_axis: int, *, asymmetric: bool) -> tuple[Value, Value]:
    """`x` in whole steps of 8 bits, with a step's size for each slice from `first_axis` on."""
    axes = range(ops.normalize_axis(first_axis, x.rank), x.rank)
    if not asymmetric:
        reach = ops.reduce_max(ops.absolute(x), axes=axes, keep=True)
        reach = ops.select(reach > 0, reach, 127)
        return rounded(x * (127 / reach)), reach / 127
    low = ops.cast(ops.minimum(ops.reduce_min(x, axes=axes, keep=True), 0), dtype=DType.FLOAT64)
    high = ops.cast(ops.maximum(ops.reduce_max(x, axes=axes, keep=True), 0), dtype=DType.FLOAT64)
    exact = ops.select(high > low, (high - low) / 255, 1)
    zero, scale = (ops.cast(v, dtype=x.dtype) for v in (rounded(-128 - low / exact), exact))
    return ops.clip(rounded(x * (1 / scale)) + zero, -128, 127) - zero, scale


def weight_steps(weight: Value) -> Value:
    """A weight's integers as floats. Early converters declared its int8 as uint8."""
    signed = ops.bitcast(weight, dtype=DType.INT8) if weight.dtype is DType.UINT8 else weight
    return ops.cast(signed, dtype=DType.FLOAT32)


def weight_scales(node: NodeContext, index: int, axis: int = 0) -> Value:
    """The scale of a weight, or one for each position along `axis`."""
    return ops.constant(channel_scales(node, index, axis)[0])


def product(
    node: NodeContext, index: int, x: Value, weight: Value, bias: Value | None, *, asymmetric: bool
) -> Value:
    """`x @ weight.T + bias`, where the weight is the node's input `index`, and may be integers."""
    if not is_hybrid(x, weight):
        return ops.linear(x, ops.cast(weight, dtype=x.dtype), bias, transposed=True)
    steps, scales = steps_and_scales(x, -1, asymmetric=asymmetric)
    y = ops.linear(steps, weight_steps(weight), transposed=True) * (
        scales * weight_scales(node, index)
    )
    return y if bias is None else y + bias
