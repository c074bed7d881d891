"""Matrix products and determinants."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irimport.core.declaration import composite, primitive
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import (
    Floats,
    Numbers,
    broadcast_shapes,
    common_dtype,
    expect,
    same_dim,
)
from irimport.ir import Array, TensorType
from irimport.ops.control.flow import require_equal
from irimport.ops.control.loops import loop
from irimport.ops.math.arithmetic import absolute
from irimport.ops.math.casts import widened
from irimport.ops.math.logic import equal, select
from irimport.ops.tensor.constants import constant, full, iota
from irimport.ops.tensor.indexing import gather, gather_along
from irimport.ops.tensor.movement import broadcast, reshape, squeeze, transpose, unsqueeze
from irimport.ops.tensor.search import argmax

__all__ = ["det", "linear", "matmul"]


@primitive
def matmul(x: Numbers, y: Numbers) -> TensorType:
    """The matrix product, as in NumPy: leading axes broadcast, and either may be a vector."""
    dtype = common_dtype(x, y)
    if not (x.has_rank and y.has_rank):
        return TensorType(dtype)
    expect(x.rank > 0 and y.rank > 0, "does not apply to scalars")
    same_dim(x.shape[-1], y.shape[max(y.rank - 2, 0)], "the inner dimensions")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return TensorType(dtype, (*batch, *x.shape[-2:-1], *y.shape[1:][-1:]))


@matmul.kernel
@in_float32
def matmul_kernel(x: Array, y: Array) -> Any:
    """The NumPy reference of `matmul`."""
    if x.ndim > 2 and y.ndim == 2:  # One large product is faster than one for each batch.
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        return (rows @ y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(x, y)


@composite.having(weights=("weight", "bias"))
def linear(
    x: Floats, weight: Floats, bias: Floats | None = None, *, transposed: bool = False
) -> TensorType:
    """`x @ weight + bias` for a bias [out] and a weight [in, out]; [out, in] if `transposed`."""
    dtype = common_dtype(x, weight, bias)
    expect(x.rank > 0 and weight.rank == 2, "needs a vector or more, and a matrix")
    inner, outer = reversed(weight.shape) if transposed else weight.shape
    same_dim(x.shape[-1], inner, "the inner dimensions")
    if bias is not None:
        expect(bias.rank == 1, "the bias must be a vector")
        same_dim(bias.shape[0], outer, "the sizes of the bias and the output")
    return TensorType(dtype, (*x.shape[:-1], outer))


@linear.kernel
@in_float32
def _(x: Array, weight: Array, bias: Array | None, *, transposed: bool) -> Any:
    result = matmul_kernel(x, weight.T if transposed else weight)
    if bias is not None:
        result += bias
    return result


@linear.decomposition
def _(x: Value, weight: Value, bias: Value | None, *, transposed: bool) -> Value:
    product = x @ (transpose(weight, perm=(1, 0)) if transposed else weight)
    return product if bias is None else product + bias


@composite
def det(x: Floats) -> TensorType:
    """The determinant of each square matrix in the last two axes."""
    expect(x.rank >= 2, "needs a matrix")
    same_dim(x.shape[-2], x.shape[-1], "the sides of the matrix")
    return TensorType(x.dtype, x.shape[:-2])


@det.kernel
@in_float32
def _(x: Array) -> Any:
    return np.linalg.det(x)


_MAX_UNROLLED_SIDE = 4


@det.decomposition
@widened
def _(x: Value) -> Value:
    """Gaussian elimination with partial pivoting."""
    side = x.shape[-1]
    require_equal(x.shape[-2], side, "a determinant needs a square matrix")
    rows = unsqueeze(iota(size=side), 1)

    def eliminate(k: Value, matrix: Value, product: Value) -> list[Value]:
        k = reshape(k, shape=[1])
        sizes = select(rows < k, -1, absolute(gather(matrix, k, axis=-1)))
        best = argmax(sizes, axis=-2, keep=True)
        top = gather_along(matrix, broadcast(best, shape=[*best.shape[:-1], side]), axis=-2)
        # Row k is never read again, so half of the swap will do.
        matrix = select(equal(rows, best), gather(matrix, k, axis=-2), matrix)
        pivot = gather(top, k, axis=-1)
        factors = gather(matrix, k, axis=-1) / select(equal(pivot, 0), 1, pivot)
        return [matrix - factors * top, product * select(equal(best, k), pivot, -pivot)]

    state = [
        reshape(x, shape=[*x.shape[:-2], side, side]),
        full([*x.shape[:-2], 1, 1], 1, x.dtype),
    ]
    if isinstance(side, int) and side <= _MAX_UNROLLED_SIDE:
        for k in range(side):
            state = eliminate(constant(k), *state)
    else:
        state = loop(side, state, eliminate)
    return squeeze(state[1], -2, -1)
