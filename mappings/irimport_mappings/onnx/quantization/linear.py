"""Linear quantization: for the whole tensor, along an axis, or in blocks along an axis."""

from collections.abc import Callable
from typing import TypeVar

from irimport import DType, OperandError, Value, dims, ops
from irimport_mappings.onnx.casts import converted
from irimport_mappings.onnx.family import new_family

rules = new_family()

MaybeValue = TypeVar("MaybeValue", Value, Value | None)


@rules.lower("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: bool = True,
) -> Value:
    dtype = output_dtype or (zero_point.dtype if zero_point else DType.UINT8)
    precision = precision or _computable(scale.dtype)
    x, scale = ops.cast(x, dtype=precision), ops.cast(scale, dtype=precision)

    def emit(x: Value, scale: Value, zero_point: Value | None) -> Value:
        return quantized(x, scale, zero_point, dtype, saturate=saturate)

    return _by_granularity(emit, x, scale, zero_point, axis, block_size)


@rules.lower("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    dtype = output_dtype or _computable(scale.dtype)
    if scale.dtype is not dtype:
        scale = ops.cast(scale, dtype=dtype.widened)
    result = _by_granularity(ops.dequantize, x, scale, zero_point, axis, block_size)
    return ops.cast(result, dtype=dtype)


@rules.lower("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, ...]:
    return ops.dynamic_quantize(x)


def per_tensor(parameter: MaybeValue) -> MaybeValue:
    """A scale or a zero point of one element as a scalar, and any other as it is."""
    if parameter is not None and parameter.size == 1:
        return ops.reshape(parameter, shape=())
    return parameter


def described(x: Value, scale: Value, zero_point: Value | None) -> tuple[Value, Value, Value]:
    """Quantized values with one scale and zero point, as the quantized ops take them."""
    return x, *scalars(scale, zero_point, x.dtype)


def scalars(scale: Value, zero_point: Value | None, dtype: DType) -> tuple[Value, Value]:
    """The one scale and zero point of a tensor of `dtype`."""
    zero_point = zero_point or ops.constant(0, dtype)
    return ops.reshape(scale, shape=()), ops.reshape(zero_point, shape=())


def check_bytes(*codes: Value) -> None:
    """The quantized ops also take wider integers, for which they have wider sums."""
    for x in codes:
        if not (x.dtype.is_integer and x.dtype.bits <= 8):
            raise OperandError(f"needs 8-bit integers, not {x.dtype}")


def quantized(
    x: Value, scale: Value, zero_point: Value | None, dtype: DType, *, saturate: bool = True
) -> Value:
    """`ops.quantize` that also gives narrow floats, which are not rounded to whole numbers."""
    if dtype.is_integer:
        return ops.quantize(x, scale, zero_point, dtype=dtype)
    steps = ops.cast(x / scale, dtype=x.dtype.widened)
    if zero_point is not None:
        steps = steps + ops.cast(zero_point, dtype=steps.dtype)
    return converted(steps, dtype, saturate=saturate)


def _computable(scale: DType) -> DType:
    """A scale may be stored as an integer or as a bare exponent, in which nothing is computed."""
    return scale if scale.is_float and scale.bits >= 16 else DType.FLOAT32


def _by_granularity(
    emit: Callable[[Value, Value, Value | None], Value],
    x: Value,
    scale: Value,
    zero_point: Value | None,
    axis: int,
    block_size: int,
) -> Value:
    """`emit(x, scale, zero_point)`, with the three arranged so that they broadcast."""

    def arranged(x: Value, arrange: Callable[[Value], Value]) -> Value:
        # Exporters write a single number as a scalar or as a vector, whichever the other is.
        def fit(v: Value) -> Value:
            return ops.reshape(v, shape=()) if v.size == 1 else arrange(v)

        return emit(x, fit(scale), zero_point and fit(zero_point))

    if block_size < 0:
        raise OperandError(f"the block size is {block_size}")
    if scale.size == 1:
        return arranged(x, lambda v: ops.reshape(v, shape=()))
    axis = ops.normalize_axis(0 if x.rank == 1 and not block_size else axis, x.rank)
    if scale.rank != (x.rank if block_size else 1):
        raise OperandError(f"a scale {scale.type} does not fit {x.type} in blocks of {block_size}")
    if not block_size:
        return arranged(x, lambda v: ops.unsqueeze(v, *range(1, x.rank - axis)))
    length, blocks = x.shape[axis], scale.shape[axis]
    ops.require_equal(blocks, dims.ceil_div(length, block_size), "needs a scale for each block")
    if length != blocks * block_size:
        block_of = ops.iota(size=length) / block_size
        return arranged(x, lambda v: ops.gather(v, block_of, axis=axis))
    split = ops.reshape(x, shape=[*x.shape[:axis], blocks, block_size, *x.shape[axis + 1 :]])
    return ops.reshape(arranged(split, lambda v: ops.unsqueeze(v, axis + 1)), shape=x.shape)
