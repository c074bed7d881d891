"""Quantized weights, and the products that read them."""

from irimport import Dim, DType, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.refusals import refuse
from irimport_mappings.onnx.quantization import linear, products
from irimport_mappings.onnx.quantization.packing import regrouped

rules = new_family()


@rules.lower("com.microsoft::QuantizeLinear")
def quantize_linear(
    x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1
) -> Value:
    return linear.quantize_linear(x, scale, zero_point, axis=axis, precision=x.dtype.widened)


@rules.lower("com.microsoft::DequantizeLinear")
def dequantize_linear(
    x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1
) -> Value:
    return linear.dequantize_linear(x, scale, zero_point, axis=axis)


@rules.lower("com.microsoft::MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    def wide(x: Value) -> Value:
        return ops.cast(x, dtype=DType.FLOAT32)

    a_scale, b_scale = linear.per_tensor(a_scale), linear.per_tensor(b_scale)
    a_zero, b_zero = linear.per_tensor(a_zero_point), linear.per_tensor(b_zero_point)
    is_uniform = all(x is None or x.dtype is a_scale.dtype for x in (b_scale, bias))
    if is_uniform and products.is_layer(b, [a_scale, a_zero], [b_scale, b_zero, bias]):
        return ops.scaled_matmul(a, a_scale, a_zero, b, b_scale, b_zero, bias)
    # These scale the result as it lies: the optimizer takes them from a Mul after MatMulInteger.
    scale = wide(a_scale) * wide(b_scale)
    y = wide(products.matmul_integer(a, b, a_zero, b_zero)) * scale
    return ops.cast(y + wide(bias) if bias else y, dtype=a_scale.dtype)


@rules.lower("com.microsoft::DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    codes, scale, zero_point = ops.dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero_point, b_zero_point, bias)


# `accuracy_level` permits rounding A to a narrower type, and does not call for it.
@rules.lower("com.microsoft::MatMulNBits", ignore=["accuracy_level"])
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    refuse(weight_prepacked=weight_prepacked)
    if not 2 <= bits <= 8 or block_size < 8 or block_size % 8 or b.dtype is not DType.UINT8:
        raise InvalidModelError(f"{b.dtype} cannot hold blocks of {block_size} times {bits} bits")
    if b.size == 0:  # It stands for a projection that is left out.
        return ops.broadcast(bias or ops.constant(0, a.dtype), shape=[*a.shape[:-1], N])
    blocks = dims.ceil_div(K, block_size)
    blobs = ops.reshape(b, shape=[N, blocks, block_size * bits // 8])
    if g_idx is None and bits in (2, 4, 8):
        return ops.block_quantized_linear(a, blobs, scales, zero_points, bias, bits=bits, depth=K)
    codes = regrouped(blobs, 8, bits, block_size)
    if zero_points is None:
        zero_points = ops.full([N, blocks], 2 ** (bits - 1), DType.UINT8)
    elif zero_points.dtype is DType.UINT8:
        rows = ops.reshape(zero_points, shape=[N, dims.ceil_div(blocks * bits, 8)])
        zero_points = regrouped(rows, 8, bits, blocks)
    else:
        codes = ops.cast(codes, dtype=zero_points.dtype)

    def first_columns(x: Value) -> Value:
        return ops.narrow(ops.reshape(x, shape=[N, blocks * block_size]), 1, 0, K)

    per_block = [ops.reshape(x, shape=[N, blocks]) for x in (scales, zero_points)]
    if g_idx is None:
        weight = first_columns(ops.dequantize(codes, *(ops.unsqueeze(x, 2) for x in per_block)))
    else:
        per_column = (ops.gather(x, ops.narrow(g_idx, 0, 0, K), axis=1) for x in per_block)
        weight = ops.dequantize(first_columns(codes), *per_column)
    return ops.linear(a, weight, bias, transposed=True)


_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_BNB4_LEVELS = {0: (*_FP4, *(-level for level in _FP4)), 1: _NF4}
"""What each code stands for, by `quant_type`, as a fraction of its block's greatest magnitude."""


# `training_mode` has no bearing on the product.
@rules.lower("com.microsoft::MatMulBnb4", ignore=["training_mode"])
def matmul_bnb4(
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: bool = True,
) -> Value:
    """The blocks run over the flattened weight [N, K], and the high half of a byte comes first."""
    if quant_type not in _BNB4_LEVELS or block_size < 2 or block_size % 2:
        raise InvalidModelError(f"has quant_type {quant_type} and blocks of {block_size}")
    if b.dtype is not DType.UINT8:
        raise InvalidModelError(f"B must be uint8, not {b.dtype}")
    levels, blocks = _BNB4_LEVELS[quant_type], dims.ceil_div(N * K, block_size)
    pairs = ops.constant([[high, low] for high in levels for low in levels], absmax.dtype)
    packed = ops.reshape(b, shape=[dims.ceil_div(N * K, 2)])
    packed = ops.pad(packed, before=[0], after=[blocks * block_size // 2 - packed.size])
    fractions = ops.gather(pairs, ops.cast(packed, dtype=DType.INT32), axis=0)
    reals = ops.reshape(fractions, shape=[blocks, block_size]) * ops.reshape(
        absmax, shape=[blocks, 1]
    )
    weight = ops.narrow(ops.reshape(reals, shape=[reals.size]), 0, 0, N * K)
    return ops.linear(a, ops.reshape(weight, shape=[N, K]), transposed=transB)


@rules.lower("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the chosen slices are decoded. An index that is out of range gives zeros."""
    axis, along = (ops.normalize_axis(a, data.rank) for a in (gather_axis, quantize_axis))
    is_packed = data.dtype is DType.UINT8
    if is_packed and (bits not in (2, 4, 8) or (bits < 8 and not axis < along == data.rank - 1)):
        raise InvalidModelError(f"bytes cannot hold integers of {bits} bits along axis {along}")
    size, flat = data.shape[axis], ops.reshape(indices, shape=[indices.size])
    flat = ops.cast(flat, dtype=DType.INT64)
    is_inside = (flat >= -size) & (flat < size)
    flat = ops.select(is_inside, ops.select(flat < 0, flat + size, flat), 0)

    def unpacked(x: Value, count: Dim) -> Value:
        return regrouped(x, 8, bits, count) if is_packed and bits < 8 else x

    def chosen(x: Value) -> Value:
        """The scales or zero points of the chosen slices."""
        if x.shape[axis] == 1:
            return x
        return ops.gather(x, flat / block_size if axis == along else flat, axis=axis)

    codes = unpacked(ops.gather(data, flat, axis=axis), data.shape[-1] * 8 // max(bits, 1))
    if zero_points is not None:
        zero_points = unpacked(chosen(zero_points), scales.shape[-1])
    elif is_packed:
        zero_points = ops.constant(2 ** (bits - 1), DType.UINT8)
    if axis == along or not block_size:
        y = ops.dequantize(codes, chosen(scales), zero_points)
    else:
        y = linear.dequantize_linear(
            codes, chosen(scales), zero_points, axis=along, block_size=block_size
        )
    y = ops.select(ops.unsqueeze(is_inside, *range(1, y.rank - axis)), y, 0)
    return ops.reshape(y, shape=[*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :]])
