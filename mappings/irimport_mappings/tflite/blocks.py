"""Weights [rows, depth] with a scale for each block of a row.

LiteRT also rounds the data of such a layer to 8 bits, each kernel in its own way. Here it stays.
"""

from irimport import DType, UnsupportedError, Value, ops
from irimport_mappings.tflite.weights import in_unsigned_blocks, widened


def by_row(scales: Value, weight: Value) -> Value:
    """The scales as a matrix [rows, blocks]."""
    return ops.reshape(scales, shape=[weight.shape[0], scales.size // weight.shape[0]])


def dequantized(rows: Value, scales: Value) -> Value:
    """Float32 rows [..., depth], of integers and their scales [..., blocks]."""
    apart = ops.reshape(rows, shape=[*scales.shape, rows.shape[-1] // scales.shape[-1]])
    reals = ops.dequantize(apart, ops.unsqueeze(ops.cast(scales, dtype=DType.FLOAT32), -1))
    return ops.reshape(reals, shape=rows.shape)


def product(x: Value, weight: Value, scales: Value, bias: Value | None) -> Value:
    """`x @ weight.T + bias`."""
    (rows, depth), bits = weight.shape, weight.dtype.bits
    if bias is not None and not bias.dtype.is_float:
        raise UnsupportedError("a layer with a weight in blocks must have a float bias, or none")
    bias, count = bias and widened(bias, x.dtype), scales.size // rows
    is_packed = weight.initializer and bits <= 8 and depth // count * bits % 8 == 0
    if not (is_packed and isinstance(depth, int)) or weight.dtype.is_unsigned:
        reals = ops.cast(dequantized(weight, by_row(scales, weight)), dtype=x.dtype)
        return ops.linear(x, reals, bias, transposed=True)
    packed, scales = in_unsigned_blocks(weight, count), widened(scales, x.dtype)
    return ops.block_quantized_linear(x, packed, scales, None, bias, bits=bits, depth=depth)
