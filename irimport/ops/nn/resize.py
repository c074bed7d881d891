"""Resizing, and reading a tensor between its elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.signature import Axes
from irimport.core.type_rules import ANY, FLOATS, common_dtype, expect
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.arithmetic import absolute, ceil, clip, floor, maximum, minimum
from irimport.ops.math.casts import cast, widened
from irimport.ops.tensor.constants import as_value, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import normalize_axis, unsqueeze

__all__ = ["interpolate", "interpolation_weights", "resize"]

Mode: TypeAlias = Literal["floor", "ceil", "half_down", "half_up", "linear", "cubic"]
Coordinates: TypeAlias = Literal["half_pixel", "asymmetric", "align_corners"]

TAPS = {"linear": (0, 1), "cubic": (-1, 0, 1, 2)}
"""The elements that are blended, counted from the one at or below the position."""

# The next three serve the kernel and the decomposition alike; `xp` is either NumPy or `_OPS`.
_OPS = SimpleNamespace(
    absolute=absolute, ceil=ceil, clip=clip, floor=floor, maximum=maximum, minimum=minimum
)


def _positions(targets: Any, scale: Any, length: Dim, size: Dim, coordinates: str) -> Any:
    if coordinates == "align_corners":
        return targets * (length - 1) / dims.maximum(size - 1, 1)
    return targets / scale if coordinates == "asymmetric" else (targets + 0.5) / scale - 0.5


def _nearest(xp: Any, positions: Any, mode: str) -> Any:
    if mode in ("floor", "half_up"):
        return xp.floor(positions if mode == "floor" else positions + 0.5)
    return xp.ceil(positions if mode == "ceil" else positions - 0.5)


def tap_weights(xp: Any, distances: Any, mode: str, cubic_a: float = -0.75) -> Any:
    """`interpolation_weights`, for arrays too."""
    span = xp.absolute(distances)
    if mode == "linear":
        return xp.maximum(1 - span, 0)
    # Both pieces of the curve are 0 at 1, so each adds nothing where the other one holds.
    near, far = xp.minimum(span, 1), xp.clip(span, 1, 2)
    inner = (near - 1) * (((cubic_a + 2) * near - 1) * near - 1)
    return inner + cubic_a * (far - 1) * (far - 2) * (far - 2)


def interpolation_weights(distances: Value, mode: str, cubic_a: float = -0.75) -> Value:
    """The shares of elements that lie `distances` from a position, in mode linear or cubic."""
    weights: Value = tap_weights(_OPS, distances, mode, cubic_a)
    return weights


def interpolate(x: Value, axis: int, positions: Value, mode: str, cubic_a: float = -0.75) -> Value:
    """`x` at a vector of float `positions` along `axis`, in one of the modes of `resize`."""
    last = x.shape[axis] - 1

    def at(whole: Value) -> Value:
        return gather(x, clip(cast(whole, dtype=DType.INT64), 0, last), axis=axis)

    if mode not in TAPS:
        return at(_nearest(_OPS, positions, mode))
    below = floor(positions)
    inner_axes = range(1, x.rank - normalize_axis(axis, x.rank))
    fraction = unsqueeze(cast(positions - below, dtype=x.dtype), *inner_axes)
    terms = (
        at(below + tap) * interpolation_weights(fraction - tap, mode, cubic_a) for tap in TAPS[mode]
    )
    return functools.reduce(operator.add, terms)


@composite.having(axiswise=True)
def resize(
    x: Value,
    *,
    axes: Axes,
    sizes: Sequence[Dim],
    mode: Mode,
    coordinates: Coordinates,
    scales: Sequence[float] | None = None,
    cubic_a: float = -0.75,
) -> TensorType:
    """`x` resampled to `sizes` along `axes`. Beyond its ends it repeats its outermost elements.

    Element i of an axis lies at `(i + 0.5) / scale - 0.5` for half_pixel, at `i / scale` for
    asymmetric, and at `i * (old - 1) / (new - 1)` for align_corners. That is worked out in float32
    unless `x` is float64, and `scales` are `new / old` by default. The first four modes round the
    position and take one element. Cubic is Keys' convolution with the coefficient `cubic_a`.
    """
    dtype = common_dtype(x, among=FLOATS if mode in TAPS else ANY)
    expect(len(axes) == len(sizes) == len(scales or sizes), "needs a size for each axis")
    new = dict(zip(axes, sizes, strict=True))
    return TensorType(dtype, [new.get(axis, old) for axis, old in enumerate(x.shape)])


@resize.simplification
def _(x: Value, *, axes: Sequence[int], **_: Any) -> Value | None:
    return None if axes else x


@resize.kernel
@in_float32
def _(
    x: Array,
    *,
    axes: Sequence[int],
    sizes: Sequence[int],
    mode: str,
    coordinates: str,
    scales: Sequence[float] | None,
    cubic_a: float,
) -> Array:
    real = np.float64 if x.dtype == np.float64 else np.float32
    for index in reversed(range(len(axes))):
        axis, size = axes[index], sizes[index]
        length = x.shape[axis]
        scale = real(scales[index]) if scales else real(size) / real(length)
        if scale == 1 and size == length:
            continue
        positions = _positions(np.arange(size, dtype=real), scale, length, size, coordinates)
        if mode not in TAPS:
            x = x.take(_nearest(np, positions, mode).astype(np.intp), axis, mode="clip")
            continue
        below = np.floor(positions)
        fraction = (positions - below).reshape(size, *[1] * (x.ndim - axis - 1))
        total = None
        for tap in TAPS[mode]:
            term = x.take(below.astype(np.intp) + tap, axis, mode="clip")
            term *= tap_weights(np, fraction - tap, mode, cubic_a)
            total = term if total is None else np.add(total, term, out=total)
        assert total is not None
        x = total
    return x


@resize.decomposition
@widened
def _(
    x: Value,
    *,
    axes: Sequence[int],
    sizes: Sequence[Dim],
    mode: str,
    coordinates: str,
    scales: Sequence[float] | None,
    cubic_a: float,
) -> Value:
    real = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    for index in reversed(range(len(axes))):
        size, length = sizes[index], x.shape[axes[index]]
        scale = scales[index] if scales else as_value(size, real) / length
        targets = cast(iota(size=size), dtype=real)
        positions = _positions(targets, scale, length, size, coordinates)
        x = interpolate(x, axes[index], positions, mode, cubic_a)
    return x
