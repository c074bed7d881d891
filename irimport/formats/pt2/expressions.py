"""Sizes, and conditions on them, from text. It is parsed, and never evaluated.

A file has sizes as SymPy prints them, `Add(Symbol('s0', integer=True), Integer(1))`, and guards
in Python, `L['x'].size()[0] % 2 == 0`. Both have Python's syntax, so one reader serves.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

import attrs

from irimport.ir import Dim, dims
from irimport.ir.errors import LimitError
from irimport.ir.polynomial import from_terms, terms_of

_MAX_LENGTH = 20_000
_MAX_COMPLEXITY = 200
_MAX_EXPONENT = 8
_MAX_DENOMINATOR = 10**6

Resolver: TypeAlias = Callable[[ast.expr], Dim | None]
"""Gives the size that a name, an item or an attribute stands for."""


@attrs.frozen
class Condition:
    """That `test` is zero, is not zero, or is not negative."""

    test: Dim
    relation: Literal["==", "!=", ">="]

    @property
    def violation(self) -> Dim:
        """A size that is 0 where the condition holds."""
        if self.relation == "==":
            return self.test
        return (dims.if_zero if self.relation == "!=" else dims.if_negative)(self.test, 1, 0)

    @property
    def sides(self) -> tuple[Dim, Dim]:
        """What `relation` holds between: the terms of `test` that are added, and the others."""
        left = from_terms(term for term in terms_of(self.test) if term[1] > 0)
        return left, left - self.test


class _Ratio(NamedTuple):
    """A number that may be a fraction, as sizes are that go through floats. `below` is positive."""

    above: Dim
    below: Dim = 1

    def whole(self) -> Dim:
        if self.below != 1:
            raise ValueError("not an integer")
        return self.above


def _across(function: Callable[[Dim, Dim], Dim]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    """A function of two numbers, applied once they have one denominator."""
    return lambda a, b: _Ratio(function(a.above * b.below, b.above * a.below), a.below * b.below)


def _product(a: _Ratio, b: _Ratio) -> _Ratio:
    return _bounded(_Ratio(a.above * b.above, a.below * b.below))


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio:
    if not dims.at_most(0, b.above):
        raise ValueError("the divisor may be negative")
    return _product(a, _Ratio(b.below, b.above))


def _power(base: _Ratio, exponent: _Ratio) -> _Ratio:
    count = exponent.whole()
    if not isinstance(count, int) or not 0 <= count <= _MAX_EXPONENT:
        raise ValueError("not a small power")
    return functools.reduce(_product, [base] * count, _Ratio(1))


_BINARY: Mapping[str, Callable[[_Ratio, _Ratio], _Ratio]] = {
    "Add": _across(operator.add),
    "Sub": _across(operator.sub),
    **dict.fromkeys(["Mul", "Mult"], _product),
    **dict.fromkeys(["Div", "Rational", "IntTrueDiv", "FloatTrueDiv"], _quotient),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], lambda a, b: _Ratio(a.whole() // b.whole())),
    "CeilDiv": lambda a, b: _Ratio(dims.ceil_div(a.whole(), b.whole())),
    **dict.fromkeys(["Mod", "PythonMod"], _across(operator.mod)),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], _power),
    **dict.fromkeys(["Max", "max", "sym_max"], _across(dims.maximum)),
    **dict.fromkeys(["Min", "min", "sym_min"], _across(dims.minimum)),
}
_UNARY: Mapping[str, Callable[[Dim, Dim], _Ratio]] = {
    **dict.fromkeys(["Integer", "Identity", "ToFloat", "float", "sym_float"], _Ratio),
    **dict.fromkeys(["floor", "FloorToInt"], lambda a, b: _Ratio(a // b)),
    **dict.fromkeys(["ceil", "ceiling", "CeilToInt"], lambda a, b: _Ratio(dims.ceil_div(a, b))),
    **dict.fromkeys(
        ["trunc", "int", "TruncToInt"],
        lambda a, b: _Ratio(dims.if_negative(a, dims.ceil_div(a, b), a // b)),
    ),
    **dict.fromkeys(["abs", "Abs"], lambda a, b: _Ratio(dims.maximum(a, -a), b)),
}
_RELATIONS: Mapping[str, Callable[[Dim, Dim], Condition]] = {
    "Eq": lambda a, b: Condition(a - b, "=="),
    **dict.fromkeys(["NotEq", "Ne"], lambda a, b: Condition(a - b, "!=")),
    "GtE": lambda a, b: Condition(a - b, ">="),
    "Gt": lambda a, b: Condition(a - b - 1, ">="),
    "LtE": lambda a, b: Condition(b - a, ">="),
    "Lt": lambda a, b: Condition(b - a - 1, ">="),
}
_UNREADABLE = (
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RecursionError,
    MemoryError,
    LimitError,
)


def parse_size(text: str) -> Dim | None:
    """None unless `text` is integer arithmetic on symbols."""
    try:
        return _number(_tree(text), lambda _: None).whole()
    except _UNREADABLE:
        return None


def parse_conditions(text: str, resolve: Resolver) -> list[Condition] | None:
    """The conditions that `text` joins; None unless all are about sizes that `resolve` knows."""
    try:
        return _conditions(_tree(text), resolve)
    except _UNREADABLE:
        return None


def sizes_in(text: str, resolve: Resolver) -> list[Dim]:
    """Those that `text` mentions, whatever it does with them."""
    found = []
    with contextlib.suppress(*_UNREADABLE):
        for tree in ast.walk(_tree(text)):
            if isinstance(tree, ast.expr) and (size := resolve(tree)) is not None:
                found.append(size)
    return found


def _tree(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode="eval").body


def _bounded(number: _Ratio) -> _Ratio:
    for dim in number:
        is_large = any(abs(factor) > 2**64 for _, factor in terms_of(dim))
        if is_large or getattr(dim, "complexity", 0) > _MAX_COMPLEXITY:
            raise ValueError("too large")
    return number


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _number(tree: ast.expr, resolve: Resolver) -> _Ratio:
    match tree:
        case ast.Constant(int(number)):
            return _bounded(_Ratio(int(number)))
        case ast.Constant(float(real)) | ast.Call(ast.Name("Float"), [ast.Constant(real)]):
            exact = Fraction(float(real)).limit_denominator(_MAX_DENOMINATOR)  # type: ignore[arg-type]
            if float(exact) != float(real):  # type: ignore[arg-type]
                raise ValueError("not a plain fraction")
            return _bounded(_Ratio(exact.numerator, exact.denominator))
        case ast.UnaryOp(ast.USub(), operand):
            return _product(_Ratio(-1), _number(operand, resolve))
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if name.isidentifier():
            return _Ratio(dims.symbol(name))
        case ast.Call(args=[operand]):
            return _UNARY[_callee(tree)](*_number(operand, resolve))
        case ast.BinOp(left, op, right):
            name, operands = type(op).__name__, [left, right]
        case ast.Call(args=operands):
            name = _callee(tree)
        case _:
            if (found := resolve(tree)) is None:
                raise ValueError("not a size")
            return _Ratio(found)
    function, numbers = _BINARY[name], [_number(each, resolve) for each in operands]
    return functools.reduce(lambda a, b: _bounded(function(a, b)), numbers)


def _conditions(tree: ast.expr, resolve: Resolver) -> list[Condition]:
    match tree:
        case ast.BoolOp(ast.And(), parts):
            return [each for part in parts for each in _conditions(part, resolve)]
        case ast.BinOp(left, ast.BitAnd(), right):
            return _conditions(ast.BoolOp(ast.And(), [left, right]), resolve)
        case ast.BinOp(left, ast.BitOr(), right):
            return _conditions(ast.BoolOp(ast.Or(), [left, right]), resolve)
        case ast.BoolOp(ast.Or(), parts):
            unmet = (_unmet(_conditions(part, resolve)) for part in parts)
            return [Condition(_bounded(_Ratio(dims.minimum(*unmet))).above, "==")]
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return [Condition(_unmet(_conditions(operand, resolve)), "!=")]
        case ast.Compare(left, [op], [right]):
            name = type(op).__name__
        case ast.Call(args=[left, right]):
            name = _callee(tree)
        case _:
            raise ValueError("not a condition")
    a, b = _number(left, resolve), _number(right, resolve)
    return [_RELATIONS[name](a.above * b.below, b.above * a.below)]


def _unmet(conditions: list[Condition]) -> Dim:
    """0 where all of `conditions` hold, and else 1."""
    flags = (
        dims.if_zero(each.test, 0, 1) if each.relation == "==" else each.violation
        for each in conditions
    )
    return _bounded(_Ratio(dims.maximum(*flags))).above
