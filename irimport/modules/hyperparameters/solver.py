"""Solving equations between sizes, each of which is known to hold for the file's own numbers."""

from __future__ import annotations

import collections
import math

from irimport.ir import Dim, Expr, dims
from irimport.ir.polynomial import from_terms, terms_of

_PREFIX = "\0"


class Solver:
    """Has a symbol for each fixed size. One that cannot be solved for is pinned to its number.

    Attributes:
        numbers: The file's number for each symbol.
    """

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._bound: dict[str, Dim] = {}
        self._pinned: set[str] = set()

    def symbol(self, number: int) -> Expr:
        """A new symbol."""
        self.numbers[name := f"{_PREFIX}{len(self.numbers)}"] = number
        return dims.symbol(name)

    def symbols(self, dim: Dim) -> list[str]:
        """Those in `dim` that are not sizes of inputs."""
        return sorted(dim.symbols & self.numbers.keys()) if isinstance(dim, Expr) else []

    def number(self, dim: Dim) -> Dim:
        """`dim` as the file has it."""
        return dims.substitute(dim, self.numbers)

    def resolved(self, dim: Dim) -> Dim:
        """`dim` in the symbols that have not been solved for."""
        while names := [name for name in self.symbols(dim) if name in self._bound]:
            for name in names:  # Long chains of symbols are shortened as they are followed.
                self._bound[name] = dims.substitute(self._bound[name], self._bound)
            dim = dims.substitute(dim, self._bound)
        return dim

    def is_free(self, dim: Dim) -> bool:
        """Whether a resolved `dim` is one symbol that may take another number."""
        name = dim.name if isinstance(dim, Expr) else None
        return name in self.numbers and name not in self._pinned

    def pin(self, *sizes: Dim) -> None:
        """Note that these sizes must stay as they are."""
        self._pinned.update(name for dim in sizes for name in self.symbols(self.resolved(dim)))

    def equate(self, a: Dim, b: Dim) -> None:
        """Note that two sizes are equal."""
        a, b = _cancelled(self.resolved(a), self.resolved(b))
        if a == b:
            return
        pairs = sorted([(a, b), (b, a)], key=lambda pair: -self._age(pair[0]))
        for one, other in pairs:
            is_fixed = isinstance(self.number(other), int) and isinstance(other, Expr)
            if self._age(one) >= 0 and is_fixed and self.symbols(one)[0] not in self.symbols(other):
                (name,) = self.symbols(one)
                self._bound[name] = other
                self.pin(other if name in self._pinned else 0)
                return
        left, right = self._factors(a), self._factors(b)
        if not left or {n: len(x) for n, x in left.items()} != {
            n: len(x) for n, x in right.items()
        }:
            self.pin(a, b)
            return
        for number, factors in left.items():  # Factors of one number cannot be told apart.
            for factor in [*factors[1:], *right[number]]:
                self.equate(factors[0], factor)

    def _age(self, dim: Dim) -> int:
        """The later of two symbols is solved for. Anything else is -1."""
        name = dim.name if isinstance(dim, Expr) else None
        return int(name[1:]) if name and name in self.numbers else -1

    def _factors(self, dim: Dim) -> dict[int, list[Dim]]:
        """Those of a product of symbols, by their numbers."""
        factors: dict[int, list[Dim]] = collections.defaultdict(list)
        if isinstance(dim, Expr) and len(dim.terms) == dim.terms[0][1] == 1:
            for atom in dim.terms[0][0]:
                if atom.name not in self.numbers:
                    return {}
                factors[self.numbers[atom.name]].append(dims.symbol(atom.name))
        return factors


def _cancelled(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """Both sides without the factors that all their terms have."""
    terms = [*terms_of(a), *terms_of(b)]
    if a == b or not terms:
        return a, b
    common = collections.Counter(terms[0][0])
    for monomial, _ in terms:
        common &= collections.Counter(monomial)
    divisor = math.gcd(*(factor for _, factor in terms))
    left, right = (
        from_terms(
            (tuple((collections.Counter(monomial) - common).elements()), factor // divisor)
            for monomial, factor in terms_of(side)
        )
        for side in (a, b)
    )
    return left, right
