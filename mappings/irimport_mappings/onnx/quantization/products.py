"""Matrix products of quantized tensors."""

import functools
from typing import TypeVar

from irimport import DType, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization.linear import quantized

rules = new_family()

MaybeValue = TypeVar("MaybeValue", Value, Value | None)

_EXACT_IN_FLOAT32 = 2**24
_MAX_RUNS = 64


@rules.lower("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero_point: Value | None = None, b_zero_point: Value | None = None
) -> Value:
    """The exact product, by way of floats, since few frameworks multiply integer matrices fast.

    The inner axis is cut into runs so short that no partial sum can leave the whole numbers that
    float32 holds, in whatever order it is formed. A length that is open or huge takes float64.
    """
    if not all(x.dtype.is_integer and x.dtype.bits <= 8 for x in (a, b)):
        raise OperandError(f"needs 8-bit integers, not {a.dtype} and {b.dtype}")
    if not (a.rank and b.rank):
        raise OperandError("does not apply to scalars")
    inner = max(b.rank - 2, 0)
    length = b.shape[inner] if isinstance(b.shape[inner], int) else a.shape[-1]
    run = _EXACT_IN_FLOAT32 // (_reach(a, a_zero_point) * _reach(b, b_zero_point))
    a_zero_point, b_zero_point = _per_row(a_zero_point), _per_column(b_zero_point)
    if not isinstance(length, int) or length > run * _MAX_RUNS:
        a, b = _centred(a, a_zero_point, DType.FLOAT64), _centred(b, b_zero_point, DType.FLOAT64)
        return ops.cast(ops.cast(a @ b, dtype=DType.INT64), dtype=DType.INT32)
    ops.require_equal(a.shape[-1], b.shape[inner], "the inner dimensions differ")
    a, b = _centred(a, a_zero_point, DType.FLOAT32), _centred(b, b_zero_point, DType.FLOAT32)
    sizes = [min(run, length - start) for start in range(0, length or 1, run)]
    pairs = zip(ops.split(a, -1, sizes), ops.split(b, inner, sizes), strict=True)
    return functools.reduce(ops.add, [ops.cast(x @ y, dtype=DType.INT32) for x, y in pairs])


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
    if a.dtype.is_integer and b.dtype.is_integer:
        product = ops.cast(matmul_integer(a, b, a_zero_point, b_zero_point), dtype=DType.FLOAT32)
    else:
        a = _centred(a, _per_row(a_zero_point), DType.FLOAT32)
        product = a @ _centred(b, _per_column(b_zero_point), DType.FLOAT32)
    a_scale, b_scale, y_scale = (
        ops.cast(scale, dtype=DType.FLOAT32) for scale in (a_scale, b_scale, y_scale)
    )
    steps = product * (_per_row(a_scale) * _per_column(b_scale) / _per_row(y_scale))
    one = ops.constant(1, DType.FLOAT32)
    return quantized(steps, one, _per_row(y_zero_point), y_zero_point.dtype)


def _per_column(parameter: MaybeValue) -> MaybeValue:
    if parameter is not None and parameter.size == 1:
        return ops.reshape(parameter, shape=())
    return parameter


def _per_row(parameter: MaybeValue) -> MaybeValue:
    if parameter is not None and parameter.rank == 1 and parameter.size != 1:
        return ops.unsqueeze(parameter, 1)
    return _per_column(parameter)


def _centred(x: Value, zero_point: Value | None, dtype: DType) -> Value:
    real = ops.cast(x, dtype=dtype)
    if zero_point is None or _is_zero(zero_point):
        return real
    return real - ops.cast(zero_point, dtype=dtype)


def _is_zero(zero_point: Value) -> bool:
    return zero_point.constant is not None and not zero_point.constant.any()


def _reach(x: Value, zero_point: Value | None) -> int:
    """The greatest magnitude that `x - zero_point` can have."""
    low, high = map(int, x.dtype.finite_range)
    return max(-low, high) if zero_point is None or _is_zero(zero_point) else high - low
