"""Elementwise arithmetic from integers to integers. `requantization` says what the operands are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.op import Op
from irimport.core.type_rules import Floats, Integers, broadcast_type
from irimport.ir import Array, DType, TensorType
from irimport.ops.math.arithmetic import maximum
from irimport.ops.math.casts import cast
from irimport.ops.quantized.requantization import (
    Rounding,
    as_codes,
    as_codes_array,
    centred,
    centred_array,
    check_codes,
    check_scalars,
    combined,
    combined_array,
    requantize,
    requantize_array,
    result_dtype,
    sum_dtype,
)
from irimport.ops.tensor.constants import constant

__all__ = ["quantized_add", "quantized_mul", "quantized_sub"]


_GRIDS = ("a_scale", "a_zero", "b_scale", "b_zero", "y_scale", "y_zero")


def _binary(name: str, doc: str) -> Op[..., Value]:
    def infer(
        a: Integers,
        a_scale: Floats,
        a_zero: Integers,
        b: Integers,
        b_scale: Floats,
        b_zero: Integers,
        y_scale: Floats,
        y_zero: Integers,
        *,
        rounding: Rounding = "even",
        low: int | None = None,
        high: int | None = None,
    ) -> TensorType:
        check_scalars(a_scale, a_zero, b_scale, b_zero, y_scale, y_zero)
        check_codes(a, a_scale, a_zero)
        check_codes(b, b_scale, b_zero)
        return broadcast_type(result_dtype(y_scale, y_zero, low, high), (a, b))

    infer.__name__, infer.__doc__ = name, doc
    return composite.having(elementwise=True, buffers=_GRIDS)(infer)


quantized_add = _binary(
    "quantized_add",
    """The quantized values of the sum of two tensors of quantized values, which broadcast.

    With "even", each is multiplied by its scale over `y_scale`, and the sum of those and `y_zero`
    is rounded once. Otherwise each is shifted up by 20 bits (15 for integers wider than a byte) and
    requantized to twice the greater scale, and their sum is requantized.
    """,
)
quantized_sub = _binary("quantized_sub", "As `quantized_add`, for the difference.")
quantized_mul = _binary(
    "quantized_mul",
    "The product of two tensors of integers, less their zero points, requantized. They broadcast.",
)


def _headroom(*dtypes: DType) -> int:
    """The factor by which both terms of a sum can grow in int32."""
    return 2**20 if all(dtype.bits <= 8 for dtype in dtypes) else 2**15


def _sum_array(
    join: Callable[[Any, Any], Any], *operands: Array, rounding: Rounding, **ends: Any
) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if rounding == "even":

        def steps(x: Array, scale: Array, zero: Array) -> Array:
            multiplier = combined_array(operator.truediv, scale, y_scale, rounding)
            return centred_array(x, zero, np.float32) * multiplier

        total = join(steps(a, a_scale, a_zero), steps(b, b_scale, b_zero))
        return as_codes_array(total + y_zero.astype(np.float32), np.zeros_like(y_zero), **ends)
    headroom = _headroom(DType.from_numpy(a.dtype), DType.from_numpy(b.dtype))
    common = np.asarray(combined_array(np.maximum, a_scale, b_scale, rounding) * 2)

    def term(x: Array, scale: Array, zero: Array) -> Array:
        raised, none = centred_array(x, zero, np.int64) * headroom, np.zeros((), np.int32)
        return requantize_array(raised, scale, None, common, none, rounding=rounding)

    total, scale = join(term(a, a_scale, a_zero), term(b, b_scale, b_zero)), common / headroom
    return requantize_array(total, scale, None, y_scale, y_zero, rounding=rounding, **ends)


def _sum(
    join: Callable[[Any, Any], Any], *operands: Value, rounding: Rounding, **ends: Any
) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if rounding == "even":
        # Where scales stand as 1 to 2, ties abound. Adding in the result's steps keeps them exact.
        def steps(x: Value, scale: Value, zero: Value) -> Value:
            multiplier = combined(operator.truediv, scale, y_scale, rounding)
            return centred(x, zero, DType.FLOAT32) * multiplier

        total = join(steps(a, a_scale, a_zero), steps(b, b_scale, b_zero))
        total = total + cast(y_zero, dtype=DType.FLOAT32)
        return as_codes(total, constant(0, y_zero.dtype), **ends)
    headroom = _headroom(a.dtype, b.dtype)
    common = maximum(*(cast(each, dtype=DType.FLOAT64) for each in (a_scale, b_scale))) * 2

    def term(x: Value, scale: Value, zero: Value) -> Value:
        raised, none = centred(x, zero, DType.INT32) * headroom, constant(0, DType.INT32)
        return requantize(raised, scale, None, common, none, rounding=rounding)

    total, scale = join(term(a, a_scale, a_zero), term(b, b_scale, b_zero)), common / headroom
    return requantize(total, scale, None, y_scale, y_zero, rounding=rounding, **ends)


for _op, _join in ((quantized_add, operator.add), (quantized_sub, operator.sub)):
    _op.kernel(functools.partial(_sum_array, _join))
    _op.decomposition(functools.partial(_sum, _join))


@quantized_mul.kernel
def _(*operands: Array, **ending: Any) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    product = centred_array(a, a_zero, np.int64) * centred_array(b, b_zero, np.int64)
    scale = combined_array(operator.mul, a_scale, b_scale, ending["rounding"])
    return requantize_array(product, scale, None, y_scale, y_zero, **ending)


@quantized_mul.decomposition
def _(*operands: Value, **ending: Any) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    product = centred(a, a_zero, sum_dtype(a, b)) * centred(b, b_zero, sum_dtype(a, b))
    scale = combined(operator.mul, a_scale, b_scale, ending["rounding"])
    return requantize(product, scale, None, y_scale, y_zero, **ending)
