"""Sorting, and finding where elements are. Of equal elements the first comes first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.declaration import composite, primitive
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.signature import Axis
from irimport.core.type_rules import (
    ORDERED,
    Bools,
    Numbers,
    common_dtype,
    expect,
    replaced,
)
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.casts import cast
from irimport.ops.math.logic import equal, is_nan, select
from irimport.ops.math.reductions import reduce_max, reduce_min, reduce_sum
from irimport.ops.tensor.constants import as_dim, constant, iota
from irimport.ops.tensor.index_types import in_index_dtype, index_dtype
from irimport.ops.tensor.indexing import gather, gather_along
from irimport.ops.tensor.movement import flip, narrow, unsqueeze

__all__ = ["argmax", "argmin", "argsort", "nonzero", "top_k"]


@primitive.having(axiswise=True, variants=("dtype",))
def argsort(x: Value, *, axis: Axis, dtype: DType = DType.INT64) -> TensorType:
    """The indices that sort `x` along `axis`: ascending, stable, and with NaN last."""
    common_dtype(x, among=ORDERED | {DType.STRING})
    return TensorType(index_dtype(dtype), x.shape)


@argsort.kernel
@in_index_dtype
@in_float32
def _(x: Array, *, axis: int) -> Array:
    return np.argsort(x, axis, kind="stable")


def _position_type(x: Value, axis: int, keep: bool, dtype: DType) -> TensorType:
    expect(x.shape[axis] != 0, "the axis is empty")
    return TensorType(index_dtype(dtype), replaced(x.shape, axis, *[1] * keep))


def _position_of(extreme: Callable[..., Value], x: Value, axis: int, keep: bool) -> Value:
    found = equal(x, extreme(x, axes=[axis], keep=True))
    found = found | is_nan(x) if x.dtype.is_float else found
    positions = iota(size=x.shape[axis])
    candidates = select(found, unsqueeze(positions, *range(1, x.rank - axis)), x.shape[axis])
    first = reduce_min(candidates, axes=[axis], keep=keep)
    if dims.at_most(1, x.shape[axis]):
        return first
    return gather(positions, first, axis=0)  # This fails if the axis turns out to be empty.


@composite.having(axiswise=True, variants=("dtype",))
def argmax(x: Numbers, *, axis: Axis, keep: bool = False, dtype: DType = DType.INT64) -> TensorType:
    """The position of the first NaN along `axis`, or else of the first greatest element."""
    return _position_type(x, axis, keep, dtype)


@argmax.kernel
@in_index_dtype
@in_float32
def _(x: Array, *, axis: int, keep: bool) -> Any:
    return x.argmax(axis, keepdims=keep)


@argmax.decomposition
@in_index_dtype
def _(x: Value, *, axis: int, keep: bool) -> Value:
    return _position_of(reduce_max, x, axis, keep)


@composite.having(axiswise=True, variants=("dtype",))
def argmin(x: Numbers, *, axis: Axis, keep: bool = False, dtype: DType = DType.INT64) -> TensorType:
    """The position of the first NaN along `axis`, or else of the first least element."""
    return _position_type(x, axis, keep, dtype)


@argmin.kernel
@in_index_dtype
@in_float32
def _(x: Array, *, axis: int, keep: bool) -> Any:
    return x.argmin(axis, keepdims=keep)


@argmin.decomposition
@in_index_dtype
def _(x: Value, *, axis: int, keep: bool) -> Value:
    return _position_of(reduce_min, x, axis, keep)


@composite.having(axiswise=True, variants=("dtype",))
def top_k(
    x: Numbers, *, k: Dim, axis: Axis, largest: bool = True, dtype: DType = DType.INT64
) -> tuple[TensorType, ...]:
    """The `k` greatest or least elements along `axis`, best first, and their positions.

    Of equal elements the earlier is the better. NaN counts as greater than any number.
    """
    expect(not dims.at_most(x.shape[axis] + 1, k), f"cannot take {k} of {x.shape[axis]} elements")
    shape = replaced(x.shape, axis, k)
    return TensorType(x.dtype, shape), TensorType(index_dtype(dtype), shape)


@top_k.kernel
@in_index_dtype
@in_float32
def _(x: Array, *, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    rows, length = np.moveaxis(x, axis, -1), x.shape[axis]
    if not 0 <= k <= length:
        raise ValueError(f"cannot take {k} of {length} elements")
    if k and not np.isnan(rows).any():
        order = _least(rows if not largest else -rows if x.dtype.kind == "f" else ~rows, k)
    elif largest:
        order = length - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(rows, kind="stable")
    positions = np.moveaxis(order[..., :k], -1, axis)
    return np.take_along_axis(x, positions, axis), positions


def _least(rows: Array, k: int) -> Array:
    """The first `k` of a stable argsort, without sorting the rest."""
    limit = np.partition(rows, k - 1)[..., k - 1 : k]
    below, tied = rows < limit, rows == limit
    chosen = below | (tied & (tied.cumsum(-1) <= k - below.sum(-1, keepdims=True)))
    positions = np.flatnonzero(chosen).reshape(*rows.shape[:-1], k) % rows.shape[-1]
    order = np.argsort(np.take_along_axis(rows, positions, -1), kind="stable")
    return np.take_along_axis(positions, order, -1)


@top_k.decomposition
@in_index_dtype
def _(x: Value, *, k: Dim, axis: int, largest: bool) -> tuple[Value, Value]:
    if largest:  # Negating would misplace NaN, and may overflow.
        last = x.shape[axis] - 1
        positions = last - narrow(argsort(flip(x, axis), axis=axis), axis, last, k, -1)
    else:
        positions = narrow(argsort(x, axis=axis), axis, 0, k)
    return gather_along(x, positions, axis=axis), positions


@composite.having(variants=("dtype",))
def nonzero(mask: Bools, *, dtype: DType = DType.INT64) -> TensorType:
    """The positions at which the bool vector `mask` is true, in order."""
    expect(mask.rank == 1, f"needs a bool vector, not {mask.type}")
    return TensorType(index_dtype(dtype), [None])


@nonzero.kernel
@in_index_dtype
def _(mask: Array) -> Array:
    return np.flatnonzero(mask)


@nonzero.simplification
@in_index_dtype
def _(mask: Value) -> Value | None:
    return None if mask.known is None else constant(np.flatnonzero(mask.known), DType.INT64)


@nonzero.decomposition
@in_index_dtype
def _(mask: Value) -> Value:
    count = as_dim(reduce_sum(cast(mask, dtype=DType.INT64), axes=[0]))
    return narrow(argsort(~mask, axis=0), 0, 0, count)
