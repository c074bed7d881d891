"""A product with a weight that is dequantized in blocks, as `block_quantized_linear`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import Array, DType, TensorType
from irimport.ir.packing import pack
from irimport.ops.quantized.requantization import CODES
from irimport.passes.rewrite.expressions import Expression, call, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.weights.computed import folded

_UNSIGNED = {2: DType.UINT2, 4: DType.UINT4, 8: DType.UINT8}


def _reshaped(name: str) -> Expression:
    return call(ops.reshape, var(name), shape=var())


_BLOCKS = call(
    ops.dequantize,
    _reshaped("codes"),
    _reshaped("scales").named("spread"),
    _reshaped("zeros") | var("absent"),
).named("blocks")
_WEIGHT = call(ops.reshape, _BLOCKS, shape=var()).named("weight")
_PRODUCT = call(ops.matmul, var("x"), _WEIGHT) | call(
    ops.linear, var("x"), _WEIGHT, var("bias"), transposed=var("transposed")
)


@rewrite(_PRODUCT, shared=True)
def with_blocks(
    x: Value,
    weight: Value,
    blocks: Value,
    codes: Value,
    scales: Value,
    spread: Value,
    zeros: Value | None,
    absent: Value | None,
    bias: Value | None,
    transposed: bool | None,
) -> Value | None:
    """The blocks must run along the inner axis, and fill whole bytes."""
    given = [each for each in (codes, scales, zeros) if each is not None]
    if absent or any(each.initializer is None or each.rank != 2 for each in given):
        return None
    bits, order = codes.dtype.bits, 1 if transposed else -1
    if codes.dtype not in CODES or bits not in _UNSIGNED or blocks.rank != 3:
        return None
    out, depth, count = (*codes.shape[::order], scales.shape[::order][1])
    size = blocks.shape[2 if transposed else 1]
    assert isinstance(depth, int) and isinstance(count, int) and isinstance(size, int)
    split = (out, count, size) if transposed else (count, size, out)
    single = (out, count, 1) if transposed else (count, 1, out)
    is_blocked = (weight.shape, blocks.shape, spread.shape) == (codes.shape, split, single)
    if not is_blocked or not depth or size * bits % 8 or scales.shape[::order][0] != out:
        return None
    assert blocks.producer is not None
    spread_zeros = blocks.producer.inputs[2]
    if zeros and spread_zeros and (zeros.shape, spread_zeros.shape) != (scales.shape, single):
        return None

    def rewritten(old: Value, function: Any, dtype: DType, *shape: int) -> Value:
        return folded(
            old,
            lambda array: function(array if transposed else array.T).reshape(out, *shape),
            TensorType(dtype, (out, *shape)),
        )

    packed = functools.partial(_packed_rows, dtype=codes.dtype)
    row = -(-count * bits // 8)
    if zeros is not None:
        zeros = rewritten(zeros, packed, DType.UINT8, row)
    elif codes.dtype.is_unsigned:  # The op's own default is the middle integer.
        zeros = ops.constant(np.zeros((out, row), np.uint8))
    return ops.block_quantized_linear(
        x,
        rewritten(codes, packed, DType.UINT8, count, size * bits // 8),
        scales if transposed else rewritten(scales, np.asarray, scales.dtype, count),
        zeros,
        bias,
        bits=bits,
        depth=depth,
    )


def _packed_rows(codes: Array, dtype: DType) -> Array:
    """The quantized values, counted from the least of their type. Each row starts at a new byte."""
    unsigned = (codes.astype(np.int16) - int(dtype.finite_range[0])).astype(np.uint8)
    filled = np.pad(unsigned, [(0, 0), (0, -codes.shape[1] % (8 // dtype.bits))])
    return pack(filled, _UNSIGNED[dtype.bits])
