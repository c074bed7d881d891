"""Reading and writing elements at positions that are computed, and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.ir import Array, DType, TensorType
from irimport.ops.core.elementwise import in_float32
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
from irimport.ops.core.op import primitive
from irimport.ops.core.signature import Axis

__all__ = ["argsort", "gather", "scatter", "scatter_add"]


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


@primitive
def argsort(x: Value, *, axis: Axis) -> TensorType:
    """The int64 indices that sort `x` along `axis`: ascending, stable, and with NaN last."""
    common_dtype(x, among=ORDERED)
    return TensorType(DType.INT64, x.shape)


@argsort.kernel
@in_float32
def _(x: Array, *, axis: int) -> Array:
    return np.argsort(x, axis, kind="stable")
