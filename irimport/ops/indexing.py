"""Reading and writing elements at positions that are computed."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from irimport import ops
from irimport.ir import Array, DType, TensorType, dims
from irimport.ops.core.folding import INDEX_DTYPES, fold_dims
from irimport.ops.core.graph import Value
from irimport.ops.core.inference import (
    ANY,
    NUMBERS,
    ORDERED,
    common_dtype,
    expect,
    replaced,
    same_dim,
)
from irimport.ops.core.op import composite, primitive
from irimport.ops.core.signature import Axis
from irimport.ops.cumulative import running

__all__ = ["gather", "gather_along", "scatter", "scatter_add", "scatter_reduce"]


@primitive
def gather(x: Value, indices: Value, *, axis: Axis) -> TensorType:
    """The slices of `x` along `axis` at int32 or int64 `indices`, whose shape replaces that axis.

    A negative index counts from the end. One that is out of range is an error.
    """
    common_dtype(indices, among=INDEX_DTYPES)
    return TensorType(x.dtype, replaced(x.shape, axis, *indices.shape))


@gather.kernel
def _(x: Array, indices: Array, *, axis: int) -> Any:
    if x.flags.c_contiguous and x.flags.aligned:
        return x.take(indices, axis)
    return x[(slice(None),) * axis + (indices,)]  # `take` would copy all of x first.


@gather.shortcut
def _(x: Value, indices: Value, *, axis: int) -> Value | None:
    chosen = indices.known
    return None if chosen is None else fold_dims(lambda content: content.take(chosen, axis), x)


@composite
def gather_along(x: Value, indices: Value, *, axis: Axis) -> TensorType:
    """One element of `x` for each of `indices`, whose shape differs from x's only along `axis`.

    Each index gives the position along `axis`, as in `gather`; its own place gives the others.
    """
    common_dtype(indices, among=INDEX_DTYPES)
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
    flat = gather(ops.iota(size=length), ops.reshape(indices, shape=[outer, count, inner]), axis=0)
    if outer != 1:
        flat = flat + ops.reshape(ops.iota(size=outer) * length, shape=[outer, 1, 1])
    if inner != 1:
        flat = flat * inner + ops.iota(size=inner)
    return gather(ops.reshape(x, shape=[x.size]), ops.reshape(flat, shape=indices.shape), axis=0)


def _scattered(x: Value, indices: Value, updates: Value, among: frozenset[DType]) -> TensorType:
    common_dtype(indices, among=INDEX_DTYPES)
    common_dtype(x, updates, among=among)
    expect(indices.rank == 1 and updates.rank == x.rank > 0, "needs one row for each index")
    for have, want in zip(updates.shape, (indices.shape[0], *x.shape[1:]), strict=True):
        same_dim(have, want)
    return x.tensor_type


@primitive
def scatter(x: Value, indices: Value, updates: Value) -> TensorType:
    """`x` with row `indices[i]` replaced by `updates[i]`.

    Indices are as in `gather`. Where one is repeated, any one of its updates may win.
    """
    return _scattered(x, indices, updates, ANY)


@scatter.kernel
def _(x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    result[indices] = updates
    return result


@primitive
def scatter_add(x: Value, indices: Value, updates: Value) -> TensorType:
    """`x` with `updates[i]` added to row `indices[i]`. Indices, as in `gather`, may repeat."""
    return _scattered(x, indices, updates, NUMBERS)


@scatter_add.kernel
def _(x: Array, indices: Array, updates: Array) -> Array:
    result = x.copy()
    np.add.at(result, indices, updates)
    return result


@composite
def scatter_reduce(
    x: Value, indices: Value, updates: Value, *, reduction: Literal["mul", "maximum", "minimum"]
) -> TensorType:
    """As `scatter_add`, but combining rows with the op that `reduction` names."""
    return _scattered(x, indices, updates, NUMBERS if reduction == "mul" else ORDERED)


@scatter_reduce.kernel
def _(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    result = x.copy()
    combine = {"mul": np.multiply, "maximum": np.maximum, "minimum": np.minimum}[reduction]
    combine.at(result, indices, updates)
    return result


@scatter_reduce.decomposition
def _(x: Value, indices: Value, updates: Value, *, reduction: str) -> Value:
    """Sorted by row, the updates form runs, and the last running total of each run is written."""
    combine = {"mul": ops.mul, "maximum": ops.maximum, "minimum": ops.minimum}[reduction]
    spare = x.shape[0]  # All other totals go to an extra row.
    rows = gather(ops.iota(size=spare), indices, axis=0)
    order = ops.argsort(rows, axis=0)
    rows = gather(rows, order, axis=0)
    totals = running(gather(updates, order, axis=0), combine, axis=0, runs=rows)
    following = ops.narrow(ops.concat(rows, ops.as_value([-1]), axis=0), 0, 1, rows.shape[0])
    written = scatter(
        ops.concat(x, ops.full([1, *x.shape[1:]], 0, x.dtype), axis=0),
        ops.select(ops.equal(rows, following), spare, rows),
        combine(gather(x, rows, axis=0), totals),
    )
    return ops.narrow(written, 0, 0, spare)
