"""Operators that read an image at positions which are themselves a tensor."""

from collections.abc import Mapping, Sequence
from typing import Literal

from irimport import Dim, InvalidModelError, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

_MODES: Mapping[str, Literal["nearest", "linear", "cubic"]] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@rules.lower("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: Literal["zeros", "border", "reflection"],
    align_corners: bool,
) -> Value:
    return ops.grid_sample(
        x, grid, mode=_MODES[mode], padding=padding_mode, align_corners=align_corners
    )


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
    linear, shift = ops.pieces(theta, 2, [count, 1])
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
    samples = ops.sample_at(grouped, positions, "linear", "zeros")
    if mask is not None:
        samples = samples * ops.reshape(mask, shape=(images, taps * points, 1))
    depth = channels // group * taps
    columns = ops.reshape(ops.move_axis(samples, 2, 1), shape=(batch, group, depth, points))
    result = ops.reshape(weight, shape=(group, filters // group, depth)) @ columns
    result = ops.reshape(result, shape=(batch, filters, *offset.shape[2:]))
    return result if bias is None else result + ops.reshape(bias, shape=(filters, *[1] * rank))
