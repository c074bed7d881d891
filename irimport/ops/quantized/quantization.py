"""Linear quantization. A scale and a zero point broadcast to the tensor that they describe."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import (
    Floats,
    Integers,
    Numbers,
    common_dtype,
    expect,
    expect_broadcasts_to,
)
from irimport.ir import Array, DType, TensorType
from irimport.ops.math.arithmetic import absolute, floor, maximum, minimum, round_even
from irimport.ops.math.casts import cast
from irimport.ops.math.logic import equal, select
from irimport.ops.math.reductions import reduce_max, reduce_min
from irimport.ops.tensor.constants import constant

__all__ = ["dequantize", "dynamic_quantize", "quantize"]


def _rescaled(x: Value, dtype: DType, scale: Value, zero_point: Value | None) -> TensorType:
    for operand in (scale, zero_point):
        if operand is not None and operand.rank:
            expect_broadcasts_to(operand, x.shape, "scale or zero point")
    return TensorType(dtype, x.tensor_type.shape)


def _holding(codes: DType, reals: DType) -> DType:
    """A float type that holds every code exactly, and is at least as wide as `reals`."""
    return DType.FLOAT64 if codes.bits > 16 else reals.widened


@composite.having(elementwise=True, variants=("ties_away",), buffers=("scale", "zero_point"))
def quantize(
    x: Floats,
    scale: Floats,
    zero_point: Integers | None = None,
    *,
    dtype: DType,
    ties_away: bool = False,
) -> TensorType:
    """`round_even(x / scale) + zero_point`, clipped to the integer `dtype`; NaN is its least.

    With `ties_away`, a quotient that is halfway between two integers is rounded away from zero.
    """
    common_dtype(x, scale)
    expect(dtype.is_integer and dtype.bits <= 32, f"cannot give {dtype}")
    expect(zero_point is None or zero_point.dtype is dtype, f"the zero point must be {dtype}")
    return _rescaled(x, dtype, scale, zero_point)


def saturated(
    steps: Array, zero_point: Array | None, dtype: DType, low: float, high: float
) -> Array:
    """The integers from `low` to `high` that are nearest to float `steps`, which it overwrites."""
    codes = np.asarray(steps, _holding(dtype, DType.from_numpy(steps.dtype)).numpy)
    np.rint(codes, out=codes)
    if zero_point is not None:
        codes += zero_point.astype(codes.dtype)
    np.fmin(np.fmax(codes, low, out=codes), high, out=codes)
    return codes.astype(dtype.numpy)


def round_away(x: Value) -> Value:
    """`x` rounded to the nearest integer, ties away from zero."""
    size = absolute(x)
    whole = floor(size)
    whole = select(size - whole >= 0.5, whole + 1, whole)
    return select(x < 0, -whole, whole)


@quantize.kernel
def _quantized_array(
    x: Array, scale: Array, zero_point: Array | None, *, dtype: DType, ties_away: bool = False
) -> Array:
    steps = np.asarray(x / scale)
    if ties_away:
        fraction, whole = np.modf(steps)
        steps = np.asarray(whole + np.trunc(2 * fraction))
    return saturated(steps, zero_point, dtype, *dtype.finite_range)


@quantize.decomposition
def _(
    x: Value, scale: Value, zero_point: Value | None, *, dtype: DType, ties_away: bool = False
) -> Value:
    if ties_away:
        return quantize(round_away(x / scale), constant(1, x.dtype), zero_point, dtype=dtype)
    codes = round_even(cast(x / scale, dtype=_holding(dtype, x.dtype)))
    if zero_point is not None:
        codes = codes + cast(zero_point, dtype=codes.dtype)
    low, high = dtype.finite_range
    return cast(select(codes > low, minimum(codes, high), low), dtype=dtype)


@composite.having(elementwise=True, buffers=("scale", "zero_point"))
def dequantize(x: Numbers, scale: Floats, zero_point: Numbers | None = None) -> TensorType:
    """`(x - zero_point) * scale` in the type of `scale`, computed in float32 at least."""
    common_dtype(x, zero_point)
    return _rescaled(x, scale.dtype, scale, zero_point)


@dequantize.kernel
def _(x: Array, scale: Array, zero_point: Array | None) -> Any:
    wide = DType.from_numpy(scale.dtype).widened.numpy
    result = x.astype(wide)
    if zero_point is not None:
        result -= zero_point.astype(wide)
    result *= scale.astype(wide, copy=False)
    return result


@dequantize.decomposition
def _(x: Value, scale: Value, zero_point: Value | None) -> Value:
    wide = scale.dtype.widened
    steps = cast(x, dtype=wide)
    if zero_point is not None:
        steps = steps - cast(zero_point, dtype=wide)
    return cast(steps * cast(scale, dtype=wide), dtype=scale.dtype)


@composite
def dynamic_quantize(x: Floats) -> tuple[TensorType, TensorType, TensorType]:
    """The uint8 integers of `x`, and the scale and the zero point with which they span it and 0."""
    scale = TensorType(x.dtype, ())
    return TensorType(DType.UINT8, x.shape), scale, TensorType(DType.UINT8, ())


@dynamic_quantize.kernel
def _(x: Array) -> tuple[Array, Array, Array]:
    low, high = np.asarray(x.min(initial=0)), np.asarray(x.max(initial=0))
    scale = np.asarray(1 if low == high else (high - low) / np.asarray(255, x.dtype), x.dtype)
    zero_point = _quantized_array(-low, scale, None, dtype=DType.UINT8)
    return _quantized_array(x, scale, zero_point, dtype=DType.UINT8), scale, zero_point


@dynamic_quantize.decomposition
def _(x: Value) -> tuple[Value, Value, Value]:
    low = minimum(reduce_min(x, axes=range(x.rank)), 0)
    high = maximum(reduce_max(x, axes=range(x.rank)), 0)
    scale = select(equal(low, high), 1, (high - low) / 255)
    zero_point = quantize(-low, scale, dtype=DType.UINT8)
    return quantize(x, scale, zero_point, dtype=DType.UINT8), scale, zero_point
