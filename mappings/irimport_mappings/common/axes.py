"""Axes that are given as a tensor, and so may arrive at run time."""

import itertools
import math
from collections.abc import Callable

from irimport import Dim, DType, UnsupportedError, Value, dims, ops

_MAX_BRANCHES = 256
"""Enough for any set of axes up to rank 10."""


def with_axes(axes: Value, rank: int, emit: Callable[[tuple[int, ...]], Value]) -> Value:
    """`emit` for a set of axes, counted from the start. Run-time ones get a branch for each set."""
    known = ops.as_ints(axes)
    if known is not None:
        return emit(ops.normalize_axes(known, rank))
    given = [from_start(axis, rank) for axis in ops.as_dims(axes)]
    if math.comb(rank, len(given)) > _MAX_BRANCHES:
        raise UnsupportedError(f"the axes must be a constant for a tensor of rank {rank}")
    bits = ops.shift_left(1, ops.as_value(given, DType.INT64))
    sets = {
        sum(1 << axis for axis in s): s for s in itertools.combinations(range(rank), len(given))
    }
    chosen = ops.as_dim(ops.reduce_sum(bits, axes=[0]))
    return ops.switch(chosen, sets, lambda key: [emit(sets[key])], "the list of axes")[0]


def with_axis(axis: Value, rank: int, emit: Callable[[int], Value]) -> Value:
    """`emit` for one axis, counted from the start."""
    return with_axes(ops.reshape(axis, shape=[1]), rank, lambda axes: emit(axes[0]))


def from_start(index: Dim, size: Dim) -> Dim:
    """An axis or a position that may count from the end, counted from the start."""
    return dims.if_negative(index, index + size, index)


def spread(axes: Value | None, rank: int, values: tuple[Dim, ...], default: Dim) -> list[Dim]:
    """A value for every axis: `values` at `axes` (by default the first ones), else `default`."""
    given = ops.as_dims(axes) if axes else tuple(range(len(values)))
    known = [axis for axis in given if isinstance(axis, int)]
    if len(known) < len(given):
        defaults = ops.full([rank], default, DType.INT64)
        return list(ops.as_dims(ops.scatter(defaults, ops.as_value(given), ops.as_value(values))))
    by_axis = dict(zip(ops.normalize_axes(known, rank), values, strict=True))
    return [by_axis.get(axis, default) for axis in range(rank)]
