"""Resizing images."""

from typing import Literal

from irimport import Dim, DType, InvalidModelError, OperandError, RuleSet, Value, dims, ops
from irimport_mappings.tflite.windows import channels_first, channels_last

rules = RuleSet("tflite")

_ONE = 2**10
"""The kernels for signed integers measure positions in 1024ths of a pixel."""


def _coordinates(
    align_corners: bool, half_pixel: bool
) -> Literal["align_corners", "half_pixel", "asymmetric"]:
    return "align_corners" if align_corners else "half_pixel" if half_pixel else "asymmetric"


def _sizes(x: Value, size: Value) -> tuple[Dim, ...]:
    sizes = ops.as_dims(size)
    if x.rank != 4 or len(sizes) != 2:
        raise OperandError(f"needs images of rank 4 and two sizes, not {x.type} and {size.type}")
    return sizes


def _spans(old: Dim, new: Dim, align_corners: bool) -> tuple[Dim, Dim]:
    """The two lengths that are laid over one another."""
    ends = dims.minimum(dims.maximum(new - 1, 0), 1) if align_corners else 0
    return old - ends, new - ends


@rules.lower("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    if align_corners and half_pixel_centers:
        raise InvalidModelError("align_corners and half_pixel_centers exclude one another")
    sizes = _sizes(x, size)
    if x.dtype in (DType.INT8, DType.INT16):
        y = ops.cast(x, dtype=DType.INT32 if x.dtype is DType.INT8 else DType.INT64)
        for axis, new in enumerate(sizes, 1):
            y = _interpolated(y, axis, new, align_corners, half_pixel_centers)
        return ops.cast((y + ops.sign(y) * (_ONE**2 // 2)) / _ONE**2, dtype=x.dtype)
    reals = channels_first(x if x.dtype.is_float else ops.cast(x, dtype=DType.FLOAT32))
    coordinates = _coordinates(align_corners, half_pixel_centers)
    y = channels_last(
        ops.resize(reals, axes=[2, 3], sizes=sizes, mode="linear", coordinates=coordinates)
    )
    return y if x.dtype.is_float else ops.cast(y + 0.5, dtype=x.dtype)


def _interpolated(x: Value, axis: int, new: Dim, align_corners: bool, half_pixel: bool) -> Value:
    """Integers resized along one axis, times `_ONE`."""
    old = x.shape[axis]
    source, target = _spans(old, new, align_corners)
    step = (_ONE * source + target // 2) // target
    places = ops.iota(size=new) * step + (step // 2 - _ONE // 2 if half_pixel else 0)
    lower = ops.clip(places / _ONE, 0, old - 1)
    upper = ops.minimum((places + (_ONE - 1)) / _ONE, old - 1)
    share = ops.reshape(
        ops.cast(places - lower * _ONE, dtype=x.dtype), shape=[new, *[1] * (3 - axis)]
    )
    return (
        ops.gather(x, lower, axis=axis) * (_ONE - share) + ops.gather(x, upper, axis=axis) * share
    )


@rules.lower("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(
    x: Value, size: Value, *, align_corners: bool, half_pixel_centers: bool
) -> Value:
    sizes = _sizes(x, size)
    if not align_corners and all(
        new in (old * 2**k for k in range(6)) for old, new in zip(x.shape[1:3], sizes, strict=True)
    ):
        # Only at such ratios is it certain that float32 finds the same pixels by either formula.
        y = ops.resize(
            channels_first(x), axes=[2, 3], sizes=sizes, mode="floor", coordinates="asymmetric"
        )
        return channels_last(y)
    for axis, new in enumerate(sizes, 1):
        source, target = (
            ops.as_value(n, DType.FLOAT32) for n in _spans(x.shape[axis], new, align_corners)
        )
        pixels = ops.cast(ops.iota(size=new), dtype=DType.FLOAT32) + 0.5 * half_pixel_centers
        places = ops.cast(
            ops.floor(pixels * (source / target) + 0.5 * align_corners), dtype=DType.INT64
        )
        x = ops.gather(x, ops.minimum(places, x.shape[axis] - 1), axis=axis)
    return x
