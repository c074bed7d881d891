"""Resize, and its forerunner Upsample.

Sizes and positions are worked out in float32, operation by operation as onnxruntime does: where a
product lands next to a whole number, the rounding decides which element is read.
"""

import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal

import attrs

from irimport import Dim, DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_ROUNDINGS = {"round_prefer_floor": "half_down", "round_prefer_ceil": "half_up"}
_BLENDING = ("linear", "cubic")


@attrs.frozen
class _Change:
    """What happens to one axis. Without a `scale`, it is `size / length`."""

    axis: int
    length: Dim
    size: Dim
    scale: Value | None = None
    region: tuple[Value, Value] | None = None

    @property
    def fixed_scale(self) -> float | None:
        """The scale, if it is given and is known before run time."""
        return None if self.scale is None or self.scale.known is None else float(self.scale.known)

    @property
    def is_nothing(self) -> bool:
        """Whether the axis is known to stay as it is."""
        bounds = [b.known for b in self.region] if self.region else [0, 1]
        unscaled = self.scale is None or self.fixed_scale == 1
        return unscaled and self.size == self.length and bounds == [0, 1]


@attrs.frozen
class _Method:
    """How elements are made. `mode` is one of those of `ops.resize`, or "by_direction"."""

    mode: str
    coordinates: str
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    fill: float = 0.0


@rules.lower("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: Literal["nearest", "linear", "cubic"],
    coordinate_transformation_mode: Coordinates,
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    cubic_coeff_a: float,
    exclude_outside: bool,
    extrapolation_value: float,
    antialias: bool = False,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
) -> Value:
    """An empty input counts as an absent one, since opset 11 could not skip them."""
    axes = ops.normalize_axes(axes or range(x.rank), x.rank)
    if sizes is not None and sizes.size != 0:
        if scales is not None:
            ops.require_equal(scales.size, 0, "a Resize takes scales or sizes, but not both")
        changes = _to_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        changes = _by_scales(x, axes, scales)
    else:
        raise InvalidModelError("has neither scales nor sizes")
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None or roi.size == 0:
            roi = ops.constant([0] * len(axes) + [1] * len(axes), DType.FLOAT32)
        bounds = _elements(roi, 2 * len(axes), "roi")
        regions = zip(bounds[: len(axes)], bounds[len(axes) :], strict=True)
        changes = [attrs.evolve(c, region=r) for c, r in zip(changes, regions, strict=True)]
    method = _Method(
        _ROUNDINGS.get(nearest_mode, nearest_mode) if mode == "nearest" else mode,
        coordinate_transformation_mode,
        cubic_coeff_a,
        antialias and mode != "nearest",
        exclude_outside and (mode == "cubic" or (antialias and mode == "linear")),
        extrapolation_value,
    )
    return _resized(x, changes, method)


@rules.lower("Resize", until=10)
@rules.lower("Upsample", since=7)
def resize_by_scales(x: Value, scales: Value, *, mode: Literal["nearest", "linear"]) -> Value:
    """Here "nearest" rounds down along an axis that grows, and up along one that shrinks."""
    changes = _by_scales(x, range(x.rank), scales)
    rounding = "floor" if all((c.fixed_scale or 0) >= 1 for c in changes) else "by_direction"
    return _resized(x, changes, _Method(rounding if mode == "nearest" else mode, "asymmetric"))


@rules.lower("Upsample", until=6)
def upsample_image(
    x: Value, *, height_scale: float, width_scale: float, mode: Literal["nearest", "bilinear"]
) -> Value:
    scales = ops.constant([1, 1, height_scale, width_scale], DType.FLOAT32)
    return resize_by_scales(x, scales, mode="nearest" if mode == "nearest" else "linear")


def _elements(vector: Value, count: int, what: str) -> list[Value]:
    ops.require_equal(vector.size, count, f"the length of {what} does not fit the axes")
    array = vector.constant
    if array is not None:
        return [ops.constant(number) for number in array.reshape(count)]
    vector = ops.reshape(vector, shape=[count])
    return [ops.gather(vector, ops.constant(index), axis=0) for index in range(count)]


def _truncated(number: Value) -> Dim:
    return ops.as_dim(ops.cast(number, dtype=DType.INT64))


def _by_scales(x: Value, axes: Sequence[int], scales: Value) -> list[_Change]:
    ops.require(scales > 0, "a scale is not positive")
    return [
        _Change(axis, x.shape[axis], _scaled(x.shape[axis], scale), scale)
        for axis, scale in zip(axes, _elements(scales, len(axes), "scales"), strict=True)
    ]


def _scaled(length: Dim, scale: Value) -> Dim:
    """`floor(length * scale)` in float32: an expression, where a simple fraction gives the same.

    A scale such as 0.7 is stored a little off. Its product with a multiple of 10 still rounds to
    the whole number, provided that it falls short by less than 2 ** -25 of itself.
    """
    if scale.known is not None and scale.known > 0:
        stored = Fraction(float(scale.known))
        simple = stored.limit_denominator(1024)
        is_close = -(2**-25) < (stored - simple) / stored < 2**-24
        if simple == stored or (is_close and simple.numerator <= 16):
            return length * simple.numerator // simple.denominator
    return _truncated(scale * length)


def _to_sizes(x: Value, axes: Sequence[int], sizes: Value, policy: str) -> list[_Change]:
    wanted = ops.as_dims(sizes)
    if len(wanted) != len(axes):
        raise OperandError(f"has {len(wanted)} sizes for {len(axes)} axes")
    lengths = [x.shape[axis] for axis in axes]
    if policy == "stretch":
        return list(map(_Change, axes, lengths, wanted))
    ratios = ops.as_value(wanted, DType.FLOAT32) / ops.as_value(lengths, DType.FLOAT32)
    scale = (ops.reduce_min if policy == "not_larger" else ops.reduce_max)(ratios, axes=[0])
    return [
        _Change(axis, length, _truncated(scale * length + 0.5), scale)
        for axis, length in zip(axes, lengths, strict=True)
    ]


def _resized(x: Value, changes: Sequence[_Change], method: _Method) -> Value:
    changes = sorted((c for c in changes if not c.is_nothing), key=lambda change: change.axis)
    if not changes or method.mode not in _BLENDING:
        return _resampled(x, changes, method)
    dtype = x.dtype
    if dtype.is_float:
        return ops.widened(_resampled)(x, changes=changes, method=method)
    if not dtype.is_integer:
        raise OperandError(f"{dtype} cannot be interpolated")
    real = DType.FLOAT32 if dtype.bits <= 16 else DType.FLOAT64
    result = ops.round_even(_resampled(ops.cast(x, dtype=real), changes, method))
    return ops.cast(ops.clip(result, *map(float, dtype.finite_range)), dtype=dtype)


def _resampled(x: Value, changes: Sequence[_Change], method: _Method) -> Value:
    native = _as_one_op(x, changes, method)
    if native is not None:
        return native
    real = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    outside = []
    for change in reversed(changes):
        scale = change.scale or ops.as_value(change.size, real) / change.length
        scale = ops.cast(scale, dtype=real)
        positions = _positions(change, scale, method.coordinates)
        x = _along_axis(x, change, scale, positions, method)
        if change.region:
            beyond = (positions < 0) | (positions > change.length - 1)
            outside.append(ops.unsqueeze(beyond, *range(1, x.rank - change.axis)))
    if not outside:
        return x
    fill = ops.cast(ops.constant(method.fill, DType.FLOAT32), dtype=x.dtype)
    return ops.select(functools.reduce(ops.bit_or, outside), fill, x)


def _as_one_op(x: Value, changes: Sequence[_Change], method: _Method) -> Value | None:
    """The result as an `ops.resize`, if that can express it."""
    coordinates: Any = method.coordinates
    mode: Any = method.mode
    if coordinates == "pytorch_half_pixel" and all(dims.differ(c.size, 1) for c in changes):
        coordinates = "half_pixel"
    scales = [c.fixed_scale for c in changes if c.fixed_scale is not None]
    if (
        coordinates not in ("half_pixel", "asymmetric", "align_corners")
        or mode == "by_direction"
        or method.antialias
        or method.exclude_outside
        or len(scales) != sum(c.scale is not None for c in changes)
    ):
        return None
    # A scale says no more than the sizes do, unless the size was rounded.
    ratios = [Fraction(scale).as_integer_ratio() for scale in scales]
    rounded = any(c.size * q != c.length * p for c, (p, q) in zip(changes, ratios, strict=False))
    return ops.resize(
        x,
        axes=[c.axis for c in changes],
        sizes=[c.size for c in changes],
        mode=mode,
        coordinates=coordinates,
        scales=scales if rounded and coordinates != "align_corners" else None,
        cubic_a=method.cubic_a,
    )


def _positions(change: _Change, scale: Value, coordinates: str) -> Value:
    """Where in the input each element of the resized axis lies."""
    length, size, real = change.length, change.size, scale.dtype
    targets = ops.cast(ops.iota(size=size), dtype=real)
    is_single, gaps = ops.equal(ops.as_value(size), 1), dims.maximum(size - 1, 1)
    if change.region:
        start, end = (ops.cast(bound, dtype=real) for bound in change.region)
        spread = start * (length - 1) + targets * (end - start) * (length - 1) / gaps
        return ops.select(is_single, 0.5 * (start + end) * (length - 1), spread)
    if coordinates == "align_corners":
        return targets * (length - 1) / gaps
    if coordinates == "asymmetric":
        return targets / scale
    centres = (targets + 0.5) / scale
    if coordinates == "tf_half_pixel_for_nn":
        return ops.select(ops.equal(scale, 1), targets, centres)
    if coordinates == "half_pixel_symmetric":
        centres = ops.as_value(length, real) / 2 * (1 - size / (scale * length)) + centres
    if coordinates == "pytorch_half_pixel":
        return ops.select(is_single, 0, centres - 0.5)
    return centres - 0.5


def _along_axis(
    x: Value, change: _Change, scale: Value, positions: Value, method: _Method
) -> Value:
    if method.mode == "by_direction":
        positions = ops.select(scale < 1, ops.ceil(positions), positions)
        return ops.interpolate(x, change.axis, positions, "floor")

    def resampled() -> list[Value]:
        if method.antialias or method.exclude_outside:
            return [_filtered(x, change, scale, positions, method)]
        return [ops.interpolate(x, change.axis, positions, method.mode, method.cubic_a)]

    if change.scale is None or change.region or method.mode not in _BLENDING:
        return resampled()[0]
    # Scales that arrive at run time are mostly 1, and then there is nothing to blend.
    (result,) = ops.cond(ops.equal(scale, 1), lambda: [x], resampled)
    shape = [change.size if axis == change.axis else dim for axis, dim in enumerate(x.shape)]
    return ops.reshape(result, shape=shape)


def _filtered(x: Value, change: _Change, scale: Value, positions: Value, method: _Method) -> Value:
    """Interpolation whose weights are normalized: a widened filter, or one cut off at the ends."""
    reach: Dim = 1 if method.mode == "linear" else 2
    if method.antialias:
        # However the size was rounded, 1 / scale is at most length / (size - 1/2).
        reach = dims.ceil_div(2 * reach * change.length, dims.maximum(2 * change.size - 1, 1))
        reach = dims.maximum(reach, 1 if method.mode == "linear" else 2)
    positions = ops.unsqueeze(positions, 1)
    taps = ops.cast(ops.floor(positions), dtype=DType.INT64) + ops.iota(size=2 * reach) + 1 - reach
    distances = ops.cast(taps, dtype=x.dtype) - positions
    if method.antialias:
        distances = distances * ops.minimum(scale, 1)
    weights = ops.interpolation_weights(distances, method.mode, method.cubic_a)
    inside = ops.clip(taps, 0, change.length - 1)
    if method.exclude_outside:
        weights = ops.select(ops.equal(taps, inside), weights, 0)
    weights = weights / ops.reduce_sum(weights, axes=[1], keep=True)
    weights = ops.unsqueeze(weights, *range(2, x.rank + 1 - change.axis))
    return ops.reduce_sum(ops.gather(x, inside, axis=change.axis) * weights, axes=[change.axis + 1])
