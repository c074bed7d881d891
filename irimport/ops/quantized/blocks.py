"""The product of floats with a weight that is held in blocks of packed integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import Bytes, Floats, common_dtype, expect, same_dim
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.casts import cast
from irimport.ops.math.logic import shift_right
from irimport.ops.math.products import linear, matmul_kernel
from irimport.ops.quantized.quantization import dequantize
from irimport.ops.tensor.constants import constant
from irimport.ops.tensor.movement import narrow, reshape, unsqueeze

__all__ = ["block_quantized_linear"]

_SCRATCH = 1 << 18
"""About how many elements of the weight are decoded at a time: they should stay in the cache."""


@composite.having(weights=("weight", "bias"), buffers=("scales", "zero_points"))
def block_quantized_linear(
    x: Floats,
    weight: Bytes,
    scales: Floats,
    zero_points: Value | None = None,
    bias: Floats | None = None,
    *,
    bits: int,
    depth: int,
) -> TensorType:
    """`linear` with a weight [out, `depth`] that is `(code - zero point) * scale`, block by block.

    `weight` is uint8 [out, blocks, bytes]: unsigned, of 2, 4 or 8 `bits` each, packed from the low
    bit up. The last block of a row may reach beyond `depth`. `scales` holds [out, blocks] in any
    shape. So do `zero_points`: as floats, or packed as the weight is, with each row starting at a
    new byte. Without them the zero point is `2 ** (bits - 1)`.
    """
    dtype = common_dtype(x, scales, bias)
    expect(bits in (2, 4, 8), f"cannot unpack quantized values of {bits} bits")
    expect(weight.dtype is DType.UINT8 and weight.rank == 3, "needs uint8 [out, blocks, bytes]")
    out, blocks, length = weight.shape
    expect(x.rank > 0 and not dims.at_most(length, 0), "needs a vector or more, and filled blocks")
    same_dim(x.shape[-1], depth, "the inner dimensions")
    same_dim(blocks, dims.ceil_div(depth, length * 8 // bits), "the numbers of blocks")
    same_dim(scales.size, out * blocks, "the numbers of scales and blocks")
    if zero_points is not None:
        is_packed = zero_points.dtype is DType.UINT8
        expect(is_packed or zero_points.dtype.is_float, "zero points are uint8 or floats")
        row = dims.ceil_div(blocks * bits, 8) if is_packed else blocks
        same_dim(zero_points.size, out * row, "the sizes of the zero points and their blocks")
    if bias is not None:
        expect(bias.rank == 1, "the bias must be a vector")
        same_dim(bias.shape[0], out, "the sizes of the bias and the output")
    return TensorType(dtype, (*x.shape[:-1], out))


def unpacked_array(packed: Array, bits: int, dtype: Any) -> Array:
    codes = np.empty((*packed.shape, 8 // bits), dtype)
    for place in range(8 // bits):
        codes[..., place] = (packed >> (place * bits)) & (2**bits - 1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@block_quantized_linear.kernel
def _(
    x: Array,
    weight: Array,
    scales: Array,
    zero_points: Array | None,
    bias: Array | None,
    *,
    bits: int,
    depth: int,
) -> Array:
    (out, blocks, length), wide = weight.shape, DType.from_numpy(x.dtype).widened.numpy
    if zero_points is None:
        zeros = np.broadcast_to(np.asarray(2 ** (bits - 1), wide), (out, blocks))
    elif zero_points.dtype == np.uint8:
        rows = zero_points.reshape(out, -(-blocks * bits // 8))
        zeros = unpacked_array(rows, bits, wide)[:, :blocks]
    else:
        zeros = zero_points.astype(wide).reshape(out, blocks)
    factors, inputs = (
        scales.astype(wide, copy=False).reshape(out, blocks),
        x.astype(wide, copy=False),
    )
    result = np.empty((*x.shape[:-1], out), wide)
    step = max(_SCRATCH // max(depth, 1), 64)
    for part in (slice(start, start + step) for start in range(0, out, step)):
        reals = unpacked_array(weight[part], bits, wide)
        reals -= zeros[part, :, None]
        reals *= factors[part, :, None]
        matrix = reals.reshape(len(reals), blocks * length * 8 // bits)[:, :depth]
        matrix = matrix.astype(x.dtype, copy=False).astype(wide, copy=False)
        result[..., part] = matmul_kernel(inputs, matrix.T)
    if bias is not None:
        result += bias.astype(wide, copy=False)
    return result


def _unpacked(packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` quantized values of each row of bytes."""
    if bits < 8:
        shifts = constant(list(range(0, 8, bits)), DType.UINT8)
        codes = shift_right(unsqueeze(packed, -1), shifts) & (2**bits - 1)
        packed = reshape(codes, shape=(*packed.shape[:-1], packed.shape[-1] * 8 // bits))
    return narrow(packed, -1, 0, count)


def decoded_weight(
    weight: Value, scales: Value, zero_points: Value | None, *, bits: int, depth: int
) -> Value:
    """The float weight [out, `depth`] of `block_quantized_linear`."""
    out, blocks, length = weight.shape
    codes = _unpacked(weight, bits, length * 8 // bits)
    if zero_points is None:
        zeros = constant(2 ** (bits - 1), DType.UINT8)
    elif zero_points.dtype is DType.UINT8:
        rows = reshape(zero_points, shape=(out, dims.ceil_div(blocks * bits, 8)))
        zeros = unsqueeze(_unpacked(rows, bits, blocks), -1)
    else:
        codes = cast(codes, dtype=zero_points.dtype)
        zeros = reshape(zero_points, shape=(out, blocks, 1))
    reals = dequantize(codes, reshape(scales, shape=(out, blocks, 1)), zeros)
    return narrow(reshape(reals, shape=(out, blocks * codes.shape[-1])), 1, 0, depth)


@block_quantized_linear.decomposition
def _(
    x: Value,
    weight: Value,
    scales: Value,
    zero_points: Value | None,
    bias: Value | None,
    **how: int,
) -> Value:
    return linear(x, decoded_weight(weight, scales, zero_points, **how), bias, transposed=True)
