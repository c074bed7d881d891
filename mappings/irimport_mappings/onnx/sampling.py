"""Operators that read an image at positions which are themselves a tensor."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from irimport import Dim, DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

_FAR = 2.0**30
"""Positions are held within this, so that they can become integers."""


class Taps(NamedTuple):
    """The elements that make up each sample, and their shares, along a last axis."""

    indices: Value
    weights: Value


def taps_around(positions: Value, mode: str) -> Taps:
    """The elements around positions on one axis, whether or not the axis reaches that far."""
    positions = ops.unsqueeze(ops.clip(positions, -_FAR, _FAR), -1)
    if mode == "nearest":
        whole, weights = ops.round_even(positions), ops.full(positions.shape, 1, positions.dtype)
    else:
        steps = ops.constant([0, 1] if mode == "linear" else [-1, 0, 1, 2], positions.dtype)
        below = ops.floor(positions)
        whole, weights = below + steps, ops.interpolation_weights(positions - below - steps, mode)
    return Taps(ops.cast(whole, dtype=DType.INT64), weights)


def crossed(outer: Taps, inner: Taps, inner_length: Dim) -> Taps:
    """Each tap of one axis with each of the next, as indices into the two axes flattened."""
    indices = ops.unsqueeze(outer.indices * inner_length, -1) + ops.unsqueeze(inner.indices, -2)
    weights = ops.unsqueeze(outer.weights, -1) * ops.unsqueeze(inner.weights, -2)
    shape = (*indices.shape[:-2], indices.shape[-2] * indices.shape[-1])
    return Taps(ops.reshape(indices, shape=shape), ops.reshape(weights, shape=shape))


def pixels(x: Value) -> Value:
    """Images [batch, channels, ...] as a matrix with a row for each pixel."""
    batch, channels, *lengths = x.shape
    return ops.reshape(ops.move_axis(x, 1, -1), shape=(batch * dims.product(lengths), channels))


def blend(rows: Value, taps: Taps) -> Value:
    """The weighted sums of `rows`. Channels take the place of the taps."""
    return ops.squeeze(ops.unsqueeze(taps.weights, -2) @ ops.gather(rows, taps.indices, axis=0), -2)


def _sampled(x: Value, positions: Sequence[Value], mode: str, padding: str) -> Value:
    """[batch, points, channels] from images and, for each of their axes, [batch, points] places.

    `padding` is "zeros", "border", or a reflection about the outermost "centres" or "edges".
    """
    batch, channels, *lengths = x.shape
    images = ops.reshape(ops.iota(size=batch), shape=(batch, 1, 1))
    taps, rows = Taps(images, ops.full(images.shape, 1, x.dtype)), pixels(x)
    # One tap that is this far off makes the whole index negative, and that reads a row of zeros.
    nowhere = -dims.maximum(rows.shape[0], 1)
    for length, places in zip(lengths, positions, strict=True):
        indices, weights = taps_around(places, mode)
        if padding == "zeros":
            indices = ops.select((indices < 0) | (indices >= length), nowhere, indices)
        elif padding == "border":
            indices = ops.clip(indices, 0, length - 1)
        else:
            period = 2 * length if padding == "edges" else dims.maximum(2 * length - 2, 1)
            indices = ops.mod(indices, period)
            indices = ops.minimum(indices, period - (padding == "edges") - indices)
        taps = crossed(taps, Taps(indices, ops.cast(weights, dtype=x.dtype)), length)
        if padding == "zeros":
            taps = Taps(ops.maximum(taps.indices, -1), taps.weights)
    if padding == "zeros":
        rows = ops.concat(rows, ops.full((1, channels), 0, x.dtype), axis=0)
    if mode == "nearest":
        return ops.gather(rows, ops.squeeze(taps.indices, -1), axis=0)
    return blend(rows, taps)


@rules.lower("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: bool,
) -> Value:
    batch, channels, *lengths = x.shape
    if grid.rank != x.rank or not lengths:
        raise OperandError(f"the grid {grid.type} does not fit the images {x.type}")
    ops.require_equal(grid.shape[0], batch, "the grid and the images differ in their batch")
    ops.require_equal(grid.shape[-1], len(lengths), "the grid needs a coordinate for each axis")
    sizes = grid.shape[1:-1]
    points = ops.reshape(grid, shape=(batch, dims.product(sizes), len(lengths)))
    points = ops.cast(points, dtype=points.dtype.widened) + 1
    positions = []
    for axis, length in enumerate(lengths):
        place = ops.gather(points, ops.constant(-1 - axis), axis=2)
        positions.append(place / 2 * (length - 1) if align_corners else (place * length - 1) / 2)
    working = x.dtype.widened if x.dtype.is_float or mode == "nearest" else DType.FLOAT64
    mirror = "centres" if align_corners else "edges"
    padding = mirror if padding_mode == "reflection" else padding_mode
    samples = _sampled(ops.cast(x, dtype=working), positions, mode.removeprefix("bi"), padding)
    samples = ops.cast(ops.move_axis(samples, 2, 1), dtype=x.dtype)
    return ops.reshape(samples, shape=(batch, channels, *sizes))


def _lattice(axes: Sequence[Value]) -> Value:
    """Every combination of the elements of some vectors, as [len(axes), combinations]."""
    shape = [axis.size for axis in axes]
    planes = [
        ops.broadcast(ops.unsqueeze(axis, *range(1, len(axes) - index)), shape=shape)
        for index, axis in enumerate(axes)
    ]
    return ops.reshape(ops.stack(planes, 0), shape=(len(axes), dims.product(shape)))


@rules.lower("AffineGrid")
@ops.widened
def affine_grid(theta: Value, size: Value, *, align_corners: bool) -> Value:
    _, _, *sizes = ops.as_dims(size)
    count = len(sizes)

    def spaced(length: Dim) -> Value:
        doubled = ops.cast(ops.iota(size=length) * 2, dtype=theta.dtype)
        return (
            doubled / dims.maximum(length - 1, 1) if align_corners else (doubled + 1) / length
        ) - 1

    points = ops.flip(_lattice([spaced(length) for length in sizes]), 0)
    ops.require_equal(theta.shape[1], count, "theta needs a row for each axis")
    ops.require_equal(theta.shape[2], count + 1, "theta needs a column more than it has rows")
    linear, shift = ops.split(theta, 2, [count, 1])
    moved = ops.move_axis(linear @ points + shift, 1, 2)
    return ops.reshape(moved, shape=(theta.shape[0], *sizes, count))


@rules.lower("DeformConv")
@ops.widened
def deform_conv(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
) -> Value:
    batch, channels, *lengths = x.shape
    filters, _, *kernel = weight.shape
    rank = len(lengths)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads or [0] * (2 * rank)
    if min(group, offset_group, *strides, *dilations) < 1 or len(pads) != 2 * rank:
        raise InvalidModelError("the groups, strides, dilations or pads are not valid")
    for stated, actual in zip(kernel_shape or kernel, kernel, strict=True):
        ops.require_equal(stated, actual, "kernel_shape is not the shape of the weight")
    origins, spans = [], []
    for axis, (length, taps, stride, dilation) in enumerate(
        zip(lengths, kernel, strides, dilations, strict=True)
    ):
        size = (length + pads[axis] + pads[rank + axis] - dilation * (taps - 1) - 1) // stride + 1
        ops.require_equal(offset.shape[2 + axis], size, "the offsets do not fit the output")
        origins.append(ops.iota(size=offset.shape[2 + axis]) * stride - pads[axis])
        spans.append(ops.iota(size=taps) * dilation)

    images, taps, points = (
        batch * offset_group,
        dims.product(kernel),
        dims.product(offset.shape[2:]),
    )
    regular = ops.unsqueeze(ops.move_axis(_lattice(spans), 0, 1), 2) + _lattice(origins)
    places = ops.reshape(offset, shape=(images, taps, rank, points))
    places = places + ops.cast(regular, dtype=x.dtype)
    positions = [
        ops.reshape(ops.narrow(places, 2, axis, 1), shape=(images, taps * points))
        for axis in range(rank)
    ]
    grouped = ops.reshape(x, shape=(images, channels // offset_group, *lengths))
    samples = _sampled(grouped, positions, "linear", "zeros")
    if mask is not None:
        samples = samples * ops.reshape(mask, shape=(images, taps * points, 1))
    depth = channels // group * taps
    columns = ops.reshape(ops.move_axis(samples, 2, 1), shape=(batch, group, depth, points))
    result = ops.reshape(weight, shape=(group, filters // group, depth)) @ columns
    result = ops.reshape(result, shape=(batch, filters, *offset.shape[2:]))
    return result if bias is None else result + ops.reshape(bias, shape=(filters, *[1] * rank))
