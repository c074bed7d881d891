"""Finding the attributes for which an op's formulas give the parameters that a node has.

Formulas are inverted only to make guesses. Each guess is then put through the formulas forward, so
an inversion can miss an op, but never choose a wrong one.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport.core.signature import REQUIRED, Parameter, unchanged
from irimport.ir import Kind
from irimport.rules.formulas.evaluation import evaluate
from irimport.rules.formulas.syntax import names_in, shown
from irimport.rules.formulas.values import NoValueError, as_parameter, printed, same

_MAX_CANDIDATES = 1024

Known: TypeAlias = Mapping[Any, Any]
"""Values by name. An item of a list that is not yet whole is under `(name, index)`."""


@attrs.frozen(eq=False)
class Equation:
    """`tree` must give `value`, once its result is made `canonical`. `label` names the value."""

    tree: ast.expr
    value: Any
    label: str = ""
    canonical: Callable[[Any], Any] = unchanged

    @classmethod
    def test(cls, tree: ast.expr, truth: bool) -> Equation:
        """The equation that a condition holds, or that it does not."""
        return cls(tree, truth, canonical=bool)

    def objection(self, known: Known) -> str | None:
        """Why it is not satisfied, if it is not."""
        why = ""
        try:
            if same(self.canonical(evaluate(self.tree, known)), self.value):
                return None
        except NoValueError as error:
            why = f" ({error})"
        except KeyError:  # Nothing has given one of its attributes a value.
            pass
        found = "absent" if self.value is None else printed(self.value)
        if self.label:
            return f"{self.label}={shown(self.tree)}, not {found}{why}"
        return f"`{shown(self.tree)}` to be {found}{why}"


@attrs.frozen(eq=False)
class Unknown:
    """An attribute. `formula` gives its value, if it does not follow from the equations."""

    parameter: Parameter
    formula: ast.expr | None = None
    choices: Sequence[Any] = ()

    @property
    def candidates(self) -> list[Any]:
        """The values to try where no equation tells."""
        default = self.parameter.default
        choices = (False, True) if self.parameter.kind is Kind.BOOL else self.choices
        return [*([] if default is REQUIRED else [default]), *(c for c in choices if c != default)]


def solve(
    equations: Sequence[Equation], unknowns: Mapping[str, Unknown], given: Known
) -> Iterator[Known | str]:
    """For each guess, `given` with a value for every unknown; or else what the guess lacks."""
    solver = _Solver(unknowns)
    for guess in itertools.islice(solver.complete(equations, given), _MAX_CANDIDATES):
        try:
            known = {**guess, **{n: _typed(guess[n], u) for n, u in unknowns.items() if n in guess}}
        except NoValueError as error:
            yield f"other attributes: {error}"
            continue
        objection = next(filter(None, (each.objection(known) for each in equations)), None)
        lacking = [name for name in unknowns if name not in known]
        yield objection or (f"a value for {lacking[0]}" if lacking else known)


def _typed(value: Any, unknown: Unknown) -> Any:
    parameter = unknown.parameter
    if parameter.kind in (Kind.INT, Kind.DIM) and isinstance(value, float) and value.is_integer():
        value = int(value)
    typed = as_parameter(value, parameter)
    if unknown.choices and typed is not None and typed not in unknown.choices:
        raise NoValueError(f"{parameter.name} cannot be {printed(typed)}")
    return typed


@functools.lru_cache(4096)
def _names(tree: ast.expr) -> set[str]:
    return names_in(tree)


@attrs.frozen
class _Solver:
    unknowns: Mapping[str, Unknown]

    def complete(self, pending: Sequence[Equation], known: Known) -> Iterator[Known]:
        """`known` with all that follows from it, for each choice that is left."""
        open_ = {name: each for name, each in self.unknowns.items() if name not in known}
        for name, unknown in open_.items():
            if unknown.formula is not None and self._is_closed(unknown.formula, known):
                with contextlib.suppress(NoValueError, KeyError):
                    derived = evaluate(unknown.formula, known)
                    return self.complete(pending, {**known, name: derived})
        pending = [each for each in pending if not self._is_closed(each.tree, known)]
        for equation in pending:
            guesses = self._guesses(equation.tree, equation.value, known)
            if any(len(guess) > len(known) for guess in guesses):
                others = [each for each in pending if each is not equation]
                return itertools.chain.from_iterable(
                    self.complete(pending if len(guess) > len(known) else others, guess)
                    for guess in guesses
                )
        for name in open_:
            indices = sorted(key[1] for key in known if isinstance(key, tuple) and key[0] == name)
            if indices and indices == list(range(len(indices))):
                whole = tuple(known[name, index] for index in indices)
                return self.complete(pending, {**known, name: whole})
        for name, unknown in open_.items():
            if unknown.formula is None and (values := unknown.candidates):
                tries = (self.complete(pending, {**known, name: value}) for value in values)
                return itertools.chain.from_iterable(tries)
        return iter([known])

    def _is_closed(self, tree: ast.expr, known: Known) -> bool:
        return all(name in known or name not in self.unknowns for name in _names(tree))

    def _guesses(self, tree: ast.expr, value: Any, known: Known) -> list[Known]:
        """Each way to extend `known` so that `tree` may give `value`. None if it cannot."""
        try:
            if self._is_closed(tree, known):
                return [known]
            return self._inverse(tree, value, known)
        except (NoValueError, TypeError, ValueError, ArithmeticError, KeyError):
            return []

    def _all(self, pairs: Sequence[tuple[ast.expr, Any]], known: Known) -> list[Known]:
        guesses = [known]
        for tree, value in pairs:
            guesses = [more for guess in guesses for more in self._guesses(tree, value, guess)]
        return guesses

    def _inverse(self, tree: ast.expr, value: Any, known: Known) -> list[Known]:
        ways: list[list[tuple[ast.expr, Any]]] = [[]]
        match tree:
            case ast.Name(name) if self.unknowns[name].formula is None:
                return [{**known, name: value}]
            case ast.Subscript(ast.Name(name), index) if name in self.unknowns.keys() - known:
                return [{**self._items(name, index, value, known), **known}]
            case ast.Subscript(ast.Dict(keys, entries), key):
                rows = zip(keys, entries, strict=True)
                ways = [[(key, evaluate(k, known)), (entry, value)] for k, entry in rows if k]
            case ast.Subscript(ast.List(entries) | ast.Tuple(entries), key):
                ways = [[(key, index), (entry, value)] for index, entry in enumerate(entries)]
            case ast.List(items) | ast.Tuple(items):
                ways = [self._spread(items, value, known)]
            case ast.IfExp(test, then, otherwise):
                ways = [[(test, True), (then, value)], [(test, False), (otherwise, value)]]
            case ast.UnaryOp(sign, operand):
                ways = [[(operand, not value if isinstance(sign, ast.Not) else -value)]]
            case ast.Call(ast.Name("reversed"), [operand]):
                ways = [[(operand, value[::-1])]]
            case ast.Compare(
                left, [ast.Eq() | ast.Is() | ast.NotEq() | ast.IsNot() as sign], [right]
            ):
                is_equal = bool(value) == isinstance(sign, ast.Eq | ast.Is)
                if is_equal and self._is_closed(right, known):
                    ways = [[(left, evaluate(right, known))]]
            case ast.BinOp(left, sign, right) if self._is_closed(right, known):
                ways = [[(left, _left_operand(sign, evaluate(right, known), value))]]
            case ast.BinOp(left, sign, right) if self._is_closed(left, known):
                ways = [[(right, _right_operand(sign, evaluate(left, known), value))]]
            case ast.BinOp(left, ast.Add(), right) if isinstance(value, tuple):
                cuts = sorted(range(len(value) + 1), key=lambda cut: abs(2 * cut - len(value)))
                ways = [[(left, value[:cut]), (right, value[cut:])] for cut in cuts]
        return [guess for way in ways for guess in self._all(way, known)]

    def _items(self, name: str, index: ast.expr, value: Any, known: Known) -> Known:
        """What an item or a slice tells of a list."""
        if self.unknowns[name].formula is not None or not self._is_closed(index, known):
            return {}
        if not isinstance(index, ast.Slice):
            return {(name, evaluate(index, known)): value}
        start, stop, step = (
            e and evaluate(e, known) for e in (index.lower, index.upper, index.step)
        )
        if (start, stop, step) == (None, None, -1):
            return {name: value[::-1]}
        return {(name, (start or 0) + i * (step or 1)): item for i, item in enumerate(value)}

    def _spread(self, items: Sequence[ast.expr], value: Any, known: Known) -> list[Any]:
        """Each item of a list with its part of `value`. Open starred ones share the rest evenly."""
        widths = [
            1
            if not isinstance(item, ast.Starred)
            else (len(evaluate(item.value, known)) if self._is_closed(item, known) else None)
            for item in items
        ]
        spare = len(value) - sum(filter(None, widths))
        share, excess = divmod(spare, widths.count(None)) if None in widths else (0, spare)
        if excess or share < 0:
            raise ValueError("the lengths differ")
        pairs, start = [], 0
        for item, width in zip(items, widths, strict=True):
            part = value[start : start + (share if width is None else width)]
            pairs.append((item.value, part) if isinstance(item, ast.Starred) else (item, part[0]))
            start += len(part)
        return pairs


def _left_operand(sign: ast.operator, right: Any, value: Any) -> Any:
    match sign:
        case ast.Add():
            return value[: len(value) - len(right)] if isinstance(right, tuple) else value - right
        case ast.Sub():
            return value + right
        case ast.Mult() if isinstance(value, tuple):
            return (
                len(value) // len(right)
                if isinstance(right, tuple)
                else value[: len(value) // right]
            )
        case ast.Mult():
            return value / right if float in (type(value), type(right)) else value // right
        case ast.Div() | ast.FloorDiv():
            return value * right
    raise ValueError("it has no inverse")


def _right_operand(sign: ast.operator, left: Any, value: Any) -> Any:
    match sign:
        case ast.Add() if isinstance(left, tuple):
            return value[len(left) :]
        case ast.Add() | ast.Mult():
            return _left_operand(sign, left, value)
        case ast.Sub():
            return left - value
        case ast.Div():
            return left / value
    raise ValueError("it has no inverse")


def guessable(tree: ast.expr, value: Any = True) -> set[str]:
    """The names in `tree` that its value can tell. `value` matters for a condition only."""
    match tree:
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return {name}
        case ast.Compare(left, [ast.Eq() | ast.Is()]) if value:
            return guessable(left)
        case ast.Compare(left, [ast.NotEq() | ast.IsNot()]) if not value:
            return guessable(left)
        case ast.UnaryOp(ast.Not(), operand):
            return guessable(operand, not value)
        case ast.IfExp(test, then, otherwise):
            either = guessable(test) & guessable(test, False)
            return either | guessable(then) | guessable(otherwise)
        case ast.BinOp(_, ast.Mod() | ast.Pow()) | ast.Attribute() | ast.Compare() | ast.BoolOp():
            return set()
        case ast.Call(ast.Name("reversed"), [operand]):
            return guessable(operand)
        case ast.Call() | ast.ListComp() | ast.GeneratorExp():
            return set()
    parts = (part for part in ast.iter_child_nodes(tree) if isinstance(part, ast.expr))
    return set().union(*map(guessable, parts))
