"""Operators that give elements another type."""

import functools
import operator

from irimport import DType, NodeContext, OperandError, RuleSet, Value, ops
from irimport_mappings.common.complex_numbers import complex_of, parts_of
from irimport_mappings.tflite.quantized_values import result_dtype

rules = RuleSet("tflite")


# The kernel goes by the types of the tensors, and many files leave these options out.
@rules.lower("CAST", ignore=["in_data_type", "out_data_type"])
def cast(x: Value, *, node: NodeContext) -> Value:
    dtype = result_dtype(node)
    if dtype is x.dtype:
        return x
    if dtype is DType.COMPLEX64:
        return complex_of(ops.cast(x, dtype=DType.FLOAT32), ops.full(x.shape, 0, DType.FLOAT32))
    return ops.cast(parts_of(x)[0] if x.dtype is DType.COMPLEX64 else x, dtype=dtype)


@rules.lower("BITCAST")
def bitcast(x: Value, *, node: NodeContext) -> Value:
    """Between types of two widths, the narrower has a last axis for the pieces of the wider."""
    dtype = result_dtype(node)
    narrow, wide = sorted([x.dtype.bits, dtype.bits])
    if narrow == wide:
        return ops.bitcast(x, dtype=dtype)
    if narrow < 8 or wide > 64:
        raise OperandError(f"{x.dtype} cannot be read as {dtype}")
    bits = ops.cast(ops.bitcast(x, dtype=DType(f"int{x.dtype.bits}")), dtype=DType.INT64)
    shifts = ops.constant(list(range(0, wide, narrow)))
    if x.dtype.bits == wide:
        bits = ops.shift_right(ops.unsqueeze(bits, -1), shifts)
    else:
        ops.require_equal(x.shape[-1], wide // narrow, "the last axis must hold one wider element")
        placed = ops.shift_left(bits & (2**narrow - 1), shifts)
        pieces = ops.pieces(placed, -1, [1] * (wide // narrow))
        bits = ops.squeeze(functools.reduce(operator.or_, pieces), -1)
    return ops.bitcast(ops.cast(bits, dtype=DType(f"int{dtype.bits}")), dtype=dtype)
