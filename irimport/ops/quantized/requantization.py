"""Bringing integers to another scale, which is the last step of every op from integers to integers.

Such an op takes each tensor as its integers, a scale and a zero point, and then the scale and the
zero point of its result, whose type is that of the zero point. It computes exact sums, and ends as
`requantize` does. Scales are multiplied and divided in float32 for the rounding "even", which is
ONNX's, and in float64 for the others. LiteRT's reference kernels round by "fixed32", but by "away"
in a fully connected layer, and by "fixed16" in a convolution that has 64-bit sums.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import (
    FLOATS,
    INTEGERS,
    Floats,
    Integers,
    common_dtype,
    expect,
    expect_broadcasts_to,
)
from irimport.ir import Array, Dim, DType, TensorType
from irimport.ir.errors import UnsupportedError
from irimport.ops.math.arithmetic import clip, maximum, minimum
from irimport.ops.math.casts import cast
from irimport.ops.math.logic import shift_left, shift_right
from irimport.ops.quantized.quantization import quantize, round_away, saturated
from irimport.ops.tensor.constants import constant
from irimport.ops.tensor.movement import reshape

__all__ = ["requantize"]

Rounding: TypeAlias = Literal["even", "away", "fixed32", "fixed16"]

FIXED_POINT = ("fixed32", "fixed16")
CODES = frozenset(dtype for dtype in INTEGERS if dtype.bits <= 16)

_INT32_RANGE = -(2**31), 2**31 - 1


def check_codes(x: Value, scale: Value | None, zero: Value | None, channels: Dim = 1) -> None:
    """Raise `OperandError` unless `x` holds integers, with one scale or one per channel."""
    common_dtype(x, zero, among=CODES)
    if scale is not None:
        common_dtype(scale, among=FLOATS)
    for operand in (scale, zero):
        if operand is not None and operand.rank:
            expect(operand.rank == 1, f"a scale or zero point cannot be {operand.type}")
            expect_broadcasts_to(operand, [channels], "scale or zero point")


def check_scalars(*operands: Value | None) -> None:
    """Raise `OperandError` unless each of `operands` is a scalar."""
    are_scalars = all(operand is None or operand.rank == 0 for operand in operands)
    expect(are_scalars, "only a weight can have more than one scale or zero point")


def result_dtype(y_scale: Value, y_zero: Value, low: int | None, high: int | None) -> DType:
    """The type of the resulting integers, once what describes them is checked."""
    common_dtype(y_scale, among=FLOATS)
    dtype = y_zero.dtype
    expect(dtype.is_integer and dtype.bits <= 32, f"cannot give {dtype}")
    (least, most), (first, last) = dtype.finite_range, bounds(dtype, low, high)
    expect(least <= first <= last <= most, f"{first} to {last} is not a range of {dtype}")
    return dtype


def bounds(dtype: DType, low: int | None, high: int | None) -> tuple[int, int]:
    """The least and the greatest code of a result."""
    least, most = dtype.finite_range
    return int(least if low is None else low), int(most if high is None else high)


def sum_dtype(*codes: Value) -> DType:
    """The type that products of such quantized values are summed in."""
    return DType.INT32 if all(x.dtype.bits <= 8 for x in codes) else DType.INT64


def centred(x: Value, zero: Value | None, dtype: DType) -> Value:
    """`x - zero` as `dtype`."""
    wide = cast(x, dtype=dtype)
    return wide if is_zero(zero) or zero is None else wide - cast(zero, dtype=dtype)


def centred_array(x: Array, zero: Array | None, dtype: Any) -> Array:
    """The NumPy counterpart of `centred`. It may be `x` itself."""
    if zero is None or not zero.any():
        return x.astype(dtype, copy=False)
    wide = x.astype(dtype)
    wide -= zero.astype(dtype)
    return wide


def is_zero(zero: Value | None) -> bool:
    """Whether a zero point is absent, or 0 throughout. A weight stays, as it may be loaded."""
    if zero is None or zero.initializer is None or zero.is_weight:
        return zero is None
    return not zero.initializer.numpy().any()


def _scale_dtype(rounding: Rounding) -> DType:
    return DType.FLOAT32 if rounding == "even" else DType.FLOAT64


def combined(
    operation: Callable[[Any, Any], Any], a: Value, b: Value, rounding: Rounding, trailing: int = 0
) -> Value:
    """`operation` on two scales, with `trailing` axes of size 1 behind a vector.

    Fixed point needs the numbers themselves, however many there are.
    """
    if rounding in FIXED_POINT:
        array = combined_array(operation, _known(a), _known(b), rounding)
        return constant(array.reshape(array.shape + (1,) * trailing) if array.ndim else array)
    dtype = _scale_dtype(rounding)
    return along_channels(operation(cast(a, dtype=dtype), cast(b, dtype=dtype)), trailing)


def combined_array(
    operation: Callable[[Any, Any], Any], a: Array, b: Array, rounding: Rounding
) -> Array:
    """The NumPy counterpart of `combined`."""
    dtype = _scale_dtype(rounding).numpy
    return np.asarray(operation(a.astype(dtype), b.astype(dtype)))


def along_channels(x: Value, trailing: int) -> Value:
    """A scalar as it is, and a vector along an axis that has `trailing` others after it."""
    return reshape(x, shape=(*x.shape, *[1] * trailing)) if x.rank else x


def _known(scale: Value) -> Array:
    if scale.constant is None:
        raise UnsupportedError("fixed-point rounding needs scales that are known before run time")
    return scale.constant


def fixed_point(multiplier: Array) -> tuple[Array, Array]:
    """A mantissa of 31 bits and an exponent: `multiplier` is `mantissa * 2 ** (exponent - 31)`."""
    if not np.isfinite(multiplier).all():
        raise ValueError("the scales give a multiplier that is not finite")
    fraction, exponent = np.frexp(multiplier.astype(np.float64))
    mantissa = np.trunc(fraction * 2**31 + np.copysign(0.5, fraction)).astype(np.int64)
    carry = np.abs(mantissa) >> 31
    mantissa, exponent = mantissa >> carry, exponent + carry
    is_kept = exponent >= -31
    return np.asarray(mantissa * is_kept), np.asarray(np.minimum(exponent, 31) * is_kept)


def fixed_point_of(x_scale: Value, y_scale: Value) -> tuple[Value, Value]:
    """The `fixed_point` of `x_scale / y_scale`, as constants."""
    multiplier = combined_array(operator.truediv, _known(x_scale), _known(y_scale), "fixed32")
    mantissa, exponent = fixed_point(multiplier)
    return constant(mantissa), constant(exponent)


def times_fixed_point_array(x: Array, mantissa: Any, exponent: Any, rounding: Rounding) -> Any:
    """The int64 `x` times a `fixed_point` multiplier."""
    if rounding == "fixed16":
        left, right = np.maximum(exponent - 15, 0), np.maximum(15 - exponent, 0)
        short = np.minimum((mantissa + 2**15) >> 16, 2**15 - 1)
        return (x * (short << left) + (1 << right >> 1)) >> right
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    x = np.clip(x, *_INT32_RANGE)
    if left.any():
        x = np.clip(x << left, *_INT32_RANGE)
    high = (x * mantissa + 2**30) >> 31
    return (2 * high + (1 << right) - (high < 0)) >> (right + 1)


def times_fixed_point(x: Value, mantissa: Value, exponent: Value, rounding: Rounding) -> Value:
    """The counterpart of `times_fixed_point_array` in ops."""
    if rounding == "fixed16":
        left, right = maximum(exponent - 15, 0), maximum(15 - exponent, 0)
        short = minimum(shift_right(mantissa + 2**15, 16), 2**15 - 1)
        half = shift_right(shift_left(1, right), 1)
        return shift_right(x * shift_left(short, left) + half, right)
    right = maximum(-exponent, 0)
    x = clip(x, *_INT32_RANGE)
    if exponent.constant is None or (exponent.constant > 0).any():
        x = clip(shift_left(x, maximum(exponent, 0)), *_INT32_RANGE)
    high = shift_right(x * mantissa + 2**30, 31)
    return shift_right(high + high + shift_left(1, right) + shift_right(high, 63), right + 1)


def as_codes(steps: Value, y_zero: Value, low: int | None, high: int | None) -> Value:
    """Steps of the result's scale, as its quantized values. Floats are rounded, ties to even."""
    dtype = y_zero.dtype
    if steps.dtype.is_float:
        return clip(quantize(steps, constant(1, steps.dtype), y_zero, dtype=dtype), low, high)
    shifted = steps if is_zero(y_zero) else steps + cast(y_zero, dtype=steps.dtype)
    return cast(clip(shifted, *bounds(dtype, low, high)), dtype=dtype)


def as_codes_array(steps: Any, y_zero: Array, low: int | None, high: int | None) -> Array:
    """The NumPy counterpart of `as_codes`. It overwrites floats."""
    dtype, steps = DType.from_numpy(y_zero.dtype), np.asarray(steps)
    if steps.dtype.kind == "f":
        return saturated(steps, y_zero, dtype, *bounds(dtype, low, high))
    codes = np.clip(steps + y_zero.astype(np.int64), *bounds(dtype, low, high))
    return np.asarray(codes).astype(dtype.numpy)


@composite.having(elementwise=True, buffers=("x_scale", "x_zero", "y_scale", "y_zero"))
def requantize(
    x: Integers,
    x_scale: Floats,
    x_zero: Integers | None,
    y_scale: Floats,
    y_zero: Integers,
    *,
    rounding: Rounding = "even",
    low: int | None = None,
    high: int | None = None,
) -> TensorType:
    """`(x - x_zero) * (x_scale / y_scale)`, rounded, plus `y_zero`, clipped to `low` and `high`.

    `x` holds any integers, and the others broadcast to it. The result has the type of `y_zero`,
    whose range stands for an absent bound. "even" multiplies in float32 and rounds ties to even,
    and "away" in float64 and away from zero. "fixed32" is gemmlowp's arithmetic: a
    31-bit mantissa, the high half of the product rounded with ties up, and a shift rounded with
    ties away from zero. "fixed16", for 64-bit sums, has a 15-bit mantissa and rounds once, ties up.
    """
    common_dtype(x, x_zero, among=INTEGERS - {DType.UINT64})
    for operand in (x_scale, x_zero, y_scale, y_zero):
        if operand is not None and operand.rank:
            expect_broadcasts_to(operand, x.shape, "scale or zero point")
    return TensorType(result_dtype(y_scale, y_zero, low, high), x.tensor_type.shape)


@requantize.kernel
def requantize_array(
    x: Array,
    x_scale: Array,
    x_zero: Array | None,
    y_scale: Array,
    y_zero: Array,
    *,
    rounding: Rounding,
    low: int | None = None,
    high: int | None = None,
) -> Array:
    """The NumPy reference of `requantize`. `x` may also hold its integers as floats."""
    multiplier = combined_array(operator.truediv, x_scale, y_scale, rounding)
    if x_zero is not None or rounding in FIXED_POINT:
        x = centred_array(x, x_zero, np.int64)
    if rounding in FIXED_POINT:
        steps = times_fixed_point_array(x, *fixed_point(multiplier), rounding)
    else:
        steps = x.astype(multiplier.dtype, copy=False) * multiplier
    if rounding == "away":
        fraction, whole = np.modf(steps)
        steps = whole + np.trunc(2 * fraction)
    return as_codes_array(steps, y_zero, low, high)


@requantize.decomposition
def _(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value,
    *,
    rounding: Rounding,
    low: int | None,
    high: int | None,
) -> Value:
    if rounding in FIXED_POINT:
        mantissa, exponent = fixed_point_of(x_scale, y_scale)
        steps = times_fixed_point(centred(x, x_zero, DType.INT64), mantissa, exponent, rounding)
        return as_codes(steps, y_zero, low, high)
    multiplier = combined(operator.truediv, x_scale, y_scale, rounding)
    if not is_zero(x_zero):
        x = centred(x, x_zero, multiplier.dtype if x.dtype in CODES else DType.INT64)
    steps = cast(x, dtype=multiplier.dtype) * multiplier
    if rounding == "away":
        steps = round_away(steps)
    return as_codes(steps, y_zero, low, high)
