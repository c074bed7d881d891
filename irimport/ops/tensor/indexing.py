"""Reading elements at positions that are computed."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.core.builder import current_builder
from irimport.core.declaration import composite, primitive
from irimport.core.folding import fold_dims
from irimport.core.graph import Value
from irimport.core.progressions import block_of
from irimport.core.signature import Axis
from irimport.core.type_rules import (
    Indices,
    expect,
    note_meeting,
    replaced,
    same_dim,
)
from irimport.ir import Array, Dim, Expr, TensorType, dims
from irimport.ops.tensor.constants import iota
from irimport.ops.tensor.movement import reshape

__all__ = ["gather", "gather_along"]


@primitive.having(selecting=True)
def gather(x: Value, indices: Indices, *, axis: Axis) -> TensorType:
    """The slices of `x` along `axis` at int32 or int64 `indices`, whose shape replaces that axis.

    A negative index counts from the end. One that is out of range is an error.
    """
    return TensorType(x.dtype, replaced(x.shape, axis, *indices.shape))


@gather.kernel
def _(x: Array, indices: Array, *, axis: int) -> Any:
    if x.flags.c_contiguous and x.flags.aligned:
        return x.take(indices, axis)
    return x[(slice(None),) * axis + (indices,)]  # `take` would copy all of x first.


@gather.simplification
def _(x: Value, indices: Value, *, axis: int) -> Value | None:
    chosen = indices.known
    if chosen is None and current_builder().notes_meetings:
        _note_lookup(indices, x.shape[axis])
    return None if chosen is None else fold_dims(lambda content: content.take(chosen, axis), x)


def _note_lookup(indices: Value, length: Dim) -> None:
    """An axis that is read at `arange(n)` is likely to have the size n, if it has that name."""
    block = block_of(indices, length, may_repeat=True) if isinstance(length, Expr) else None
    if block is not None and block.start == 0:
        for pair in (block.rows, block.height), (block.count, block.width):
            if all(
                isinstance(n, Expr) and dims.parts(n)[0] in ("symbol", "broadcast") for n in pair
            ):
                note_meeting(*pair, is_required=False)


@composite.having(axiswise=True, selecting=True)
def gather_along(x: Value, indices: Indices, *, axis: Axis) -> TensorType:
    """One element of `x` for each of `indices`, whose shape differs from x's only along `axis`.

    Each index gives the position along `axis`, as in `gather`; its own place gives the others.
    """
    expect(x.rank == indices.rank, "the indices must have the rank of the data")
    for other in set(range(x.rank)) - {axis}:
        same_dim(x.shape[other], indices.shape[other])
    return TensorType(x.dtype, indices.shape)


@gather_along.kernel
def _(x: Array, indices: Array, *, axis: int) -> Array:
    return np.take_along_axis(x, indices, axis)


@gather_along.decomposition
def _(x: Value, indices: Value, *, axis: int) -> Value:
    outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis + 1 :])
    length, count = x.shape[axis], indices.shape[axis]
    # Looking an index up counts it from the start, and fails where it would reach another row.
    flat = gather(iota(size=length), reshape(indices, shape=[outer, count, inner]), axis=0)
    if outer != 1:
        flat = flat + reshape(iota(size=outer) * length, shape=[outer, 1, 1])
    if inner != 1:
        flat = flat * inner + iota(size=inner)
    return gather(reshape(x, shape=[x.size]), reshape(flat, shape=indices.shape), axis=0)
