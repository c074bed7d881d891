"""Taking a dimension apart, and computing it in any arithmetic. `dims` has the public names."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from irimport.ir.polynomial import Atom, Dim, Expr, bounds, from_terms

Functions: TypeAlias = Mapping[str, Callable[..., Any]]

CHOICES: Functions = {"if_negative": lambda test: test < 0, "if_zero": lambda test: test == 0}
"""The functions that choose between two arms, each with the test for the first."""


def broadcast_sizes(*sizes: int) -> int:
    """The one of `sizes` that is not 1."""
    distinct = set(sizes) - {1} or {1}
    if len(distinct) > 1:
        raise ValueError(f"sizes {' and '.join(map(str, sizes))} do not broadcast")
    return distinct.pop()


def parts(dim: Expr) -> tuple[str, tuple[Any, ...]]:
    """The outermost operation of `dim`, and its arguments, which are dimensions.

    "add", "mul", "min", "max" and "broadcast" have two or more, "sub" and "floordiv" two, and
    "if_negative" and "if_zero" a test and two arms. That of "symbol" is its name.
    """
    if (atom := dim.atom) is not None:
        return (atom.name, atom.arguments) if atom.arguments else ("symbol", (atom.name,))
    if taken := [(monomial, -factor) for monomial, factor in dim.terms if factor < 0]:
        return "sub", (from_terms(term for term in dim.terms if term[1] > 0), from_terms(taken))
    if len(dim.terms) > 1:
        return "add", tuple(from_terms([term]) for term in dim.terms)
    ((monomial, factor),) = dim.terms
    return "mul", (*[factor] * (factor != 1), *(from_terms([((each,), 1)]) for each in monomial))


def _select(test: Any, then: Any, otherwise: Any) -> Any:
    return otherwise + (then - otherwise) * test


_ON_INTS: Functions = {
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
    "broadcast": broadcast_sizes,
}
_WITHOUT_BRANCHES: Functions = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": lambda a, b: _select(a < b, a, b),
    "max": lambda a, b: _select(a < b, b, a),
    "broadcast": lambda a, b: _select(a == 1, b, a),
    "if_negative": lambda test, then, otherwise: _select(test < 0, then, otherwise),
    "if_zero": lambda test, then, otherwise: _select(test == 0, then, otherwise),
}


def evaluate(dim: Dim, sizes: Mapping[str, Any], functions: Functions | None = None) -> Any:
    """The value of `dim`, given that of each of its symbols.

    A size is an int, or anything with Python's operators whose comparisons count as 0 and 1, such
    as an array or a tracer. Python never branches on one.

    Args:
        dim: An int or an expression.
        sizes: By the name of the symbol.
        functions: What computes the operations of `parts` on sizes that are not ints, by name,
            where the operators will not do. Each gets two sizes, and a choice three.
    """
    if isinstance(dim, int):
        return dim
    for name in dim.symbols:
        if type(sizes.get(name, 0)) is not int:
            return _Arithmetic(sizes, {**_WITHOUT_BRANCHES, **(functions or {})}).value(dim, False)
    return _on_ints(dim, sizes)


def _on_ints(dim: Dim, sizes: Mapping[str, int]) -> int:
    if isinstance(dim, int):
        return dim
    total = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            term *= _call_on_ints(atom, sizes) if atom.arguments else sizes[atom.name]
        total += term
    return total


def _call_on_ints(atom: Atom, sizes: Mapping[str, int]) -> Any:
    if atom.name in CHOICES:  # The arm that is not taken may divide by zero.
        test, then, otherwise = atom.arguments
        return _on_ints(then if CHOICES[atom.name](_on_ints(test, sizes)) else otherwise, sizes)
    return _ON_INTS[atom.name](*[_on_ints(argument, sizes) for argument in atom.arguments])


class _Arithmetic:
    """Computes with a framework's sizes, and with Python's ints wherever they are all it needs."""

    def __init__(self, sizes: Mapping[str, Any], functions: Functions) -> None:
        self._sizes, self._functions = sizes, functions

    def value(self, dim: Dim, is_guarded: bool) -> Any:
        """With `is_guarded`, `dim` lies in an arm that may divide by 0 where it is not taken."""
        if isinstance(dim, int):
            return dim
        function, arguments = parts(dim)
        if function == "symbol":
            size = self._sizes[arguments[0]]
            return int(size) if isinstance(size, numbers.Integral) else size
        first = self.value(arguments[0], is_guarded)
        if function in CHOICES:
            return self._choice(function, first, arguments[1:], is_guarded)
        rest = [self.value(argument, is_guarded) for argument in arguments[1:]]
        if function == "floordiv" and is_guarded and bounds(arguments[1])[0] <= 0:
            (divisor,) = rest
            is_int = isinstance(divisor, int)
            rest = [(divisor or 1) if is_int else self._functions["if_zero"](divisor, 1, divisor)]
        return functools.reduce(functools.partial(self._apply, function), rest, first)

    def _choice(self, function: str, test: Any, arms: tuple[Dim, ...], is_guarded: bool) -> Any:
        if isinstance(test, int):
            return self.value(arms[0 if CHOICES[function](test) else 1], is_guarded)
        return self._functions[function](test, *(self.value(arm, True) for arm in arms))

    def _apply(self, function: str, a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int):
            return _ON_INTS.get(function, _WITHOUT_BRANCHES[function])(a, b)
        return self._functions[function](a, b)
