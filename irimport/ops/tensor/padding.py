"""Extending and cropping a tensor at its edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Operand, Value
from irimport.core.type_rules import common_dtype, expect
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.arithmetic import clip, minimum, mod, sub
from irimport.ops.tensor.constants import constant, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import broadcast, concat, narrow

__all__ = ["pad"]

Mode: TypeAlias = Literal["constant", "edge", "reflect", "wrap"]


@composite.having(axiswise=True, per_axis=("before", "after"))
def pad(
    x: Value,
    fill: Operand | None = None,
    *,
    before: Sequence[Dim],
    after: Sequence[Dim],
    mode: Mode = "constant",
) -> TensorType:
    """`x` with `before[i]` and `after[i]` more elements at the two ends of axis i.

    A negative amount crops, and does so first. New elements are the scalar `fill` (by default
    zero) in mode "constant", and are taken from what is left of `x` in the others, as in NumPy.
    """
    expect(len(before) == len(after) == x.rank, "needs two amounts for each axis")
    if isinstance(fill, Value):
        common_dtype(x, fill)
        expect(fill.rank == 0 and mode == "constant", "only a constant scalar can be the fill")
    return TensorType(x.dtype, [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)])


def _parts(size: Dim, before: Dim, after: Dim) -> tuple[Dim, Dim, Dim, Dim]:
    """Where the kept elements start, and how many are added before, kept, and added after."""
    total, start = before + size + after, dims.maximum(-before, 0)
    kept = dims.maximum(size - start - dims.maximum(-after, 0), 0)
    leading = dims.maximum(before, 0)
    if not dims.at_most(0, after):
        leading = dims.minimum(leading, total)
    return start, leading, kept, total - leading - kept


@pad.kernel
def pad_kernel(
    x: Array, fill: Any, *, before: Sequence[int], after: Sequence[int], mode: Mode = "constant"
) -> Array:
    """The NumPy reference of `pad`."""
    if not any(before) and not any(after):
        return x
    shape, kept, inner = [], [], []
    for size, low, high in zip(x.shape, before, after, strict=True):
        count = max(size + min(low, 0) + min(high, 0), 0)
        shape.append(low + size + high)
        kept.append(slice(max(-low, 0), max(-low, 0) + count))
        inner.append(slice(max(low, 0), max(low, 0) + count))
    x = x[tuple(kept)]
    if mode != "constant" and min(shape) > 0:
        widths = [(max(low, 0), max(high, 0)) for low, high in zip(before, after, strict=True)]
        return np.pad(x, widths, mode)
    if fill is None and x.dtype != object:
        result = np.zeros(shape, x.dtype)
    else:
        result = np.full(shape, "" if fill is None else fill, x.dtype)
    result[tuple(inner)] = x
    return result


@pad.simplification
def _(
    x: Value, fill: Value | None, *, before: Sequence[Dim], after: Sequence[Dim], mode: Mode
) -> Value | None:
    return x if all(amount == 0 for amount in (*before, *after)) else None


@pad.decomposition
def _(
    x: Value, fill: Value | None, *, before: Sequence[Dim], after: Sequence[Dim], mode: Mode
) -> Value:
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        start, leading, kept, trailing = _parts(x.shape[axis], low, high)
        total = low + x.shape[axis] + high
        x = narrow(x, axis, start, kept)
        if leading == 0 and trailing == 0:
            continue
        if mode == "constant":
            x = concat(
                _filled(x, fill, axis, leading), x, _filled(x, fill, axis, trailing), axis=axis
            )
        else:
            x = gather(x, _sources(iota(size=total) - leading, kept, mode), axis=axis)
    return x


def _filled(x: Value, fill: Value | None, axis: int, size: Dim) -> Value:
    if fill is None:
        fill = constant("" if x.dtype is DType.STRING else 0, x.dtype)
    return broadcast(fill, shape=(*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _sources(positions: Value, size: Dim, mode: Mode) -> Value:
    """Which of `size` elements stands at each position, inside or outside them."""
    if mode == "edge":
        return clip(positions, 0, dims.maximum(size - 1, 0))
    if mode == "wrap":
        return mod(positions, dims.maximum(size, 1))
    period = dims.maximum(2 * size - 2, 1)
    phase = mod(positions, period)
    return minimum(phase, sub(period, phase))
