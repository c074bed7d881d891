"""Resizing and sampling images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import Dim, DType, NodeContext, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.axes import along
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.sizes import floored

rules = RuleSet("pt2")

_NEAREST = [
    f"{name}{rank}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for rank in "123"
]
_SMOOTH = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
_RESIZES = [*_NEAREST, *_SMOOTH, "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"]


@lower(rules, " ".join(f"{name}.vec" for name in _RESIZES))
def interpolate(
    x: Value,
    *,
    node: NodeContext,
    output_size: Sequence[Dim] | None = None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
) -> Value:
    if output_size is not None:
        return _resized(x, node, output_size, [None] * len(output_size), align_corners)
    pairs = zip(x.shape[2:], scale_factors or (), strict=True)
    sizes = [
        ops.as_dim(floored(ops.as_value(size, DType.FLOAT64) * scale)) for size, scale in pairs
    ]
    return _resized(x, node, sizes, scale_factors or (), align_corners)


@lower(rules, " ".join(_RESIZES))
def upsample(
    x: Value,
    *,
    node: NodeContext,
    output_size: Sequence[Dim],
    align_corners: bool = False,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Value:
    given = [scales_d, scales_h, scales_w or scales][-len(output_size) :]
    return _resized(x, node, output_size, given, align_corners)


def _resized(
    x: Value, node: NodeContext, sizes: Sequence[Dim], scales: Sequence[float | None], aligned: bool
) -> Value:
    name, axes = node.source.op_type, range(2, x.rank)
    if "nearest" in name:
        return _nearest(x, sizes, scales, 0.5 if "exact" in name else 0)
    if not x.dtype.is_float:
        raise UnsupportedError(f"{x.dtype} is not interpolated. Convert the image to a float first")
    mode: Any = "cubic" if "cubic" in name else "linear"
    if "_aa" in name:
        for axis, size, scale in zip(axes, sizes, scales, strict=True):
            x = _antialiased(x, axis=axis, size=size, scale=scale, mode=mode, aligned=aligned)
        return x
    coordinates: Any = "align_corners" if aligned else "half_pixel"
    # PyTorch ignores the scale of an axis whose size stays, in the linear modes.
    given = {
        axis: (size, scale)
        for axis, size, scale in zip(axes, sizes, scales, strict=True)
        if scale
        and not aligned
        and not _is_ratio(x.shape[axis], size, scale)
        and (size != x.shape[axis] or mode == "cubic")
    }
    if given:
        own, factors = zip(*given.values(), strict=True)
        x = ops.resize(
            x, axes=[*given], sizes=own, mode=mode, coordinates=coordinates, scales=factors
        )
    if x.shape[2:] == tuple(sizes):
        return x
    return ops.resize(x, axes=axes, sizes=sizes, mode=mode, coordinates=coordinates)


def _is_ratio(old: Dim, new: Dim, scale: float | None) -> bool:
    numerator, denominator = (scale or 0.0).as_integer_ratio()
    return old * numerator == new * denominator


def _step(old: Dim, new: Dim, scale: float | None, dtype: DType) -> Value:
    """The distance between the new elements, counted in old ones."""
    if scale:
        return ops.constant(1 / scale, dtype)
    return ops.as_value(old, dtype) / ops.as_value(new, dtype)


def _nearest(x: Value, sizes: Sequence[Dim], scales: Sequence[float | None], shift: float) -> Value:
    """PyTorch multiplies by the step where the core divides by the scale, which may round apart."""
    rows = list(zip(range(2, x.rank), x.shape[2:], sizes, scales, strict=True))
    if all(_rounds_alike(old, new, scale, shift) for _, old, new, scale in rows):
        how: Any = {"mode": "floor", "coordinates": "asymmetric"}
        how = {"mode": "half_up", "coordinates": "half_pixel"} if shift else how
        return ops.resize(x, axes=range(2, x.rank), sizes=sizes, **how)
    for axis, old, new, scale in rows:
        centres = ops.cast(ops.iota(size=new), dtype=DType.FLOAT32) + shift
        places = ops.cast(centres * _step(old, new, scale, DType.FLOAT32), dtype=DType.INT64)
        x = ops.gather(x, ops.minimum(places, old - 1), axis=axis)
    return x


def _rounds_alike(old: Dim, new: Dim, scale: float | None, shift: float) -> bool:
    if scale and not _is_ratio(old, new, scale):
        return False
    factor = new // old if old != 0 else 0
    if isinstance(factor, int) and 0 < factor <= 32 and new == factor * old:
        return True
    if not (isinstance(old, int) and isinstance(new, int)) or shift or not 0 < new < 2**16:
        return False
    here = np.arange(new, dtype=np.float32)
    ours, theirs = (
        here / (np.float32(new) / np.float32(old)),
        here * (np.float32(old) / np.float32(new)),
    )
    exact = np.arange(new) * old // new
    return np.array_equal(np.floor(ours), exact) and np.array_equal(np.floor(theirs), exact)


@ops.widened
def _antialiased(
    x: Value, *, axis: int, size: Dim, scale: float | None, mode: str, aligned: bool
) -> Value:
    """When shrinking, the filter widens with the step. Each row of weights adds up to 1."""
    old = x.shape[axis]
    if old == size:
        return x
    step = _step(old, size, scale, x.dtype)
    if aligned:
        step = _step(dims.if_zero(size - 1, 0, old - 1), dims.maximum(size - 1, 1), None, x.dtype)
    sources, targets = (ops.cast(ops.iota(size=n), dtype=x.dtype) + 0.5 for n in (old, size))
    distances = ops.absolute(ops.unsqueeze(sources, 1) - targets * step) / ops.maximum(step, 1)
    weights = ops.interpolation_weights(ops.minimum(distances, 1 + (mode == "cubic")), mode, -0.5)
    weights = weights / ops.reduce_sum(weights, axes=[0], keep=True)
    return ops.move_axis(ops.move_axis(x, axis, -1) @ weights, -1, axis)


@lower(rules, "grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sampler(
    x: Value, grid: Value, *, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    mode: Any = ("linear", "nearest", "cubic")[interpolation_mode]
    padding: Any = ("zeros", "border", "reflection")[padding_mode]
    return ops.grid_sample(x, grid, mode=mode, padding=padding, align_corners=align_corners)


@lower(rules, "affine_grid_generator")
def affine_grid(theta: Value, *, size: Sequence[Dim], align_corners: bool) -> Value:
    batch, _, *spatial = size
    coordinates = []
    for axis, count in enumerate(spatial):
        centred = ops.cast(ops.iota(size=count) * 2 - (count - 1), dtype=theta.dtype)
        line = centred / (dims.maximum(count - 1, 1) if align_corners else count)
        coordinates.append(ops.broadcast(along(line, axis, len(spatial)), shape=spatial))
    points = ops.stack([*reversed(coordinates), ops.full(spatial, 1, theta.dtype)], len(spatial))
    rows = ops.reshape(points, shape=[dims.product(spatial), len(spatial) + 1])
    return ops.reshape(rows @ ops.move_axis(theta, 1, 2), shape=[batch, *spatial, len(spatial)])
