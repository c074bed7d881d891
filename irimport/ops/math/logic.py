"""Comparisons, bit operations and selection. The bit operations are also the logical ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.declaration import primitive
from irimport.core.elementwise import Binary, Unary, elementwise
from irimport.core.folding import fold_dims, on_dims
from irimport.core.graph import Operand, Value
from irimport.core.op import Tier
from irimport.core.type_rules import (
    ANY,
    BITS,
    FLOATS,
    INTEGERS,
    ORDERED,
    Bools,
    broadcast_type,
    common_dtype,
)
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.tensor.constants import constant

__all__ = [
    "bit_and",
    "bit_not",
    "bit_or",
    "bit_xor",
    "equal",
    "is_nan",
    "less",
    "less_equal",
    "select",
    "shift_left",
    "shift_right",
]

_P, _C, _BOOL = Tier.PRIMITIVE, Tier.COMPOSITE, DType.BOOL

equal: Binary = elementwise(
    _P, "equal(x, y)", np.equal, ANY, "x == y.", result=_BOOL, commutative=True
)
less: Binary = elementwise(_P, "less(x, y)", np.less, ORDERED, "x < y.", result=_BOOL)
bit_and: Binary = elementwise(_P, "bit_and(x, y)", np.bitwise_and, BITS, "x & y.", commutative=True)
bit_xor: Binary = elementwise(
    _P, "bit_xor(x, y)", np.bitwise_xor, BITS, "x ^ y.", commutative=True, neutral=0
)
shift_left: Binary = elementwise(
    _P, "shift_left(x, y)", np.left_shift, INTEGERS, "x << y; 0 unless 0 <= y < the width."
)
shift_right: Binary = elementwise(
    _P,
    "shift_right(x, y)",
    np.right_shift,
    INTEGERS,
    "x >> y, keeping the sign; every bit is shifted out unless 0 <= y < the width.",
)

less_equal: Binary = elementwise(
    _C, "less_equal(x, y)", np.less_equal, ORDERED, "x <= y.", result=_BOOL
)
bit_or: Binary = elementwise(
    _C, "bit_or(x, y)", np.bitwise_or, BITS, "x | y.", commutative=True, neutral=0
)
bit_not: Unary = elementwise(_C, "bit_not(x)", np.invert, BITS, "~x.", involution=True)
is_nan: Unary = elementwise(_C, "is_nan(x)", np.isnan, FLOATS, "Whether x is NaN.", result=_BOOL)


@less_equal.decomposition
def _(x: Value, y: Value) -> Value:
    return less(x, y) ^ equal(x, y)


@bit_or.decomposition
def _(x: Value, y: Value) -> Value:
    return x ^ y ^ (x & y)


@bit_not.decomposition
def _(x: Value) -> Value:
    return x ^ (-1 if x.dtype.finite_range[0] < 0 else x.dtype.finite_range[1])


@is_nan.decomposition
def _(x: Value) -> Value:
    return ~equal(x, x)


def _deciding(
    holds: Callable[[Dim, Dim], bool], fails: Callable[[Dim, Dim], bool]
) -> Callable[[Value, Value], Value | None]:
    """A simplification that answers a comparison of shapes, where each answer can be proved."""
    each = np.frompyfunc(lambda x, y: True if holds(x, y) else False if fails(x, y) else None, 2, 1)

    def simplify(x: Value, y: Value) -> Value | None:
        answers = on_dims(each, x, y)
        return None if answers is None else constant(answers, _BOOL)

    return simplify


equal.simplification(_deciding(lambda x, y: x == y, dims.differ))
less.simplification(_deciding(lambda x, y: dims.at_most(x + 1, y), lambda x, y: dims.at_most(y, x)))
less_equal.simplification(_deciding(dims.at_most, lambda x, y: dims.at_most(y + 1, x)))


@primitive.having(elementwise=True)
def select(condition: Bools, x: Operand, y: Operand) -> TensorType:
    """`x` where `condition` is true, and `y` elsewhere. The three broadcast."""
    assert isinstance(x, Value) and isinstance(y, Value)
    return broadcast_type(common_dtype(x, y), (x, y, condition))


@select.kernel
def _(condition: Array, x: Array, y: Array) -> Any:
    return np.where(condition, x, y)


@select.simplification
def _(condition: Value, x: Value, y: Value) -> Value | None:
    chosen = condition.known
    return None if chosen is None else fold_dims(lambda a, b: np.where(chosen, a, b), x, y)
