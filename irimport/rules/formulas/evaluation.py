"""Working out the value of a formula."""

from __future__ import annotations

import ast
import collections
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import CORE_OPS, AnyOp
from irimport.ir import DType, Expr
from irimport.ir.errors import RuleError
from irimport.rules.formulas import values
from irimport.rules.formulas.syntax import shown
from irimport.rules.formulas.values import (
    CONSTANTS,
    FUNCTIONS,
    PROPERTIES,
    NoValueError,
    UndecidedError,
    at_most,
    every,
    is_true,
    plain,
    present,
    same,
)

_MAX_STEPS = 1_000_000
"""Loops inside loops multiply, so the work of one evaluation is limited."""

_USUAL_DTYPES = (DType.FLOAT32, DType.INT64, *DType)

_ARITHMETIC: Mapping[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}

TENSOR_OPERATORS: Mapping[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "power",
    ast.MatMult: "matmul",
}
"""The core op that each operator stands for, beside a tensor."""


def _is_among(item: Any, items: Any) -> bool:
    return not every(lambda each: not same(item, each), plain(present(items)))


_COMPARISONS: Mapping[type, Callable[[Any, Any], bool]] = {
    ast.Eq: same,
    ast.NotEq: lambda a, b: not same(a, b),
    ast.LtE: at_most,
    ast.GtE: lambda a, b: at_most(b, a),
    ast.Lt: lambda a, b: not at_most(b, a),
    ast.Gt: lambda a, b: not at_most(a, b),
    ast.In: _is_among,
    ast.NotIn: lambda a, b: not _is_among(a, b),
    ast.Is: lambda a, b: a is b,
    ast.IsNot: lambda a, b: a is not b,
}


def evaluate(tree: ast.expr, names: Mapping[str, Any], *, emits: bool = False) -> Any:
    """The value of `tree`. With `emits`, arithmetic on tensors emits ops, as calling them does.

    Raises:
        NoValueError: If it has none for these `names`: an item or a key is missing, something is
            absent, or only a run of the model would tell.
        RuleError: If it combines things that do not go together.
    """
    return _Evaluator(names, emits, [0]).value(tree)


def holds(tree: ast.expr, names: Mapping[str, Any]) -> bool:
    """Whether a condition is true. Raises as `evaluate` does."""
    return is_true(evaluate(tree, names))


def failing_part(tree: ast.expr, names: Mapping[str, Any]) -> str | None:
    """The first of the conditions joined by `and` that is not known to hold, as text."""
    is_joined = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    for part in tree.values if is_joined else [tree]:  # type: ignore[attr-defined]
        try:
            if not holds(part, names):
                return f"`{shown(part)}`"
        except NoValueError as error:
            return f"`{shown(part)}` ({error})"
    return None


def swapped(rank: int) -> tuple[int, ...]:
    """The permutation that `x.T` stands for: the last two axes change places."""
    if rank < 2:
        raise NoValueError("a tensor of fewer than two axes has no .T")
    return (*range(rank - 2), rank - 1, rank - 2)


@attrs.frozen
class _Evaluator:
    names: Mapping[str, Any]
    emits: bool
    steps: list[int]

    def value(self, tree: ast.expr) -> Any:
        self.steps[0] += 1
        if self.steps[0] > _MAX_STEPS:
            raise RuleError(f"a formula takes more than {_MAX_STEPS:,} steps")
        try:
            return self._value(tree)
        except (ValueError, ArithmeticError) as error:
            raise NoValueError(f"`{shown(tree)}` has no value: {error}") from error
        except (TypeError, AttributeError) as error:
            raise RuleError(f"`{shown(tree)}` cannot be worked out: {error}") from error

    def plain(self, tree: ast.expr) -> Any:
        return plain(attrs.evolve(self, emits=False).value(tree))

    def _value(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.names[name] if name in self.names else CONSTANTS[name]
            case ast.List(items) | ast.Tuple(items):
                return self._items(items)
            case ast.Dict(keys, items):
                return dict(zip(self._items(keys), self._items(items), strict=True))  # type: ignore[arg-type]
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return self._each(item, loop)
            case ast.Attribute(tensor, name):
                x = present(self.value(tensor))
                return (
                    ops.transpose(x, perm=swapped(x.rank)) if name == "T" else PROPERTIES[name](x)
                )
            case ast.Subscript(whole, index):
                return self._part(whole, index)
            case ast.Call(ast.Name(name), arguments, keywords):
                return self._call(name, self._items(arguments), keywords)
            case ast.IfExp(test, then, otherwise):
                return self.value(then if is_true(self.plain(test)) else otherwise)
            case ast.BoolOp(joint, parts):
                return self._first(parts, isinstance(joint, ast.Or))
            case ast.Compare(first, tests, others):
                sides = self._items([first, *others])
                rows = zip(tests, sides, sides[1:], strict=False)
                return every(lambda row: _COMPARISONS[type(row[0])](*row[1:]), rows)
            case ast.UnaryOp(ast.Not(), operand):
                return not is_true(self.value(operand))
            case ast.UnaryOp(ast.USub(), operand):
                x = present(self.value(operand))
                return -x if self.emits else -plain(x)
            case ast.BinOp(left, sign, right):
                return self._arithmetic(type(sign), *map(present, self._items([left, right])))
        raise RuleError(f"a formula cannot hold `{shown(tree)}` here")

    def _items(self, trees: Iterable[ast.expr]) -> tuple[Any, ...]:
        items: list[Any] = []
        for tree in trees:
            items += self._list(tree.value) if isinstance(tree, ast.Starred) else [self.value(tree)]
        values.check_length(len(items))
        return tuple(items)

    def _list(self, tree: ast.expr) -> Any:
        whole = present(self.value(tree))
        return plain(whole) if isinstance(whole, Value) else whole

    def _each(self, item: ast.expr, loop: ast.comprehension) -> tuple[Any, ...]:
        items = []
        for each in self._list(loop.iter):
            names: Any = collections.ChainMap({shown(loop.target): each}, self.names)  # type: ignore[arg-type]
            inner = attrs.evolve(self, names=names)
            if all(is_true(inner.plain(test)) for test in loop.ifs):
                items.append(inner.value(item))
        return tuple(items)

    def _part(self, whole: ast.expr, index: ast.expr) -> Any:
        if isinstance(index, ast.Slice):
            ends = (index.lower, index.upper, index.step)
            return self._list(whole)[slice(*(e and values.number(self.plain(e)) for e in ends))]
        key = values.number(present(self.plain(index)))
        match whole:  # Only the entry that is chosen is worked out, since it may emit ops.
            case ast.Dict(keys, entries):
                for candidate, entry in zip(keys, entries, strict=True):
                    if candidate is not None and same(self.plain(candidate), key):
                        return self.value(entry)
                raise NoValueError(f"the table has no {values.printed(key)}")
            case ast.List(entries) | ast.Tuple(entries) if ast.Starred not in map(type, entries):
                return self.value(_item(entries, key, whole))
        return _item(self._list(whole), key, whole)

    def _call(self, name: str, arguments: tuple[Any, ...], keywords: list[ast.keyword]) -> Any:
        is_op = self.emits and name in CORE_OPS and Value in map(type, arguments)
        if name in FUNCTIONS and not is_op:
            is_counted = name == "len" and not any(isinstance(x, Value) for x in arguments)
            return FUNCTIONS[name](*map(present, arguments if is_counted else plain(arguments)))
        op = CORE_OPS[name]
        for formal, operand in zip(op.inputs, arguments, strict=False):
            if operand is None and not formal.optional:
                raise NoValueError(f"operand {formal.name} of {name} is absent")
        formals: Any = op.signature.parameters
        params = {k.arg: values.as_parameter(self.plain(k.value), formals[k.arg]) for k in keywords}
        return op(*_with_typed_numbers(op, arguments, params.get("dtype")), **params)  # type: ignore[arg-type]

    def _first(self, parts: list[ast.expr], wanted: bool) -> Any:
        """`or` gives its first true part, and `and` its first false one; else the last."""
        doubt = found = None
        for part in parts:
            try:
                found = self.value(part)
                if part is parts[-1] and doubt is None:
                    break
                if is_true(found) == wanted:
                    if doubt is None or isinstance(found, bool):
                        return found
                    break
            except UndecidedError as error:
                doubt = error
        if doubt is not None:
            raise doubt
        return found

    def _arithmetic(self, sign: type, a: Any, b: Any) -> Any:
        if self.emits and sign in TENSOR_OPERATORS and Value in (type(a), type(b)):
            return CORE_OPS[TENSOR_OPERATORS[sign]](a, b)
        a, b = (plain(x) if isinstance(x, Value) else x for x in (a, b))
        if sign not in _ARITHMETIC or str in (type(a), type(b)):
            raise TypeError("its operands are not numbers or lists")
        if sign is ast.Mult and tuple in (type(a), type(b)):
            items, count = (a, b) if isinstance(a, tuple) else (b, a)
            values.check_length(len(items) * values.number(count))
        elif sign in (ast.Div, ast.Pow) or float in (type(a), type(b)):
            a, b = values.number(a), values.number(b)
            if sign is ast.Pow and isinstance(float(a) ** b, complex):  # A huge power overflows.
                raise ValueError("it is not a real number")
        return _ARITHMETIC[sign](a, b)


def _with_typed_numbers(op: AnyOp, operands: tuple[Any, ...], result: DType | None) -> list[Any]:
    """A number takes the type of a tensor beside it, if the op allows: a scale or an index may not.

    `weight_zero` looks to `weight` first.
    """
    given = dict(zip((formal.name for formal in op.inputs), operands, strict=False))
    typed = list(operands)
    for index, (formal, operand) in enumerate(zip(op.inputs, operands, strict=False)):
        if formal.dtypes and isinstance(operand, int | float | Expr):
            peers = (given.get(formal.name.partition("_")[0]), *operands)
            dtypes = [*(x.dtype for x in peers if isinstance(x, Value)), result, *_USUAL_DTYPES]
            typed[index] = ops.as_value(operand, next(d for d in dtypes if d in formal.dtypes))
    return typed


def _item(items: Any, key: Any, whole: ast.expr) -> Any:
    try:
        return items[key]
    except (IndexError, KeyError):
        raise NoValueError(f"`{shown(whole)}` has no item {values.printed(key)}") from None
