"""What convolutions and products of quantized values have in common."""

from collections.abc import Sequence
from typing import Any

from irimport import DType, NodeContext, Value, ops
from irimport_mappings.tflite import quantized_values
from irimport_mappings.tflite.weights import widened


def coded_operands(
    node: NodeContext, index: int, x: Value, weight: Value, axis: int
) -> Sequence[Any]:
    """The data, which is input `index`, the weight and the result, as a quantized op takes them.

    In the file the weight is input 1, and has its output channels along `axis`.
    """
    scales, zeros = quantized_values.channel_scales(node, 1, axis)
    weight = widened(weight, DType.INT8) if weight.dtype.bits < 8 else weight
    scaled_weight = weight, ops.constant(scales), ops.constant(zeros, weight.dtype)
    return [
        *quantized_values.coded(node, index, x),
        *scaled_weight,
        *quantized_values.coded_result(node),
    ]


def has_wide_sums(x: Value, bias: Value | None, bias_type: DType | None) -> bool:
    """Whether the kernel sums in 64 bits, after which it rounds in another way."""
    has_narrow_bias = bias_type is DType.INT32 or (bias is not None and bias.dtype is DType.INT32)
    return x.dtype is DType.INT16 and not has_narrow_bias


def as_vector(bias: Value | None) -> Value | None:
    """A bias is read in order, whatever its shape. An empty one is absent."""
    return None if bias is None or bias.size == 0 else ops.reshape(bias, shape=[bias.size])
