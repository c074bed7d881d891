"""Elementwise arithmetic, comparison and logic."""

import functools
import math
from collections.abc import Callable
from typing import Literal

from irimport import DType, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("Abs", to=ops.absolute)
rules.map("Acos", to=ops.acos)
rules.map("Acosh", to=ops.acosh)
rules.map("Asin", to=ops.asin)
rules.map("Asinh", to=ops.asinh)
rules.map("Atan", to=ops.atan)
rules.map("Atanh", to=ops.atanh)
rules.map("BitwiseAnd", to=ops.bit_and)
rules.map("BitwiseNot", to=ops.bit_not)
rules.map("BitwiseOr", to=ops.bit_or)
rules.map("BitwiseXor", to=ops.bit_xor)
rules.map("Ceil", to=ops.ceil)
rules.map("Cos", to=ops.cos)
rules.map("Cosh", to=ops.cosh)
rules.map("Exp", to=ops.exp)
rules.map("Expm1", to=ops.expm1)
rules.map("Floor", to=ops.floor)
rules.map("IsNaN", to=ops.is_nan)
rules.map("LessOrEqual", to=ops.less_equal)
rules.map("Log", to=ops.log)
rules.map("Log1p", to=ops.log1p)
rules.map("Neg", to=ops.neg)
rules.map("Not", to=ops.bit_not)
rules.map("Reciprocal", to=ops.div, x=1)
rules.map("Round", to=ops.round_even)
rules.map("Sign", to=ops.sign)
rules.map("Sin", to=ops.sin)
rules.map("Sinh", to=ops.sinh)
rules.map("Sqrt", to=ops.sqrt)
rules.map("Tan", to=ops.tan)
rules.map("Tanh", to=ops.tanh)
rules.map("Where", to=ops.select)

rules.map("Add", since=7, to=ops.add)
rules.map("And", since=7, to=ops.bit_and)
rules.map("Div", since=7, to=ops.div)
rules.map("Equal", since=7, to=ops.equal)
rules.map("Less", since=7, to=ops.less)
rules.map("Mul", since=7, to=ops.mul)
rules.map("Or", since=7, to=ops.bit_or)
rules.map("Sub", since=7, to=ops.sub)
rules.map("Xor", since=7, to=ops.bit_xor)


@rules.lower("Greater", since=7)
def greater(a: Value, b: Value) -> Value:
    return a > b


@rules.lower("GreaterOrEqual")
def greater_or_equal(a: Value, b: Value) -> Value:
    return a >= b


@rules.lower("Pow", since=7)
def power(base: Value, exponent: Value) -> Value:
    """The exponent may be of another type, and the result is of the base's."""
    if base.dtype is exponent.dtype:
        return ops.power(base, exponent)
    known = exponent.constant
    small = known is not None and bool((abs(known) <= 2**24).all())
    is_power_of_size = ops.is_size(base) and known is not None and small and not (known % 1).any()
    if base.dtype.is_integer and (exponent.dtype.is_integer or is_power_of_size):
        common = DType.INT64
    elif base.dtype.is_float and (exponent.dtype.widened is DType.FLOAT32 or small):
        common = DType.FLOAT64 if exponent.dtype is DType.FLOAT64 else base.dtype.widened
    else:
        common = DType.FLOAT64
    result = ops.power(ops.cast(base, dtype=common), ops.cast(exponent, dtype=common))
    return ops.cast(result, dtype=base.dtype)


def _with_explicit_broadcast(op_type: str, combine: Callable[[Value, Value], Value]) -> None:
    @rules.lower(op_type, until=6)
    def broadcast_from_axis(
        a: Value, b: Value, *, broadcast: bool, axis: int | None = None
    ) -> Value:
        """Before opset 7 only `b` broadcasts, and it lines up with `a` from `axis` on."""
        if broadcast and axis is not None and b.size != 1:
            spare = a.rank - b.rank - ops.normalize_axis(axis, a.rank)
            if spare < 0:
                raise OperandError(f"{b.type} does not fit into {a.type} from axis {axis}")
            b = ops.reshape(b, shape=[*b.shape, *[1] * spare])
        return combine(a, b)


_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": ops.add,
    "And": ops.bit_and,
    "Div": ops.div,
    "Equal": ops.equal,
    "Greater": greater,
    "Less": ops.less,
    "Mul": ops.mul,
    "Or": ops.bit_or,
    "Pow": power,
    "Sub": ops.sub,
    "Xor": ops.bit_xor,
}
for _op_type, _combine in _BINARY.items():
    _with_explicit_broadcast(_op_type, _combine)


@rules.lower("Mod")
def modulo(a: Value, b: Value, *, fmod: bool) -> Value:
    return ops.rem(a, b) if fmod else ops.mod(a, b)


@rules.lower("BitShift")
def bit_shift(x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return ops.shift_left(x, y) if direction == "LEFT" else ops.shift_right(x, y)


@rules.lower("Erf")
def erf(x: Value) -> Value:
    """Version 9 also takes integers."""
    real = x if x.dtype.is_float else ops.cast(x, dtype=DType.FLOAT64)
    return ops.cast(ops.erf(real), dtype=x.dtype)


@rules.lower("IsInf")
def is_inf(x: Value, *, detect_negative: bool, detect_positive: bool) -> Value:
    x = ops.cast(x, dtype=x.dtype.widened)
    if detect_negative and detect_positive:
        return ops.equal(ops.absolute(x), math.inf)
    return ops.equal(x, math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@rules.lower("Clip")
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    """An absent bound is the end of the finite range, so it still clips an infinity."""
    low, high = (b and ops.cast(ops.reshape(b, shape=()), dtype=x.dtype) for b in (min, max))
    lowest, highest = x.dtype.finite_range if x.dtype.is_float else (None, None)
    return ops.clip(x, low or lowest, high or highest)


@rules.lower("Max")
def maximum(*xs: Value) -> Value:
    return functools.reduce(ops.maximum, xs)


@rules.lower("Min")
def minimum(*xs: Value) -> Value:
    return functools.reduce(ops.minimum, xs)


@rules.lower("Sum")
def total(*xs: Value) -> Value:
    return functools.reduce(ops.add, xs)


@rules.lower("Mean")
@ops.widened
def mean(*xs: Value) -> Value:
    return total(*xs) / len(xs)
