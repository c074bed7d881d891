"""Elementwise arithmetic from codes to codes. `requantization` says what the operands are."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.declaring import composite
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.core.type_rules import broadcast_type
from irimport.ir import Array, DType, TensorType
from irimport.ops.arithmetic import maximum
from irimport.ops.casts import cast
from irimport.ops.constants import constant
from irimport.ops.requantization import (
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

__all__ = ["quantized_add", "quantized_mul", "quantized_sub"]


def _binary(name: str, doc: str) -> AnyOp:
    def infer(
        a: Value,
        a_scale: Value,
        a_zero: Value,
        b: Value,
        b_scale: Value,
        b_zero: Value,
        y_scale: Value,
        y_zero: Value,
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
    return composite.since(2).having(elementwise=True)(infer)


quantized_add = _binary(
    "quantized_add",
    """The codes of the sum of two tensors of codes, which broadcast.

    With "even", each is multiplied by its scale over `y_scale`, and the sum of those and `y_zero`
    is rounded once. Otherwise each is shifted up by 20 bits (15 for codes wider than a byte) and
    requantized to twice the greater scale, and their sum is requantized.
    """,
)
quantized_sub = _binary("quantized_sub", "As `quantized_add`, for the difference.")
quantized_mul = _binary(
    "quantized_mul",
    "The product of two tensors of codes, less their zero points, requantized. They broadcast.",
)


def _headroom(*dtypes: DType) -> int:
    """The factor by which both terms of a sum can grow in int32."""
    return 2**20 if all(dtype.bits <= 8 for dtype in dtypes) else 2**15


def _define_sum(op: AnyOp, join: Callable[[Any, Any], Any]) -> None:
    @op.kernel
    def _(*operands: Array, rounding: Rounding, low: int | None, high: int | None) -> Array:
        a, a_scale, _, b, b_scale, _, y_scale, y_zero = operands
        if rounding == "even":
            steps = join(
                _steps_array(*operands[:3], y_scale), _steps_array(*operands[3:6], y_scale)
            )
            steps = steps + y_zero.astype(steps.dtype)
            return as_codes_array(steps, np.zeros_like(y_zero), low, high)
        headroom = _headroom(DType.from_numpy(a.dtype), DType.from_numpy(b.dtype))
        common = np.asarray(combined_array(np.maximum, a_scale, b_scale, rounding) * 2)

        def term(x: Array, scale: Array, zero: Array) -> Array:
            raised, none = centred_array(x, zero, np.int64) * headroom, np.zeros((), np.int32)
            return requantize_array(raised, scale, None, common, none, rounding=rounding)

        total = join(term(*operands[:3]), term(*operands[3:6]))
        return requantize_array(
            total, common / headroom, None, y_scale, y_zero, rounding=rounding, low=low, high=high
        )

    @op.decomposition
    def _(*operands: Value, rounding: Rounding, low: int | None, high: int | None) -> Value:
        a, a_scale, _, b, b_scale, _, y_scale, y_zero = operands
        if rounding == "even":
            steps = join(_steps(*operands[:3], y_scale), _steps(*operands[3:6], y_scale))
            steps = steps + cast(y_zero, dtype=steps.dtype)
            return as_codes(steps, constant(0, y_zero.dtype), low, high)
        headroom = _headroom(a.dtype, b.dtype)
        common = cast(maximum(a_scale, b_scale), dtype=DType.FLOAT64) * 2

        def term(x: Value, scale: Value, zero: Value) -> Value:
            raised, none = centred(x, zero, DType.INT32) * headroom, constant(0, DType.INT32)
            return requantize(raised, scale, None, common, none, rounding=rounding)

        total = join(term(*operands[:3]), term(*operands[3:6]))
        return requantize(
            total, common / headroom, None, y_scale, y_zero, rounding=rounding, low=low, high=high
        )


def _steps(x: Value, scale: Value, zero: Value, y_scale: Value) -> Value:
    """Where scales stand as 1 to 2, ties abound. Adding in the result's steps keeps them exact."""
    multiplier = combined(operator.truediv, scale, y_scale, "even")
    return centred(x, zero, multiplier.dtype) * multiplier


def _steps_array(x: Array, scale: Array, zero: Array, y_scale: Array) -> Array:
    multiplier = combined_array(operator.truediv, scale, y_scale, "even")
    return centred_array(x, zero, multiplier.dtype) * multiplier


_define_sum(quantized_add, operator.add)
_define_sum(quantized_sub, operator.sub)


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
