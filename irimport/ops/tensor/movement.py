"""Ops that rearrange elements without computing any, and shorthands for them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from irimport.core.declaration import composite, primitive
from irimport.core.folding import fold_dims, is_small
from irimport.core.graph import Value
from irimport.core.signature import Axes, Axis, normalize_axes, normalize_axis
from irimport.core.type_rules import (
    broadcast_shapes,
    common_dtype,
    expect,
    expect_broadcasts_to,
    note_meeting,
    replaced,
    same_dim,
)
from irimport.core.views import viewed
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ir.errors import OperandError
from irimport.ir.types import shape_text

__all__ = [
    "broadcast",
    "broadcast_shapes",
    "concat",
    "flip",
    "move_axis",
    "narrow",
    "normalize_axes",
    "normalize_axis",
    "pieces",
    "reshape",
    "split",
    "squeeze",
    "stack",
    "strided_slice",
    "transpose",
    "unsqueeze",
]


@primitive.having(view=True)
def reshape(x: Value, *, shape: Sequence[Dim]) -> TensorType:
    """The elements of `x`, in row-major order, in `shape`. No dimension has a special meaning."""
    if x.has_rank:
        before, after = x.size, dims.product(shape)
        if dims.differ(before, after):
            raise OperandError(f"{x.type} does not have the size of {shape_text(shape)}")
        note_meeting(before, after, is_required=False)  # A reshape may be merged away.
    return TensorType(x.dtype, shape)


@reshape.kernel
def _(x: Array, *, shape: Sequence[int]) -> Array:
    result = x.reshape(shape)
    if result.shape != shape:
        raise ValueError(f"{list(shape)} has a negative dimension")
    return result


@reshape.simplification
def _(x: Value, *, shape: Sequence[Dim]) -> Value | None:
    if x.tensor_type.shape == shape:
        return x
    if x.symbolic is None or not is_small(TensorType(x.dtype, shape)):
        return None
    return fold_dims(lambda content: content.reshape(shape), x)


@primitive.having(view=True)
def transpose(x: Value, *, perm: Axes) -> TensorType:
    """`x` with axis `perm[i]` as its axis i."""
    expect(len(perm) == x.rank, "the permutation must name every axis")
    return TensorType(x.dtype, [x.shape[axis] for axis in perm])


@transpose.kernel
def _(x: Array, *, perm: Sequence[int]) -> Array:
    return x.transpose(perm)


@transpose.simplification
def _(x: Value, *, perm: Sequence[int]) -> Value | None:
    if perm == tuple(range(x.rank)):
        return x
    return None if x.symbolic is None else fold_dims(lambda content: content.transpose(perm), x)


@primitive.having(view=True, axiswise=True, per_axis=("shape",))
def broadcast(x: Value, *, shape: Sequence[Dim]) -> TensorType:
    """`x` repeated along new leading axes, and along those of size 1, to fill `shape`."""
    expect_broadcasts_to(x, shape, "operand")
    return TensorType(x.dtype, shape)


@broadcast.kernel
def _(x: Array, *, shape: Sequence[int]) -> Array:
    return np.broadcast_to(x, shape)


@broadcast.simplification
def _(x: Value, *, shape: Sequence[Dim]) -> Value | None:
    if x.shape == shape:
        return x
    if x.symbolic is None or not is_small(TensorType(x.dtype, shape)):
        return None
    return fold_dims(lambda content: np.broadcast_to(content, shape), x)  # type: ignore[arg-type]


@primitive.having(view=True, axiswise=True)
def strided_slice(
    x: Value, *, axes: Axes, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[Dim]
) -> TensorType:
    """Along each of `axes`, the elements `start + i * step` for i below `size`.

    All of them lie inside `x`. A step may be negative, and is not 0.
    """
    shape = list(x.shape)
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        expect(step != 0, "a step is 0")
        if dims.at_most(1, size):
            for end in (start, start + (size - 1) * step):
                outside = dims.at_most(end, -1) or dims.at_most(shape[axis], end)
                expect(not outside, "the slice reaches outside the tensor")
        shape[axis] = size
    return TensorType(x.dtype, shape)


@strided_slice.kernel
def _slice_array(
    x: Array,
    *,
    axes: Sequence[int],
    starts: Sequence[int],
    sizes: Sequence[int],
    steps: Sequence[int],
) -> Array:
    index = [slice(None)] * x.ndim
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        last = start + (size - 1) * step
        if size < 0 or (size and not (0 <= start < x.shape[axis] and 0 <= last < x.shape[axis])):
            raise IndexError(f"{size} elements from {start} do not fit in {x.shape[axis]}")
        stop = start + size * step
        index[axis] = slice(start, stop if stop >= 0 else None, step) if size else slice(0)
    return x[tuple(index)]


@strided_slice.simplification
def _(
    x: Value,
    *,
    axes: Sequence[int],
    starts: Sequence[Dim],
    sizes: Sequence[Dim],
    steps: Sequence[Dim],
) -> Value | None:
    rows = zip(axes, starts, sizes, steps, strict=True)
    cuts = [row for row in rows if row[1:] != (0, x.shape[row[0]], 1)]
    if not cuts:
        return x
    kept = dict(zip(("axes", "starts", "sizes", "steps"), zip(*cuts, strict=True), strict=True))
    if len(cuts) < len(axes):
        return strided_slice(x, **kept)
    if all(isinstance(number, int) for cut in cuts for number in cut):
        return fold_dims(lambda content: _slice_array(content, **kept), x)
    return None


@primitive.having(axiswise=True, selecting=True)
def concat(*xs: Value, axis: Axis) -> TensorType:
    """`xs` joined along `axis`."""
    shape = list(xs[0].shape)
    for x in xs[1:]:
        expect(x.rank == len(shape), "the operands differ in rank")
        for index, dim in enumerate(x.shape):
            shape[index] = shape[index] + dim if index == axis else same_dim(shape[index], dim)
    shape[axis] = dims.simplified(shape[axis])
    return TensorType(common_dtype(*xs), shape)


@concat.kernel
def _(*xs: Array, axis: int) -> Array:
    return np.concatenate(xs, axis)


@concat.simplification
def _(*xs: Value, axis: int) -> Value | None:
    filled = [x for x in xs if x.shape[axis] != 0] or xs[:1]
    if len(filled) == 1:
        return filled[0]
    return fold_dims(lambda *contents: np.concatenate(contents, axis), *xs)


def unsqueeze(x: Value, *axes: int) -> Value:
    """`x` with an axis of size 1 at each of `axes`, which count in the result."""
    shape = list(x.shape)
    for axis in sorted(normalize_axes(axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape=shape)


def squeeze(x: Value, *axes: int) -> Value:
    """`x` without `axes`, each of which has size 1."""
    dropped = normalize_axes(axes, x.rank)
    for axis in dropped:
        if dims.differ(x.shape[axis], 1):
            raise OperandError(f"axis {axis} of {x.type} cannot be squeezed out")
    return reshape(x, shape=[dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def move_axis(x: Value, source: int, destination: int) -> Value:
    """`x` with one axis moved, and the others in their order."""
    perm = list(range(x.rank))
    perm.insert(normalize_axis(destination, x.rank), perm.pop(normalize_axis(source, x.rank)))
    return transpose(x, perm=perm)


def narrow(x: Value, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Value:
    """`size` elements along one axis, from `start`."""
    return strided_slice(x, axes=[axis], starts=[start], sizes=[size], steps=[step])


def flip(x: Value, *axes: int) -> Value:
    """`x` reversed along `axes`."""
    sizes = [x.shape[axis] for axis in normalize_axes(axes, x.rank)]
    starts = [size - 1 for size in sizes]
    return strided_slice(x, axes=axes, starts=starts, sizes=sizes, steps=[-1] * len(axes))


@composite.having(view=True, axiswise=True)
def split(x: Value, *, axis: Axis, sizes: Sequence[Dim]) -> tuple[TensorType, ...]:
    """Consecutive pieces of `sizes` along `axis`, which add up to the whole."""
    same_dim(dims.simplified(sum(sizes)), x.shape[axis], "the sizes of all pieces and of the whole")
    return tuple(TensorType(x.dtype, replaced(x.shape, axis, size)) for size in sizes)


@split.kernel
def _(x: Array, *, axis: int, sizes: Sequence[int]) -> list[Array]:
    if min(sizes) < 0 or sum(sizes) != x.shape[axis]:
        raise ValueError(f"pieces of {list(sizes)} do not add up to {x.shape[axis]}")
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(slice(None),) * axis + (slice(*pair),)] for pair in bounds]


@split.decomposition
def _slices(x: Value, *, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


@split.simplification
def _(x: Value, *, axis: int, sizes: Sequence[Dim]) -> list[Value] | None:
    """Shapes and weights are sliced, so that each piece folds, or goes unused, by itself."""
    is_fixed = x.symbolic is not None or viewed(x).initializer is not None
    return _slices(x, axis=axis, sizes=sizes) if is_fixed or len(sizes) < 2 else None


def pieces(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    """Consecutive pieces of `sizes` along `axis`. They need not reach its end."""
    is_whole = sum(sizes) == x.shape[normalize_axis(axis, x.rank)]
    return list((split if is_whole else _slices)(x, axis=axis, sizes=sizes))


def stack(xs: Sequence[Value], axis: int) -> Value:
    """`xs` joined along a new axis."""
    return concat(*(unsqueeze(x, axis) for x in xs), axis=axis)
