"""Matrix products of quantized tensors."""

from collections.abc import Sequence

from irimport import DType, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization.linear import (
    MaybeValue,
    check_bytes,
    per_tensor,
    quantized,
)

rules = new_family()


@rules.lower("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    check_bytes(a, b)
    return ops.integer_matmul(a, b, _per_row(a_zero_point), per_tensor(b_zero_point))


@rules.lower("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero_point: Value,
    b: Value,
    b_scale: Value,
    b_zero_point: Value,
    y_scale: Value,
    y_zero_point: Value,
) -> Value:
    a_scale, a_zero, y_scale, y_zero = map(_per_row, (a_scale, a_zero_point, y_scale, y_zero_point))
    b_scale, b_zero = per_tensor(b_scale), per_tensor(b_zero_point)
    if not (a.dtype.is_integer and b.dtype.is_integer):
        product = (_real(a) - _real(a_zero)) @ (_real(b) - _real(b_zero))
    elif y_zero.dtype.is_integer and is_layer(
        b, [a_scale, a_zero, y_scale, y_zero], [b_scale, b_zero]
    ):
        return ops.quantized_matmul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
    else:
        product = _real(matmul_integer(a, b, a_zero, b_zero))
    steps = product * (_real(a_scale) * _real(b_scale) / _real(y_scale))
    return quantized(steps, ops.constant(1, DType.FLOAT32), y_zero, y_zero.dtype)


def is_layer(
    weight: Value, for_all: Sequence[Value | None], for_columns: Sequence[Value | None]
) -> bool:
    """Whether the former are scalars and the latter at most vectors, as the layer ops need."""
    ranks = [x.rank for x in for_columns if x is not None]
    fits = max(ranks, default=0) <= min(weight.rank - 1, 1)
    return fits and all(x is None or x.rank == 0 for x in for_all)


def _per_row(parameter: MaybeValue) -> MaybeValue:
    if parameter is not None and parameter.rank == 1 and parameter.size != 1:
        return ops.unsqueeze(parameter, 1)
    return per_tensor(parameter)


def _real(x: Value) -> Value:
    return ops.cast(x, dtype=DType.FLOAT32)
