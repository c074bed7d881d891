"""Reading images at positions that are themselves a tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, expect, same_dim
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.arithmetic import clip, floor, maximum, minimum, mod, round_even
from irimport.ops.math.casts import cast
from irimport.ops.math.logic import select
from irimport.ops.nn.channels import image_shape, image_type, in_either_layout
from irimport.ops.nn.resize import TAPS, interpolation_weights, tap_weights
from irimport.ops.tensor.constants import constant, full, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import concat, move_axis, reshape, squeeze, unsqueeze

__all__ = ["grid_sample", "sample_at"]

_FAR = 2.0**30
"""Positions are held within this, so that they can become integers."""


class Taps(NamedTuple):
    """The elements that make up each sample, and their shares, along a last axis."""

    indices: Value
    weights: Value


def taps_around(positions: Value, mode: str) -> Taps:
    """The elements around positions on one axis, whether or not the axis reaches that far."""
    positions = unsqueeze(clip(positions, -_FAR, _FAR), -1)
    if mode == "nearest":
        whole, weights = round_even(positions), full(positions.shape, 1, positions.dtype)
    else:
        steps, below = constant(TAPS[mode], positions.dtype), floor(positions)
        whole, weights = below + steps, interpolation_weights(positions - below - steps, mode)
    return Taps(cast(whole, dtype=DType.INT64), weights)


def crossed(outer: Taps, inner: Taps, inner_length: Dim) -> Taps:
    """Each tap of one axis with each of the next, as indices into the two axes flattened."""
    indices = unsqueeze(outer.indices * inner_length, -1) + unsqueeze(inner.indices, -2)
    weights = unsqueeze(outer.weights, -1) * unsqueeze(inner.weights, -2)
    shape = (*indices.shape[:-2], indices.shape[-2] * indices.shape[-1])
    return Taps(reshape(indices, shape=shape), reshape(weights, shape=shape))


def pixels(x: Value) -> Value:
    """Images [batch, channels, ...] as a matrix with a row for each pixel."""
    batch, channels, *lengths = x.shape
    return reshape(move_axis(x, 1, -1), shape=(batch * dims.product(lengths), channels))


def blend(rows: Value, taps: Taps) -> Value:
    """The weighted sums of `rows`. Channels take the place of the taps."""
    return squeeze(unsqueeze(taps.weights, -2) @ gather(rows, taps.indices, axis=0), -2)


def _period(length: Dim, padding: str) -> Dim:
    """After how many pixels a reflected axis repeats."""
    return 2 * length if padding == "edges" else dims.maximum(2 * length - 2, 1)


def sample_at(x: Value, positions: Sequence[Value], mode: str, padding: str) -> Value:
    """[batch, points, channels] from images and, for each of their axes, [batch, points] places.

    The places count pixels. `mode` is that of `grid_sample`, and `padding` is "zeros", "border",
    or a reflection about the outermost "centres" or "edges".
    """
    batch, channels, *lengths = x.shape
    images = reshape(iota(size=batch), shape=(batch, 1, 1))
    taps, rows = Taps(images, full(images.shape, 1, x.dtype)), pixels(x)
    # One tap that is this far off makes the whole index negative, and that reads a row of zeros.
    nowhere = -dims.maximum(rows.shape[0], 1)
    for length, places in zip(lengths, positions, strict=True):
        indices, weights = taps_around(places, mode)
        if padding == "zeros":
            indices = select((indices < 0) | (indices >= length), nowhere, indices)
        elif padding == "border":
            indices = clip(indices, 0, length - 1)
        else:
            period = _period(length, padding)
            indices = mod(indices, period)
            indices = minimum(indices, period - (padding == "edges") - indices)
        taps = crossed(taps, Taps(indices, cast(weights, dtype=x.dtype)), length)
        if padding == "zeros":
            taps = Taps(maximum(taps.indices, -1), taps.weights)
    if padding == "zeros":
        rows = concat(rows, full((1, channels), 0, x.dtype), axis=0)
    if mode == "nearest":
        return gather(rows, squeeze(taps.indices, -1), axis=0)
    return blend(rows, taps)


@composite.having(variants=("channels_last",))
def grid_sample(
    x: Value,
    grid: Floats,
    *,
    mode: Literal["nearest", "linear", "cubic"] = "linear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
    channels_last: bool = False,
) -> TensorType:
    """Images read at the points of a float `grid` [batch, *sizes, axes], last axis first.

    -1 and 1 are the outer edges of an image, or with `align_corners` the centres of its outermost
    pixels. `padding` tells what the pixels beyond are. The nearest of two is the even one.
    """
    expect(grid.rank == x.rank > 2, f"the grid {grid.type} does not fit the images {x.type}")
    batch, channels, *lengths = image_shape(x, channels_last)
    same_dim(grid.shape[0], batch, "the batches of the grid and the images")
    same_dim(grid.shape[-1], len(lengths), "the numbers of coordinates and of axes")
    return image_type(x.dtype, (batch, channels, *grid.shape[1:-1]), channels_last)


def _in_pixels(coordinates: Any, length: Dim, align_corners: bool) -> Any:
    shifted = coordinates + 1
    return shifted / 2 * (length - 1) if align_corners else (shifted * length - 1) / 2


def _working(dtype: DType, mode: str) -> DType:
    return dtype.widened if dtype.is_float or mode == "nearest" else DType.FLOAT64


def _beyond(padding: str, align_corners: bool) -> str:
    return padding if padding != "reflection" else "centres" if align_corners else "edges"


def array_taps(positions: Array, mode: str) -> list[tuple[Array, Array]]:
    """For each tap around `positions` on one axis, its indices and its shares."""
    positions = positions.clip(-_FAR, _FAR)
    if mode == "nearest":
        return [(np.rint(positions).astype(np.int64), np.ones_like(positions))]
    below = np.floor(positions)
    whole, fraction = below.astype(np.int64), positions - below
    return [(whole + tap, tap_weights(np, fraction - tap, mode)) for tap in TAPS[mode]]


def _padded(indices: Array, length: int, padding: str) -> Array:
    """Indices into an axis that has a pixel of zeros after its `length`."""
    if padding == "zeros":
        return np.where((indices < 0) | (indices >= length), length, indices)
    if padding == "border":
        return indices.clip(0, length - 1)
    period: Any = _period(length, padding)
    indices = indices % period
    return np.asarray(np.minimum(indices, period - (padding == "edges") - indices))


@grid_sample.kernel
@in_either_layout
def _(x: Array, grid: Array, *, mode: str, padding: str, align_corners: bool) -> Any:
    (batch, channels, *lengths), sizes = x.shape, grid.shape[1:-1]
    if (grid.shape[0], grid.shape[-1]) != (batch, len(lengths)):
        raise ValueError(f"the grid {list(grid.shape)} does not fit the images {list(x.shape)}")
    working, padding = (
        _working(DType.from_numpy(x.dtype), mode).numpy,
        _beyond(padding, align_corners),
    )
    framed = np.full(
        (batch, *(n + 1 for n in lengths), channels), "" if x.dtype == object else 0, working
    )
    framed[(slice(None), *map(slice, lengths))] = np.moveaxis(x, 1, -1)
    rows = framed.reshape(math.prod(framed.shape[:-1]), channels)
    grid = grid.astype(DType.from_numpy(grid.dtype).widened.numpy, copy=False)
    axes = []
    for axis, length in enumerate(lengths):
        taps = array_taps(_in_pixels(grid[..., -1 - axis], length, align_corners), mode)
        stride = math.prod(framed.shape[axis + 2 : -1])
        axes.append([(_padded(at, length, padding) * stride, share) for at, share in taps])
    images = np.arange(batch).reshape(batch, *[1] * len(sizes)) * math.prod(framed.shape[1:-1])
    total: Any = None
    for corner in itertools.product(*axes):
        term = rows.take(sum((at for at, _ in corner), images), axis=0)
        if mode != "nearest":
            term *= np.expand_dims(math.prod(share for _, share in corner), -1)
        total = term if total is None else np.add(total, term, out=total)
    return np.moveaxis(total, -1, 1)


@grid_sample.decomposition
@in_either_layout
def _(x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool) -> Value:
    (batch, channels, *lengths), sizes = x.shape, grid.shape[1:-1]
    points = reshape(grid, shape=(batch, dims.product(sizes), len(lengths)))
    points = cast(points, dtype=points.dtype.widened)
    positions = [
        _in_pixels(gather(points, constant(-1 - axis), axis=2), length, align_corners)
        for axis, length in enumerate(lengths)
    ]
    wide = cast(x, dtype=_working(x.dtype, mode))
    samples = sample_at(wide, positions, mode, _beyond(padding, align_corners))
    return reshape(cast(move_axis(samples, 2, 1), dtype=x.dtype), shape=(batch, channels, *sizes))
