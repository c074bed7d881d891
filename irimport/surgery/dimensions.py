"""Expressing the dimensions of a whole graph in those that a part of it has."""

from __future__ import annotations

from irimport.ir import Dim, Expr, dims
from irimport.ir.polynomial import Atom, Monomial, from_terms


class Translation:
    """What is known of old dimensions in terms of new ones.

    A part that starts at `[batch, (height + 1) // 2]` never learns `height`. Its nodes mostly need
    no more than such quotients, each of which is told by the shape of a value.
    """

    def __init__(self, outer: Translation | None = None) -> None:
        self._known: dict[Dim, Dim] = dict(outer._known) if outer else {}

    def learn(self, old: Dim, new: Dim) -> None:
        """`old` is `new`. That also settles a term of `old`, if it is the only unknown one."""
        if isinstance(old, int) or old in self._known:
            return
        terms = [(term, factor, self._term(term)) for term, factor in old.terms]
        unknown = [(term, factor) for term, factor, found in terms if found is None]
        if unknown:
            self._known[old] = new
        if len(unknown) == 1:
            ((term, factor),) = unknown
            rest = sum(each * found for _, each, found in terms if found is not None)
            self._known[_alone(term)] = (new - rest) // factor

    def find(self, old: Dim) -> Dim | None:
        """The new form, if there is one."""
        if isinstance(old, int):
            return old
        if old in self._known:
            return self._known[old]
        total: Dim = 0
        for term, factor in old.terms:
            if (found := self._term(term)) is None:
                return None
            total += factor * found
        return total

    def missing_symbol(self, old: Expr) -> str:
        """A symbol of `old` that is needed to express it, where `find` gives nothing."""
        atoms = (atom for term, _ in old.terms if self._term(term) is None for atom in term)
        atom = next(atom for atom in atoms if self._atom(atom) is None)
        unknown = (a for a in atom.arguments if isinstance(a, Expr) and self.find(a) is None)
        return self.missing_symbol(next(unknown)) if atom.arguments else atom.name

    def _term(self, term: Monomial) -> Dim | None:
        if (whole := self._known.get(_alone(term))) is not None:
            return whole
        factors = [found for atom in term if (found := self._atom(atom)) is not None]
        return dims.product(factors) if len(factors) == len(term) else None

    def _atom(self, atom: Atom) -> Dim | None:
        if (whole := self._known.get(_alone((atom,)))) is not None or not atom.arguments:
            return whole
        arguments = [found for each in atom.arguments if (found := self.find(each)) is not None]
        if len(arguments) == len(atom.arguments):
            return dims.FUNCTIONS[atom.name](*arguments)
        return self._from_quotient(*atom.arguments) if atom.name == "floordiv" else None

    def _from_quotient(self, dividend: Dim, divisor: Dim) -> Dim | None:
        """Quotients of quotients are kept as one: `(h + 3) // 4` is `((h + 1) // 2 + 1) // 2`."""
        for old, new in self._known.items() if isinstance(divisor, int) else ():
            atom = old.atom if isinstance(old, Expr) else None
            if atom and atom.name == "floordiv" and atom.arguments:
                extra, step = dividend - atom.arguments[0], atom.arguments[1]
                if isinstance(extra, int) and extra % step == divisor % step == 0:
                    return (new + extra // step) // (divisor // step)
        return None


def _alone(term: Monomial) -> Dim:
    return from_terms([(term, 1)])
