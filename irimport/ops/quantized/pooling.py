"""Means from integers to integers. `requantization` says what the operands are.

The greatest of some integers needs no op of its own: `max_pool` and `reduce_max` take integers.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.signature import Axes
from irimport.core.type_rules import Floats, Integers
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.arithmetic import maximum, minimum, sign
from irimport.ops.math.casts import cast
from irimport.ops.math.logic import shift_left, shift_right
from irimport.ops.math.reductions import reduce_sum
from irimport.ops.nn.channels import in_either_layout
from irimport.ops.nn.pooling import average_pool
from irimport.ops.nn.windows import padded_array, slid, unfold, window_view
from irimport.ops.quantized.convolution import windowed_shape
from irimport.ops.quantized.requantization import (
    FIXED_POINT,
    Rounding,
    as_codes,
    as_codes_array,
    centred,
    centred_array,
    check_codes,
    check_scalars,
    combined,
    combined_array,
    fixed_point,
    fixed_point_of,
    requantize,
    requantize_array,
    result_dtype,
    times_fixed_point,
    times_fixed_point_array,
)
from irimport.ops.tensor.constants import as_value, constant, full
from irimport.ops.tensor.movement import reshape

__all__ = ["quantized_average_pool", "quantized_mean"]


def _checked_dtype(*operands: Value, low: int | None, high: int | None) -> DType:
    x, x_scale, x_zero, y_scale, y_zero = operands
    check_scalars(x_scale, x_zero, y_scale, y_zero)
    check_codes(x, x_scale, x_zero)
    return result_dtype(y_scale, y_zero, low, high)


@composite.having(variants=("channels_last",), buffers=("x_scale", "x_zero", "y_scale", "y_zero"))
def quantized_average_pool(
    x: Integers,
    x_scale: Floats,
    x_zero: Integers,
    y_scale: Floats,
    y_zero: Integers,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    count_padding: bool = False,
    channels_last: bool = False,
    rounding: Rounding = "even",
    low: int | None = None,
    high: int | None = None,
) -> TensorType:
    """The quantized values of `average_pool`. Padding that counts is `x_zero`.

    With "even", the sum of a window, less its zero points, is requantized to `y_scale` times their
    number. Otherwise the mean of the integers themselves is rounded, ties away from zero, and then
    requantized, which changes nothing where the scales and the zero points are alike.
    """
    how = {"strides": strides, "dilations": dilations, "before": before, "after": after}
    shape = windowed_shape(average_pool, x, window=window, channels_last=channels_last, **how)
    return TensorType(
        _checked_dtype(x, x_scale, x_zero, y_scale, y_zero, low=low, high=high), shape
    )


@quantized_average_pool.kernel
@in_either_layout
def _(
    *operands: Array,
    count_padding: bool,
    rounding: Rounding,
    low: int | None,
    high: int | None,
    **how: Any,
) -> Array:
    def sums(y: Array) -> Array:
        y = padded_array(y, None, how["before"], how["after"])
        windows = window_view(y, how["window"], how["strides"], how["dilations"])
        total: Array = windows.sum(tuple(range(2, y.ndim)))
        return total

    x, x_scale, x_zero, y_scale, y_zero = operands
    total, count = sums(centred_array(x, x_zero, np.int64)), np.asarray(math.prod(how["window"]))
    if not count_padding:
        count = np.maximum(sums(np.ones((1, 1, *x.shape[2:]), np.int64)), 1)
    if rounding == "even":
        y_scale = combined_array(operator.mul, y_scale, np.asarray(count), rounding)
    else:
        zero = x_zero.astype(np.int64)
        total = total + zero * count
        total = np.sign(total) * ((np.abs(total) + count // 2) // count) - zero
    return requantize_array(
        total, x_scale, None, y_scale, y_zero, rounding=rounding, low=low, high=high
    )


@quantized_average_pool.decomposition
@in_either_layout
def _(
    *operands: Value,
    count_padding: bool,
    rounding: Rounding,
    low: int | None,
    high: int | None,
    **how: Any,
) -> Value:
    def sums(y: Value) -> Value:
        total = reduce_sum(unfold(y, **how), axes=[2])
        return reshape(total, shape=(*y.shape[:2], *slid(y, **how)))

    x, x_scale, x_zero, y_scale, y_zero = operands
    total, count = sums(centred(x, x_zero, DType.INT64)), constant(math.prod(how["window"]))
    if not count_padding and any(amount != 0 for amount in (*how["before"], *how["after"])):
        count = maximum(sums(full((1, 1, *x.shape[2:]), 1, DType.INT64)), 1)
    if rounding == "even":
        y_scale = combined(operator.mul, y_scale, count, rounding)
    else:
        zero = cast(x_zero, dtype=DType.INT64)
        total = total + zero * count
        total = (total + sign(total) * shift_right(count, 1)) / count - zero
    return requantize(total, x_scale, None, y_scale, y_zero, rounding=rounding, low=low, high=high)


@composite.having(axiswise=True, buffers=("x_scale", "x_zero", "y_scale", "y_zero"))
def quantized_mean(
    x: Integers,
    x_scale: Floats,
    x_zero: Integers,
    y_scale: Floats,
    y_zero: Integers,
    *,
    axes: Axes,
    keep: bool = False,
    rounding: Rounding = "even",
    low: int | None = None,
    high: int | None = None,
) -> TensorType:
    """The sum of `x - x_zero` over `axes`, requantized to `y_scale` times the number of terms.

    In fixed point it is the mantissa of `x_scale / y_scale` that is divided by that number, once
    it is shifted up by the number's logarithm. The mean of no elements is `y_zero`.
    """
    shape = [1 if i in axes else dim for i, dim in enumerate(x.shape) if keep or i not in axes]
    return TensorType(
        _checked_dtype(x, x_scale, x_zero, y_scale, y_zero, low=low, high=high), shape
    )


@quantized_mean.kernel
def _(
    *operands: Array, axes: tuple[int, ...], keep: bool, rounding: Rounding, **ends: Any
) -> Array:
    x, x_scale, x_zero, y_scale, y_zero = operands
    total = np.asarray(centred_array(x, x_zero, np.int64).sum(axes, keepdims=keep))
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    if rounding not in FIXED_POINT:
        y_scale = combined_array(operator.mul, y_scale, np.asarray(count), rounding)
        return requantize_array(total, x_scale, None, y_scale, y_zero, rounding=rounding, **ends)
    mantissa, exponent = fixed_point(combined_array(operator.truediv, x_scale, y_scale, rounding))
    shift = np.minimum(min(count.bit_length() - 1, 32), exponent + 31)
    mantissa = np.sign(mantissa) * ((np.abs(mantissa) << shift) // count)
    steps = times_fixed_point_array(total, mantissa, exponent - shift, rounding)
    return as_codes_array(steps, y_zero, **ends)


@quantized_mean.decomposition
def _(*operands: Value, axes: Sequence[int], keep: bool, rounding: Rounding, **ends: Any) -> Value:
    x, x_scale, x_zero, y_scale, y_zero = operands
    total = reduce_sum(centred(x, x_zero, DType.INT64), axes=axes, keep=keep)
    count = as_value(dims.maximum(dims.product(x.shape[axis] for axis in axes), 1))
    if rounding not in FIXED_POINT:
        y_scale = combined(operator.mul, y_scale, count, rounding)
        return requantize(total, x_scale, None, y_scale, y_zero, rounding=rounding, **ends)
    mantissa, exponent = fixed_point_of(x_scale, y_scale)
    is_reached = constant([2**power for power in range(1, 33)]) <= count
    shift = minimum(reduce_sum(cast(is_reached, dtype=DType.INT64), axes=[0]), exponent + 31)
    steps = times_fixed_point(
        total, shift_left(mantissa, shift) / count, exponent - shift, rounding
    )
    return as_codes(steps, y_zero, **ends)
