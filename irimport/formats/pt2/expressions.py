"""Sizes, and conditions on them, from text. It is parsed, and never evaluated.

A file has sizes as SymPy prints them, `Add(Symbol('s0', integer=True), Integer(1))`, and guards
in Python, `L['x'].size()[0] % 2 == 0`. Both have Python's syntax, so one reader serves.
"""

from __future__ import annotations

import ast
import functools
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import attrs

from irimport.ir import Dim, Expr, dims
from irimport.ir.errors import LimitError
from irimport.ir.polynomial import from_terms, terms_of

_MAX_LENGTH = 20_000
_MAX_COMPLEXITY = 200
_MAX_EXPONENT = 8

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


def _power(base: Dim, exponent: Dim) -> Dim:
    if not isinstance(exponent, int) or not 0 <= exponent <= _MAX_EXPONENT:
        raise ValueError("not a small power")
    return functools.reduce(lambda a, b: _bounded(a * b), [base] * exponent, 1)


_FUNCTIONS: Mapping[str, Callable[[Any, Any], Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    **dict.fromkeys(["Mul", "Mult"], operator.mul),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Pow", "PowByNatural"], _power),
    **dict.fromkeys(["Max", "max", "sym_max"], dims.maximum),
    **dict.fromkeys(["Min", "min", "sym_min"], dims.minimum),
    "CeilDiv": dims.ceil_div,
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
        return _size(_tree(text), lambda _: None)
    except _UNREADABLE:
        return None


def parse_conditions(text: str, resolve: Resolver) -> list[Condition] | None:
    """The conditions that `text` joins; None unless all are about sizes that `resolve` knows."""
    try:
        return _conditions(_tree(text), resolve)
    except _UNREADABLE:
        return None


def _tree(text: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode="eval").body


def _bounded(dim: Dim) -> Dim:
    if isinstance(dim, Expr):
        fits = dim.complexity <= _MAX_COMPLEXITY and all(abs(c) <= 2**64 for _, c in dim.terms)
    else:
        fits = abs(dim) <= 2**64
    if not fits:
        raise ValueError("too large")
    return dim


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _size(tree: ast.expr, resolve: Resolver) -> Dim:
    match tree:
        case ast.Constant(int(number)):
            return _bounded(int(number))
        case ast.UnaryOp(ast.USub(), operand):
            return -_size(operand, resolve)
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if name.isidentifier():
            return dims.symbol(name)
        case ast.Call(ast.Name("Integer" | "Identity"), [operand]):
            return _size(operand, resolve)
        case ast.BinOp(left, op, right):
            name, operands = type(op).__name__, [left, right]
        case ast.Call(args=operands):
            name = _callee(tree)
        case _:
            if (found := resolve(tree)) is None:
                raise ValueError("not a size")
            return found
    function, sizes = _FUNCTIONS[name], [_size(each, resolve) for each in operands]
    return functools.reduce(lambda a, b: _bounded(function(a, b)), sizes)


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
            return [Condition(_bounded(dims.minimum(*unmet)), "==")]
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return [Condition(_unmet(_conditions(operand, resolve)), "!=")]
        case ast.Compare(left, [op], [right]):
            name = type(op).__name__
        case ast.Call(args=[left, right]):
            name = _callee(tree)
        case _:
            raise ValueError("not a condition")
    return [_RELATIONS[name](_size(left, resolve), _size(right, resolve))]


def _unmet(conditions: list[Condition]) -> Dim:
    """0 where all of `conditions` hold, and else 1."""
    flags = (
        dims.if_zero(each.test, 0, 1) if each.relation == "==" else each.violation
        for each in conditions
    )
    return _bounded(dims.maximum(*flags))
