"""Elementwise arithmetic and rounding. Integers wrap around."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import Binary, Unary, elementwise, in_float32
from irimport.core.folding import fold_dims
from irimport.core.graph import Operand, Value
from irimport.core.op import Tier
from irimport.core.type_rules import FLOATS, NUMBERS, ORDERED, Numbers, broadcast_type, common_dtype
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.math.logic import equal, is_nan, select

__all__ = [
    "absolute",
    "add",
    "ceil",
    "clip",
    "div",
    "floor",
    "maximum",
    "minimum",
    "mod",
    "mul",
    "neg",
    "power",
    "rem",
    "round_even",
    "sign",
    "sub",
]

_P, _C = Tier.PRIMITIVE, Tier.COMPOSITE


def _refusing_zero(divide: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def kernel(x: Array, y: Array) -> Any:
        if y.dtype.kind in "iu" and x.size and not y.all():
            raise ZeroDivisionError("integer division by zero")
        return divide(x, y)

    return kernel


@_refusing_zero
def _div(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _power(x: Array, y: Array) -> Any:
    if y.dtype.kind != "i":
        return np.power(x, y)
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    return np.where(y < 0, (np.abs(x) == 1) * np.power(x, y & 1), np.power(x, np.maximum(y, 0)))


# Adding 0.0 turns -0.0 into 0.0, so only adding -0.0, or an integer 0, changes nothing.
add: Binary = elementwise(
    _P, "add(x, y)", np.add, NUMBERS, "x + y.", commutative=True, neutral=-0.0
)
sub: Binary = elementwise(_P, "sub(x, y)", np.subtract, NUMBERS, "x - y.", neutral=0.0)
mul: Binary = elementwise(
    _P, "mul(x, y)", np.multiply, NUMBERS, "x * y.", commutative=True, neutral=1
)
div: Binary = elementwise(
    _P, "div(x, y)", _div, NUMBERS, "x / y; integers round toward zero.", neutral=1
)
rem: Binary = elementwise(
    _P, "rem(x, y)", _refusing_zero(np.fmod), NUMBERS, "The remainder with the sign of x, as in C."
)
power: Binary = elementwise(
    _P,
    "power(x, y)",
    in_float32(_power),
    NUMBERS,
    "x to the power y; integers truncate.",
    neutral=1,
)
floor: Unary = elementwise(_P, "floor(x)", np.floor, FLOATS, "x rounded down.", idempotent=True)

mod: Binary = elementwise(
    _C, "mod(x, y)", _refusing_zero(np.mod), NUMBERS, "The remainder with the sign of y."
)
maximum: Binary = elementwise(
    _C,
    "maximum(x, y)",
    np.maximum,
    ORDERED,
    "The greater, or NaN.",
    commutative=True,
    neutral=-math.inf,
)
minimum: Binary = elementwise(
    _C,
    "minimum(x, y)",
    np.minimum,
    ORDERED,
    "The lesser, or NaN.",
    commutative=True,
    neutral=math.inf,
)
neg: Unary = elementwise(_C, "neg(x)", np.negative, NUMBERS, "-x.", involution=True)
absolute: Unary = elementwise(
    _C, "absolute(x)", np.abs, NUMBERS, "The magnitude of x.", idempotent=True
)
sign: Unary = elementwise(_C, "sign(x)", np.sign, NUMBERS, "-1, 0 or 1; NaN for NaN.")
ceil: Unary = elementwise(_C, "ceil(x)", np.ceil, FLOATS, "x rounded up.", idempotent=True)
round_even: Unary = elementwise(
    _C,
    "round_even(x)",
    np.rint,
    FLOATS,
    "x rounded to the nearest integer, ties to even.",
    idempotent=True,
)


@mod.decomposition
def _(x: Value, y: Value) -> Value:
    rest = rem(x, y)
    if x.dtype.is_unsigned:
        return rest
    is_zero = equal(rest, 0)
    rest = select(((rest < 0) ^ (y < 0)) & ~is_zero, rest + y, rest)
    return select(is_zero, sign(y) * 0, rest) if x.dtype.is_float else rest


@maximum.decomposition
def _(x: Value, y: Value) -> Value:
    return select((x < y) | is_nan(y) if x.dtype.is_float else x < y, y, x)


@minimum.decomposition
def _(x: Value, y: Value) -> Value:
    return select((y < x) | is_nan(y) if x.dtype.is_float else y < x, y, x)


@neg.decomposition
def _(x: Value) -> Value:
    return x * -1 if x.dtype.is_float else 0 - x


@absolute.decomposition
def _(x: Value) -> Value:
    return select(x > 0, x, 0 - x)


@sign.decomposition
def _(x: Value) -> Value:
    return select(x > 0, 1, x if x.dtype.is_unsigned else select(x < 0, -1, x))


@ceil.decomposition
def _(x: Value) -> Value:
    return -floor(-x)


@round_even.decomposition
def _(x: Value) -> Value:
    below = floor(x)
    excess = x - below
    is_odd = ~equal(rem(below, 2), 0)
    above = -(-1 - below)  # Unlike below + 1, this takes -1 to -0.
    return select((excess > 0.5) | (equal(excess, 0.5) & is_odd), above, below)


@composite.having(elementwise=True)
def clip(x: Numbers, low: Operand | None = None, high: Operand | None = None) -> TensorType:
    """`minimum(maximum(x, low), high)`. Either bound may be absent."""
    operands = [operand for operand in (x, low, high) if isinstance(operand, Value)]
    return broadcast_type(common_dtype(*operands, among=NUMBERS), operands)


@clip.kernel
def _(x: Array, low: Array | None, high: Array | None) -> Array:
    return np.clip(x, low, high)


@clip.simplification
def _(x: Value, low: Value | None, high: Value | None) -> Value | None:
    return x if low is None and high is None else None


@clip.decomposition
def _(x: Value, low: Value | None, high: Value | None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _on_shapes(
    compute: Callable[..., Dim | None], arity: int = 2, *, exact: bool = True
) -> Callable[..., Value | None]:
    """A simplification that keeps arithmetic on shapes symbolic. `compute` may give None."""
    each = np.frompyfunc(compute, arity, 1)

    def simplify(*values: Value) -> Value | None:
        for value in values:
            if value.symbolic is not None:
                return fold_dims(each, *values, exact=exact)
        return None

    return simplify


def _quotient(x: Dim, y: Dim) -> Dim | None:
    """x / y rounded toward zero, if the sign of y is known."""
    if y == 0 or not dims.at_most(0, y):
        return None
    return dims.if_negative(x, -(-x // y), x // y)


def _remainder(x: Dim, y: Dim) -> Dim | None:
    quotient = _quotient(x, y)
    return None if quotient is None else x - y * quotient


def _raised(x: Dim, y: Dim) -> Dim | None:
    return dims.product([x] * y) if isinstance(y, int) and 0 <= y <= 4 else None


add.simplification(_on_shapes(lambda x, y: x + y, exact=False))
sub.simplification(_on_shapes(lambda x, y: x - y, exact=False))
mul.simplification(_on_shapes(lambda x, y: x * y, exact=False))
div.simplification(_on_shapes(_quotient))
rem.simplification(_on_shapes(_remainder))
mod.simplification(_on_shapes(lambda x, y: x % y if y != 0 else None))
power.simplification(_on_shapes(_raised, exact=False))
maximum.simplification(_on_shapes(dims.maximum))
minimum.simplification(_on_shapes(dims.minimum))
neg.simplification(_on_shapes(lambda x: -x, arity=1, exact=False))
absolute.simplification(_on_shapes(lambda x: dims.maximum(x, -x), arity=1))
