"""Operators that change how numbers are stored."""

import numpy as np

from irimport import DType, InvalidModelError, NodeContext, RuleSet, Value, ops
from irimport_mappings.tflite import quantized_values
from irimport_mappings.tflite.weights import widened

rules = RuleSet("tflite")

# A sparse weight is dense whenever it is read.
rules.map("DENSIFY", to=ops.identity)


@rules.lower("QUANTIZE")
def quantize(x: Value, *, node: NodeContext) -> Value:
    dtype = quantized_values.result_dtype(node)
    if dtype.is_float:
        return ops.cast(x, dtype=dtype)
    if x.dtype.is_float:
        return quantized_values.quantized(node, x, ties_away=True)
    return ops.requantize(
        *quantized_values.coded(node, 0, x),
        *quantized_values.coded_result(node),
        rounding="fixed32",
    )


@rules.lower("DEQUANTIZE")
def dequantize(x: Value, *, node: NodeContext) -> Value:
    reals = x if x.dtype.is_float else quantized_values.dequantized(node, 0, x)
    return widened(reals, quantized_values.result_dtype(node))


@rules.lower("FAKE_QUANT")
def fake_quant(x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Value:
    """The range moves a little, so that 0 is one of its steps."""
    if not 1 <= num_bits <= 16 or not min < max:
        raise InvalidModelError(f"{num_bits} bits from {min} to {max} are not a quantization")
    first, last = np.float32(narrow_range), np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / (last - first)
    zero = np.float32(
        quantized_values.nearest(np.clip(first - np.float32(min) / scale, first, last))
    )
    low, high = float((first - zero) * scale), float((last - zero) * scale)
    steps = (ops.clip(ops.cast(x, dtype=DType.FLOAT32), low, high) - low) * float(1 / scale)
    return ops.floor(steps + 0.5) * float(scale) + low
