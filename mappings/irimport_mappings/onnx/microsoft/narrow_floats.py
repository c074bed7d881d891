"""Products with weights of 8-bit or 4-bit floats, which have a scale for each block of a row."""

from irimport import DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.casts import converted
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.quantization.packing import regrouped

rules = new_family()

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
"""The magnitudes of a 4-bit float, whose highest bit is the sign."""


@rules.lower("com.microsoft::MatMulBlockQuantizedFp8Weight")
def matmul_float8(
    a: Value,
    b: Value,
    b_scale: Value,
    a_scale: Value | None = None,
    bias: Value | None = None,
    *,
    block_size: int = 128,
) -> Value:
    if a_scale is not None:
        step = ops.reshape(a_scale, shape=())
        codes = converted(_wide(a) / step, DType.FLOAT8_E4M3FN, saturate=True)
        a = ops.cast(_wide(codes) * step, dtype=a.dtype)
    return _product(a, _wide(b), b_scale, block_size, bias)


@rules.lower("com.microsoft::MatMulBlockQuantizedFp4Weight")
def matmul_float4(
    a: Value,
    b: Value,
    weight_scale: Value,
    weight_scale_2: Value,
    _input_scale: Value | None = None,
    bias: Value | None = None,
    *,
    block_size: int = 16,
) -> Value:
    """The scale of the input has no effect, as the specification says."""
    numbers = ops.constant([sign * size for sign in (1, -1) for size in _E2M1], DType.FLOAT32)
    codes = ops.cast(regrouped(b, 8, 4, 2 * b.shape[-1]), dtype=DType.INT32)
    scales = _wide(ops.bitcast(weight_scale, dtype=DType.FLOAT8_E4M3FN))
    scales = scales * ops.reshape(weight_scale_2, shape=())
    return _product(a, ops.gather(numbers, codes, axis=0), scales, block_size, bias)


def _wide(x: Value) -> Value:
    return ops.cast(x, dtype=DType.FLOAT32)


def _product(a: Value, steps: Value, scales: Value, block_size: int, bias: Value | None) -> Value:
    if block_size < 1:
        raise InvalidModelError(f"block_size is {block_size}")
    if steps.rank != 2:
        raise OperandError("the weight must be a matrix")
    out, depth = steps.shape
    scales = ops.reshape(scales, shape=(out, dims.ceil_div(depth, block_size)))
    weight = steps * ops.gather(scales, ops.iota(size=depth) / block_size, axis=1)
    return ops.linear(a, ops.cast(weight, dtype=a.dtype), bias, transposed=True)
