"""Sliding windows over a batch of channels, [batch, channels, *spatial].

Along each spatial axis, `before` and `after` elements of padding are added. A window then starts
at every multiple of the stride where it fits, and its taps lie a dilation apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from irimport.core.graph import Operand, Value
from irimport.core.type_rules import expect
from irimport.ir import Array, Dim, dims
from irimport.ops.tensor.constants import full, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import reshape, strided_slice, transpose, unsqueeze
from irimport.ops.tensor.padding import pad, pad_kernel
from irimport.ops.tensor.scatter import scatter_add

__all__ = ["fold", "unfold"]

D = TypeVar("D", int, Dim)


def check_windows(
    rank: int,
    window: Sequence[Dim],
    strides: Sequence[Dim],
    dilations: Sequence[Dim],
    *pads: Sequence[Dim],
) -> None:
    """Raise `OperandError` unless the parameters suit an operand of `rank`."""
    expect(rank > 2, "needs a batch of channels with at least one spatial axis")
    lengths = {len(row) for row in (window, strides, dilations, *pads)}
    expect(lengths == {rank - 2}, f"the window does not have {rank - 2} spatial axes")
    least = any(dims.at_most(n, 0) for n in (*window, *strides, *dilations))
    expect(not least, "the window's sizes, strides and dilations must be positive")


def window_counts(
    sizes: Sequence[D],
    window: Sequence[D],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[D],
    after: Sequence[D],
) -> list[D]:
    """How many windows fit along each of the spatial axes of `sizes`."""
    rows = zip(sizes, window, strides, dilations, before, after, strict=True)
    return [(b + n + a - (k - 1) * d - 1 + s) // s for n, k, s, d, b, a in rows]


def slid(
    x: Value,
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> list[Dim]:
    """The `window_counts` of an operand, once the parameters are checked."""
    check_windows(x.rank, window, strides, dilations, before, after)
    expect(not any(dims.at_most(n, -1) for n in (*before, *after)), "the padding is negative")
    counts = window_counts(x.shape[2:], window, strides, dilations, before, after)
    expect(not any(dims.at_most(n, -1) for n in counts), f"the window does not fit in {x.type}")
    return counts


def padded(x: Value, fill: Operand | None, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    """`x` with its spatial axes padded."""
    return pad(x, fill, before=(0, 0, *before), after=(0, 0, *after))


def padded_array(x: Array, fill: Any, before: Sequence[int], after: Sequence[int]) -> Array:
    """The NumPy counterpart of `padded`."""
    return pad_kernel(x, fill, before=(0, 0, *before), after=(0, 0, *after))


def window_view(
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    *,
    writeable: bool = False,
) -> Array:
    """The windows over the last axes of `x`, as a view [..., *window, *counts]."""
    lead, none = x.ndim - len(window), [0] * len(window)
    counts = window_counts(x.shape[lead:], window, strides, dilations, none, none)
    if min(*window, *strides, *dilations) < 1 or min(counts) < 0:
        raise ValueError(f"a window of {list(window)} does not fit in {list(x.shape[lead:])}")
    # Along an axis with one element the step is never taken, and may be too large to represent.
    rows = zip((*window, *counts), (*dilations, *strides), x.strides[lead:] * 2, strict=True)
    steps = [step * pitch if size > 1 else 0 for size, step, pitch in rows]
    return np.lib.stride_tricks.as_strided(
        x, (*x.shape[:lead], *window, *counts), (*x.strides[:lead], *steps), writeable=writeable
    )


def _grid(sizes: Sequence[Dim], counts: Sequence[Dim], steps: Sequence[int]) -> Value:
    """The row-major positions in `sizes` of `counts` points that lie `steps` apart."""
    total = None
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True)):
        pitch, line = step * dims.product(sizes[axis + 1 :]), iota(size=count)
        line = line if 1 in (pitch, count) else line * pitch
        total = line if total is None else unsqueeze(total, -1) + line
    assert total is not None
    return reshape(total, shape=[total.size])


def tap_positions(
    sizes: Sequence[Dim],
    window: Sequence[Dim],
    counts: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """The row-major position in `sizes` of each tap of each window, as a matrix [taps, windows]."""
    return unsqueeze(_grid(sizes, window, dilations), 1) + _grid(sizes, counts, strides)


def unfold(
    x: Value,
    fill: Operand | None = None,
    *,
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> Value:
    """What the windows over `x` hold, as [batch, channels, taps, windows], padded with `fill`."""
    counts = slid(x, window, strides, dilations, before, after)
    x = padded(x, fill, before, after)
    lead, sizes = x.shape[:2], x.shape[2:]
    if all(size == 1 for size in window):
        axes, starts = range(2, x.rank), [0] * len(sizes)
        x = strided_slice(x, axes=axes, starts=starts, sizes=counts, steps=strides)
        return reshape(x, shape=(*lead, 1, dims.product(counts)))
    flat = reshape(x, shape=(*lead, dims.product(sizes)))
    return gather(flat, tap_positions(sizes, window, counts, strides, dilations), axis=2)


def fold(
    columns: Value,
    *,
    sizes: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """Windows laid out as by `unfold`, added up in their places in [batch, channels, *sizes]."""
    check_windows(len(sizes) + 2, window, strides, dilations)
    none: list[Dim] = [0] * len(sizes)
    counts = window_counts(sizes, window, strides, dilations, none, none)
    positions = tap_positions(sizes, window, counts, strides, dilations)
    lead = columns.shape[:2]
    rows = transpose(reshape(columns, shape=(*lead, positions.size)), perm=(2, 0, 1))
    zeros = full((dims.product(sizes), *lead), 0, columns.dtype)
    total = scatter_add(zeros, reshape(positions, shape=[positions.size]), rows)
    return reshape(transpose(total, perm=(1, 2, 0)), shape=(*lead, *sizes))
