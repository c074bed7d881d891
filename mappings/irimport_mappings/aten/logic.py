"""Comparisons, tests, bits and selection."""

import math
from collections.abc import Callable

from irimport import DType, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Operand, converted, floats, is_complex, promoted, truth

rules = RuleSet("pt2")


def _binary(bases: str, prim: str, function: Callable[[Value, Value], Value]) -> None:
    """Add both overloads of each of `bases`, and the primitive."""

    def rule(x: Operand, y: Operand) -> Value:
        return function(*promoted(x, y))

    rule.__name__ = prim
    names = [f"{base}.{overload}" for base in bases.split() for overload in ("Tensor", "Scalar")]
    lower(rules, " ".join([*names, f"prims::{prim}"]))(rule)


_binary("eq", "eq", ops.equal)
_binary("ne not_equal", "ne", lambda x, y: ~ops.equal(x, y))
_binary("lt less", "lt", ops.less)
_binary("le less_equal", "le", ops.less_equal)
_binary("gt greater", "gt", lambda x, y: y < x)
_binary("ge greater_equal", "ge", lambda x, y: y <= x)
_binary("bitwise_and __and__", "bitwise_and", ops.bit_and)
_binary("bitwise_or __or__", "bitwise_or", ops.bit_or)
_binary("bitwise_xor __xor__", "bitwise_xor", ops.bit_xor)


@lower(rules, "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar prims::shift_left")
@lower(rules, "bitwise_left_shift.Scalar_Tensor __lshift__.Tensor __lshift__.Scalar")
def left_shift(x: Operand, y: Operand) -> Value:
    return ops.shift_left(*promoted(x, y))


@lower(rules, "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor")
@lower(rules, "bitwise_right_shift.Scalar_Tensor __rshift__.Scalar prims::shift_right_arithmetic")
def right_shift(x: Operand, y: Operand) -> Value:
    return ops.shift_right(*promoted(x, y))


@lower(rules, "bitwise_not prims::bitwise_not")
def bitwise_not(x: Value) -> Value:
    return ~x


@lower(rules, "logical_not")
def logical_not(x: Value) -> Value:
    return ~truth(x)


@lower(rules, "logical_and")
def logical_and(x: Value, y: Value) -> Value:
    return truth(x) & truth(y)


@lower(rules, "logical_or")
def logical_or(x: Value, y: Value) -> Value:
    return truth(x) | truth(y)


@lower(rules, "logical_xor")
def logical_xor(x: Value, y: Value) -> Value:
    return truth(x) ^ truth(y)


def _test(names: str, function: Callable[[Value], Value], of_integers: bool) -> None:
    def rule(x: Value) -> Value:
        is_exact = not (x.dtype.is_float or is_complex(x.dtype))
        return ops.full(x.shape, of_integers, DType.BOOL) if is_exact else function(x)

    rule.__name__ = names.split()[0]
    lower(rules, names)(rule)


_test("isnan", ops.is_nan, False)
_test("isinf", lambda x: ops.equal(ops.absolute(x), math.inf), False)
_test("isposinf", lambda x: ops.equal(x, math.inf), False)
_test("isneginf", lambda x: ops.equal(x, -math.inf), False)
_test("isfinite prims::isfinite", lambda x: ops.absolute(x) < math.inf, True)


@lower(rules, "where.self where.ScalarSelf where.ScalarOther where.Scalar prims::where")
def where(condition: Value, x: Operand, y: Operand) -> Value:
    return ops.select(truth(condition), *promoted(x, y))


@lower(rules, "masked_fill.Scalar masked_fill.Tensor")
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    return ops.select(truth(mask), converted(value, x.dtype), x)


@lower(rules, "isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def isin(elements: Operand, candidates: Operand, *, invert: bool) -> Value:
    x, among = promoted(elements, candidates)
    matches = ops.equal(ops.unsqueeze(x, -1), ops.reshape(among, shape=[among.size]))
    found = ops.reduce_max(matches, axes=[-1])
    return ~found if invert else found


@lower(rules, "isclose")
def isclose(x: Value, y: Value, *, rtol: float, atol: float, equal_nan: bool) -> Value:
    is_equal, (x, y) = ops.equal(*promoted(x, y)), floats(x, y)
    gap = ops.absolute(x - y)
    is_close = is_equal | ((gap < math.inf) & (gap <= atol + rtol * ops.absolute(y)))
    return is_close | (ops.is_nan(x) & ops.is_nan(y)) if equal_nan else is_close


@lower(rules, "equal")
def equal(x: Value, y: Value) -> Value:
    if x.rank != y.rank or any(map(dims.differ, x.shape, y.shape)):
        return ops.constant(False)
    if x.shape != y.shape:
        raise UnsupportedError("the two shapes must be known to be equal, or to differ")
    return ops.reduce_min(ops.equal(*promoted(x, y)), axes=range(x.rank))
