"""The canonical form of a symbolic dimension: a polynomial over symbols and function calls.

Equal forms mean equal values. Unequal forms mean nothing: `a != b` only says that the two are
not known to be the same. `dims` builds on this with the functions that need simplifying.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import NoReturn, TypeAlias

import attrs

from irimport.ir.errors import LimitError
from irimport.ir.quotes import printable

ANONYMOUS = "?"
"""The prefix of symbols that stand for a size that the model did not name."""

_NAMESAKE = "\x1f"
"""Between a name and a number, in the symbol of an axis that shares only its name with another."""

MAX_TERMS = 4096
"""Multiplying sums out can double the number of terms with each factor."""

_INT64_MAX = 2**63 - 1


@attrs.frozen(cache_hash=True)
class Atom:
    """A factor of a term: a symbol (no `arguments`), or a call of the function `name`."""

    key: str
    name: str = attrs.field(eq=False)
    arguments: tuple[Dim, ...] = attrs.field(eq=False)
    low: int = attrs.field(eq=False)
    high: int = attrs.field(eq=False)

    def __str__(self) -> str:
        if not self.arguments:
            return printable(declared_name(self.name))
        if self.name == "broadcast" and len(set(map(str, self.arguments))) == 1:
            return _as_factor(self.arguments[0])
        if self.name == "floordiv":
            return " // ".join(_as_factor(argument) for argument in self.arguments)
        return f"{self.name}({', '.join(map(str, self.arguments))})"


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Expr:
    """A dimension that depends on symbols. It supports `+`, `-`, `*`, `//` and `%`."""

    __slots__ = ("complexity", "high", "key", "low", "symbols", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.low = self.high = self.complexity = 0
        symbols: set[str] = set()
        keys = []
        for monomial, coefficient in terms:
            low = high = coefficient
            key = str(coefficient)
            for atom in monomial:
                key += f"*{atom.key}"
                corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
                low, high = min(corners), max(corners)
                self.complexity += 1
                if not atom.arguments:
                    symbols.add(atom.name)
                for argument in atom.arguments:
                    if isinstance(argument, Expr):
                        symbols |= argument.symbols
                        self.complexity += argument.complexity
            self.low += low
            self.high += high
            keys.append(key)
        self.key = "+".join(keys)
        self.symbols: frozenset[str] = frozenset(symbols)

    @property
    def atom(self) -> Atom | None:
        """The symbol or call that this is, if it is nothing more."""
        monomial, coefficient = self.terms[0]
        return monomial[0] if len(self.terms) == coefficient == len(monomial) == 1 else None

    @property
    def name(self) -> str | None:
        """The name of the symbol that this is, if it is nothing more."""
        atom = self.atom
        return atom.name if atom and not atom.arguments else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self} is known only at run time, so Python cannot branch on it")

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            total = from_terms(self.terms + other.terms)
            return within(total, self.low + other.low, self.high + other.high)
        if not isinstance(other, int):
            return NotImplemented
        if other == 0:
            return self
        last, constant = self.terms[-1]  # The constant term, if there is one.
        kept, constant = (self.terms, other) if last else (self.terms[:-1], constant + other)
        return within(Expr(kept + terms_of(int(constant))), self.low + other, self.high + other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if isinstance(other, int) and other == 1:
            return self
        if isinstance(other, Expr) and len(self.terms) * len(other.terms) > MAX_TERMS:
            raise LimitError(f"a product of dimensions has more than {MAX_TERMS} terms")
        if isinstance(other, int) and other:  # The terms keep their order.
            product: Dim = Expr(tuple([(m, c * other) for m, c in self.terms]))
        else:
            product = from_terms(
                (tuple(sorted(m + n, key=_key)), c * d)
                for m, c in self.terms
                for n, d in terms_of(other)
            )
        corners = [end * other_end for end in bounds(self) for other_end in bounds(other)]
        return within(product, min(corners), max(corners))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        if not isinstance(other, Expr):
            return self + -other if isinstance(other, int) else NotImplemented
        difference = from_terms([*self.terms, *[(m, -c) for m, c in other.terms]])
        return within(difference, self.low - other.high, self.high - other.low)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * (self // other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * (other // self)

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            alone = len(monomial) == 1 and (coefficient == 1 or (coefficient == -1 and text))
            factors = [f"({a})" if _is_quotient(a) and not alone else str(a) for a in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
            text += sign + " * ".join(factors)
        return text

    __repr__ = __str__


Dim: TypeAlias = int | Expr


def _key(atom: Atom) -> str:
    return atom.key


def _is_quotient(atom: Atom) -> bool:
    return atom.name == "floordiv" and bool(atom.arguments)


def _as_factor(dim: Dim) -> str:
    bare = isinstance(dim, int) or (dim.atom is not None and not _is_quotient(dim.atom))
    return str(dim) if bare else f"({dim})"


def terms_of(dim: Dim) -> Terms:
    """The terms of `dim`, highest degree first."""
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """The sum of `terms`, as an int if no symbol is left."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    constant = sums.pop((), 0)
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))
    return Expr((*kept, *terms_of(constant))) if kept else constant


def bounds(dim: Dim) -> tuple[int, int]:
    """A lower and an upper bound of `dim`."""
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


def within(dim: Dim, low: int, high: int) -> Dim:
    """`dim`, known to lie between `low` and `high`, which its terms alone may not show."""
    if isinstance(dim, int) or (low <= dim.low and dim.high <= high):
        return dim
    narrowed = Expr(dim.terms)
    narrowed.low, narrowed.high = max(low, dim.low), min(high, dim.high)
    return narrowed


def symbol(name: str, *, signed: bool = False) -> Expr:
    """The symbol `name`: a size, or any int64 if it is `signed`."""
    low = -_INT64_MAX - 1 if signed else 0
    return Expr((((Atom(json.dumps(name), name, (), low, _INT64_MAX),), 1),))


def namesake(name: str, number: int) -> str:
    """The name of another symbol that is shown, written and pinned as `name` is."""
    return f"{declared_name(name)}{_NAMESAKE}{number}"


def declared_name(name: str) -> str:
    """What the model calls the symbol `name`."""
    declared, separator, number = name.rpartition(_NAMESAKE)
    return declared if separator and number.isdecimal() else name


def call(function: str, arguments: Iterable[Dim], low: int, high: int) -> Dim:
    """An unsimplified call whose value lies between `low` and `high`."""
    if low == high:
        return low
    arguments = tuple(arguments)
    keys = ",".join(a.key if isinstance(a, Expr) else str(a) for a in arguments)
    return Expr((((Atom(f"{function}({keys})", function, arguments, low, high),), 1),))


def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`, for a `b` that is not zero."""
    if isinstance(b, int):
        if isinstance(a, int) or b == 0:
            return bounds(a)[0] // b
        if b < 0:
            return floordiv(-a, -b)
        return within(_divide_by_constant(a, b), a.low // b, a.high // b)
    exact = _divide_exactly(a, b)
    if exact is not None:
        return exact
    if bounds(a)[0] >= 0 and bounds(b - a)[0] > 0:
        return 0
    reach = max(map(abs, bounds(a)))
    return call("floordiv", (a, b), 0 if bounds(a)[0] >= 0 and b.low >= 0 else -reach, reach)


def _divide_by_constant(a: Expr, b: int) -> Dim:
    whole = from_terms((m, c // b) for m, c in a.terms if not m or c % b == 0)
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = dict(rest.terms).get((), 0)
    if (common := math.gcd(b, *(c for m, c in rest.terms if m))) > 1:
        reduced = from_terms((m, c // common) for m, c in rest.terms)
        return whole + floordiv(
            within(reduced, rest.low // common, rest.high // common), b // common
        )
    inner = rest - offset
    atom = inner.atom if isinstance(inner, Expr) else None
    if atom and _is_quotient(atom):
        numerator, divisor = atom.arguments
        if isinstance(divisor, int):
            return whole + floordiv(numerator + offset * divisor, divisor * b)
    return whole + call("floordiv", (rest, b), rest.low // b, rest.high // b)


def _divide_exactly(a: Dim, b: Expr) -> Dim | None:
    """Long division; None if it leaves a remainder."""
    lead, lead_coefficient = b.terms[0]
    quotient: Dim = 0
    while terms := terms_of(a):
        factors, coefficient = list(terms[0][0]), terms[0][1]
        for atom in lead:
            if atom not in factors:
                return None
            factors.remove(atom)
        if coefficient % lead_coefficient:
            return None
        step = from_terms([(tuple(factors), coefficient // lead_coefficient)])
        quotient, a = quotient + step, a - step * b
    return quotient
