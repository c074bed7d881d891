"""Axes that are given as a tensor, and so may arrive at run time."""

import itertools
from collections.abc import Callable

from irimport import Dim, DType, Value, dims, ops


def with_axes(axes: Value, rank: int, emit: Callable[[tuple[int, ...]], Value]) -> Value:
    """`emit` for a set of axes, counted from the start. Run-time ones get a branch for each set."""
    known = ops.as_ints(axes)
    if known is not None:
        return emit(ops.normalize_axes(known, rank))
    given = [from_start(axis, rank) for axis in ops.as_dims(axes)]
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
    if all(isinstance(axis, int) for axis in given):
        given = ops.normalize_axes([axis for axis in given if isinstance(axis, int)], rank)
    else:
        listed = ops.as_value(given)
        ops.require((listed >= -rank) & (listed < rank), "an axis is out of range")
    result = [default] * rank
    for axis, value in zip(given, values, strict=True):
        position = from_start(axis, rank)
        result = [dims.if_zero(position - i, value, old) for i, old in enumerate(result)]
    return result
