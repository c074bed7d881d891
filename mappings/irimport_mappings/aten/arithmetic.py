"""Arithmetic on several operands, which are promoted and broadcast."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten import complex_numbers
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import (
    Number,
    Operand,
    converted,
    countable,
    float_type,
    floats,
    is_complex,
    is_literal,
    promoted,
    result_type,
)

rules = RuleSet("pt2")


def _computed(op: Callable[[Value, Value], Value], dtype: DType, x: Operand, y: Operand) -> Value:
    """PyTorch computes narrow floats in float32, where a number such as 1e-8 does not vanish."""
    working = DType.INT32 if dtype is DType.BOOL else dtype
    if dtype is DType.FLOAT16 and isinstance(y, Number):
        limits = np.finfo(np.float16)
        fits = y.literal == 0 or float(limits.tiny) <= abs(y.literal or 0) <= float(limits.max)
        working = dtype if fits else DType.FLOAT32
    x, y = converted(x, working), converted(y, working)
    if is_complex(dtype):
        return complex_numbers.ARITHMETIC[op](x, y)
    return ops.cast(op(x, y), dtype=dtype)


def scaled(x: Operand, factor: Number | None, dtype: DType) -> Operand:
    """`x * factor`, for the `alpha` and `beta` of many operators."""
    if factor is None or is_literal(factor, 1):
        return x
    return _computed(ops.mul, dtype, x, factor)


@lower(rules, "add.Tensor add.Scalar prims::add")
def add(x: Value, y: Operand, alpha: Number | None = None) -> Value:
    dtype = result_type(x, y)
    return _computed(ops.add, dtype, x, scaled(y, alpha, dtype))


@lower(rules, "sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar prims::sub")
def sub(x: Operand, y: Operand, alpha: Number | None = None) -> Value:
    dtype = result_type(x, y)
    return _computed(ops.sub, dtype, x, scaled(y, alpha, dtype))


@lower(rules, "rsub.Tensor rsub.Scalar")
def rsub(x: Value, y: Operand, alpha: Number) -> Value:
    return sub(y, x, alpha)


@lower(rules, "mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar prims::mul")
def mul(x: Value, y: Operand) -> Value:
    return _computed(ops.mul, result_type(x, y), x, y)


@lower(rules, "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
@lower(rules, "divide.Tensor divide.Scalar divide.Tensor_mode divide.Scalar_mode")
@lower(rules, "true_divide.Tensor true_divide.Scalar")
def div(x: Value, y: Operand, *, rounding_mode: Literal["trunc", "floor"] | None = None) -> Value:
    if rounding_mode is None:
        return _computed(ops.div, float_type(result_type(x, y)), x, y)
    return floor_divide(x, y) if rounding_mode == "floor" else truncated(ops.div(*promoted(x, y)))


@lower(rules, "prims::div")
def div_in_type(x: Value, y: Operand) -> Value:
    return _computed(ops.div, x.dtype, x, y)


def truncated(x: Value) -> Value:
    """`x` rounded toward zero."""
    return ops.select(x < 0, ops.ceil(x), ops.floor(x)) if x.dtype.is_float else x


@lower(rules, "floor_divide floor_divide.Scalar")
def floor_divide(x: Operand, y: Operand) -> Value:
    return _floor_quotient(*promoted(x, y))


@ops.widened
def _floor_quotient(x: Value, y: Value) -> Value:
    """As in Python, 1 // 0.1 is 9, although the quotient rounds to 10."""
    if not x.dtype.is_float:
        a, b = (ops.cast(v, dtype=DType.INT32) if v.dtype.bits < 32 else v for v in (x, y))
        return ops.cast((a - ops.mod(a, b)) / b, dtype=x.dtype)
    if y.known is not None and (np.frexp(np.abs(y.known))[0] == 0.5).all():
        return ops.floor(x / y)  # Dividing by a power of two is exact.
    exact = ops.round_even((x - ops.mod(x, y)) / y)
    return ops.select(ops.equal(y, 0), x / y, exact)


@lower(rules, "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor prims::remainder")
def remainder(x: Operand, y: Operand) -> Value:
    return ops.mod(*promoted(x, y))


@lower(rules, "fmod.Tensor fmod.Scalar prims::fmod")
def fmod(x: Value, y: Operand) -> Value:
    return ops.rem(*promoted(x, y))


@lower(rules, "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar prims::pow")
def power(x: Operand, y: Operand) -> Value:
    base, exponent = promoted(x, y)
    if is_literal(y, 0.5):
        return ops.sqrt(base)
    return ops.cast(ops.power(countable(base), countable(exponent)), dtype=base.dtype)


@lower(rules, "square")
def square(x: Value) -> Value:
    x = converted(x, DType.INT64 if x.dtype is DType.BOOL else None)
    return mul(x, x)


@lower(rules, "atan2 arctan2 prims::atan2")
def atan2(y: Value, x: Value) -> Value:
    return ops.atan2(*floats(y, x))


@lower(rules, "maximum max.other prims::maximum")
def maximum(x: Value, y: Value) -> Value:
    return ops.maximum(*promoted(x, y))


@lower(rules, "minimum min.other prims::minimum")
def minimum(x: Value, y: Value) -> Value:
    return ops.minimum(*promoted(x, y))


def _ignoring_nan(pick: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    if not x.dtype.is_float:
        return pick(x, y)
    return ops.select(ops.is_nan(x), y, ops.select(ops.is_nan(y), x, pick(x, y)))


@lower(rules, "fmax prims::fmax")
def fmax(x: Value, y: Value) -> Value:
    return _ignoring_nan(ops.maximum, *promoted(x, y))


@lower(rules, "fmin prims::fmin")
def fmin(x: Value, y: Value) -> Value:
    return _ignoring_nan(ops.minimum, *promoted(x, y))


@lower(rules, "clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor")
def clamp(x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    dtype = result_type(x, *filter(None, (low, high)))
    least, most = (countable(converted(each, dtype)) if each else None for each in (low, high))
    return ops.cast(ops.clip(countable(converted(x, dtype)), least, most), dtype=dtype)


@lower(rules, "clamp_max clamp_max.Tensor")
def clamp_max(x: Value, high: Operand) -> Value:
    return clamp(x, None, high)


@lower(rules, "addcmul")
def addcmul(x: Value, a: Value, b: Value, factor: Number) -> Value:
    x, a, b = promoted(x, a, b)
    return add(x, mul(a, b), factor)


@lower(rules, "addcdiv")
def addcdiv(x: Value, a: Value, b: Value, factor: Number) -> Value:
    x, a, b = floats(x, a, b)
    return add(x, div(a, b), factor)


@lower(rules, "lerp.Scalar lerp.Tensor")
def lerp(start: Value, end: Value, weight: Operand) -> Value:
    """It is exact at both ends."""
    start, end, share = promoted(start, end, weight)
    gap, is_near = end - start, ops.absolute(share) < 0.5
    return ops.select(is_near, start + share * gap, end - gap * (1 - share))


@ops.widened
def hypot_of(x: Value, y: Value) -> Value:
    """The squares could overflow, so the greater magnitude is taken out of the root."""
    x, y = ops.absolute(x), ops.absolute(y)
    high, low = ops.maximum(x, y), ops.minimum(x, y)
    ratio = ops.select(ops.equal(low, high), 1, low / high)
    is_infinite = ops.equal(x, math.inf) | ops.equal(y, math.inf)
    return ops.select(is_infinite, math.inf, high * ops.sqrt(1 + ratio * ratio))


@lower(rules, "hypot prims::hypot")
def hypot(x: Value, y: Value) -> Value:
    return hypot_of(*floats(x, y))


@lower(rules, "logaddexp")
def logaddexp(x: Value, y: Value) -> Value:
    x, y = floats(x, y)
    gap = ops.select(ops.equal(x, y), 0, ops.absolute(x - y))  # Also for two infinities.
    return ops.maximum(x, y) + ops.log1p(ops.exp(-gap))


@lower(rules, "xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other")
def xlogy(x: Operand, y: Operand) -> Value:
    a, b = floats(x, y)
    return ops.select(ops.equal(a, 0) & ~ops.is_nan(b), 0, a * ops.log(b))


@lower(rules, "gcd prims::gcd")
def gcd(x: Value, y: Value) -> Value:
    def has_rest(b: Value) -> Value:
        return ops.reduce_max(~ops.equal(b, 0), axes=range(b.rank))

    def step(a: Value, b: Value) -> list[Value]:
        is_done = ops.equal(b, 0)
        rest = ops.rem(a, ops.select(is_done, 1, b))
        return [has_rest(rest), ops.select(is_done, a, b), rest]

    shape = ops.broadcast_shapes(x.shape, y.shape)
    x, y = (ops.broadcast(ops.absolute(v), shape=shape) for v in promoted(x, y))
    return ops.repeat(has_rest(y), [x, y], step)[0]
