"""Sorting, and finding where elements are. Of equal elements the first comes first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.declaring import composite, primitive
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.signature import Axis
from irimport.core.type_rules import NUMBERS, ORDERED, common_dtype, expect, replaced
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.casts import cast
from irimport.ops.constants import as_dim, constant, iota
from irimport.ops.indexing import gather, gather_along
from irimport.ops.layout import flip, narrow, unsqueeze
from irimport.ops.logic import equal, is_nan, select
from irimport.ops.reductions import reduce_max, reduce_min, reduce_sum

__all__ = ["argmax", "argmin", "argsort", "nonzero", "top_k"]


@primitive.having(axiswise=True)
def argsort(x: Value, *, axis: Axis) -> TensorType:
    """The int64 indices that sort `x` along `axis`: ascending, stable, and with NaN last."""
    common_dtype(x, among=ORDERED | {DType.STRING})
    return TensorType(DType.INT64, x.shape)


@argsort.kernel
@in_float32
def _(x: Array, *, axis: int) -> Array:
    return np.argsort(x, axis, kind="stable")


def _position_type(x: Value, axis: int, keep: bool) -> TensorType:
    common_dtype(x, among=NUMBERS)
    expect(x.shape[axis] != 0, "the axis is empty")
    return TensorType(DType.INT64, replaced(x.shape, axis, *[1] * keep))


def _position_of(extreme: Callable[..., Value], x: Value, axis: int, keep: bool) -> Value:
    found = equal(x, extreme(x, axes=[axis], keep=True))
    found = found | is_nan(x) if x.dtype.is_float else found
    positions = iota(size=x.shape[axis])
    candidates = select(found, unsqueeze(positions, *range(1, x.rank - axis)), x.shape[axis])
    first = reduce_min(candidates, axes=[axis], keep=keep)
    if dims.at_most(1, x.shape[axis]):
        return first
    return gather(positions, first, axis=0)  # This fails if the axis turns out to be empty.


@composite.having(axiswise=True)
def argmax(x: Value, *, axis: Axis, keep: bool = False) -> TensorType:
    """The int64 position of the first NaN along `axis`, or else of the first greatest element."""
    return _position_type(x, axis, keep)


@argmax.kernel
@in_float32
def _(x: Array, *, axis: int, keep: bool) -> Any:
    return x.argmax(axis, keepdims=keep)


@argmax.decomposition
def _(x: Value, *, axis: int, keep: bool) -> Value:
    return _position_of(reduce_max, x, axis, keep)


@composite.having(axiswise=True)
def argmin(x: Value, *, axis: Axis, keep: bool = False) -> TensorType:
    """The int64 position of the first NaN along `axis`, or else of the first least element."""
    return _position_type(x, axis, keep)


@argmin.kernel
@in_float32
def _(x: Array, *, axis: int, keep: bool) -> Any:
    return x.argmin(axis, keepdims=keep)


@argmin.decomposition
def _(x: Value, *, axis: int, keep: bool) -> Value:
    return _position_of(reduce_min, x, axis, keep)


@composite.having(axiswise=True)
def top_k(x: Value, *, k: Dim, axis: Axis, largest: bool = True) -> tuple[TensorType, ...]:
    """The `k` greatest or least elements along `axis`, best first, and their int64 positions.

    Of equal elements the earlier is the better. NaN counts as greater than any number.
    """
    expect(not dims.at_most(x.shape[axis] + 1, k), f"cannot take {k} of {x.shape[axis]} elements")
    shape = replaced(x.shape, axis, k)
    return TensorType(common_dtype(x, among=NUMBERS), shape), TensorType(DType.INT64, shape)


@top_k.kernel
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
def _(x: Value, *, k: Dim, axis: int, largest: bool) -> tuple[Value, Value]:
    if largest:  # Negating would misplace NaN, and may overflow.
        last = x.shape[axis] - 1
        positions = last - narrow(argsort(flip(x, axis), axis=axis), axis, last, k, -1)
    else:
        positions = narrow(argsort(x, axis=axis), axis, 0, k)
    return gather_along(x, positions, axis=axis), positions


@composite
def nonzero(mask: Value) -> TensorType:
    """The int64 positions at which the bool vector `mask` is true, in order."""
    expect(mask.dtype is DType.BOOL and mask.rank == 1, f"needs a bool vector, not {mask.type}")
    return TensorType(DType.INT64, [None])


@nonzero.kernel
def _(mask: Array) -> Array:
    return np.flatnonzero(mask)


@nonzero.simplification
def _(mask: Value) -> Value | None:
    return None if mask.known is None else constant(np.flatnonzero(mask.known), DType.INT64)


@nonzero.decomposition
def _(mask: Value) -> Value:
    count = as_dim(reduce_sum(cast(mask, dtype=DType.INT64), axes=[0]))
    return narrow(argsort(~mask, axis=0), 0, 0, count)
