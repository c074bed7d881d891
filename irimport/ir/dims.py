"""Arithmetic on dimensions, each an int or a symbolic `Expr`.

Python's `+`, `-`, `*`, `//` and `%` work on both. `==` tells whether two dimensions are known to
be the same; `<` and `if` cannot be answered before run time, and the functions here stand in.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping

from irimport.ir.dim_code import code
from irimport.ir.evaluation import CHOICES, broadcast_sizes, evaluate, parts
from irimport.ir.polynomial import (
    ANONYMOUS,
    Atom,
    Dim,
    Expr,
    bounds,
    call,
    from_terms,
    symbol,
    terms_of,
    within,
)

__all__ = [
    "Dim",
    "Expr",
    "at_most",
    "broadcast",
    "ceil_div",
    "code",
    "differ",
    "evaluate",
    "if_negative",
    "if_zero",
    "maximum",
    "minimum",
    "parts",
    "product",
    "simplified",
    "substitute",
    "symbol",
]


_MAX_CASE_COMPLEXITY = 24
"""No larger expression is taken apart into cases, each of which is simplified in turn."""


def product(dims: Iterable[Dim]) -> Dim:
    """The product of `dims`: the number of elements of that shape."""
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up."""
    return (a + b - 1) // b if at_most(0, b) else -(-a // b)


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` provably holds, whatever the symbols are."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return a_high <= b_low or (a_low <= b_high and _never_positive(a - b, depth=3))


def differ(a: Dim, b: Dim) -> bool:
    """Whether `a != b` provably holds, whatever the symbols are."""
    if a is b:
        return False
    gap = a - b
    if isinstance(gap, int):
        return gap != 0
    stride = math.gcd(*(factor for monomial, factor in gap.terms if monomial))
    return gap.low > 0 or gap.high < 0 or dict(gap.terms).get((), 0) % stride != 0


def _linear_calls(dim: Expr) -> Iterator[tuple[Atom, int, Dim]]:
    """Each call that is a term by itself, with its factor and the sum of the other terms."""
    for term in dim.terms:
        monomial, factor = term
        if len(monomial) == 1 and monomial[0].arguments:
            yield monomial[0], factor, from_terms(each for each in dim.terms if each is not term)


def _never_positive(dim: Dim, depth: int) -> bool:
    if bounds(dim)[1] <= 0:
        return True
    if isinstance(dim, int) or depth == 0 or dim.low > 0:
        return False
    calls = sorted(_linear_calls(dim), key=lambda call: call[0].name == "floordiv")
    for atom, factor, rest in calls:
        if atom.name in ("min", "max"):
            cases = (_never_positive(rest + factor * a, depth - 1) for a in atom.arguments)
            return any(cases) if (atom.name == "min") == (factor > 0) else all(cases)
        if atom.name == "floordiv" and isinstance(divisor := atom.arguments[1], int):
            # The quotient times the divisor is the dividend less a remainder.
            most = atom.arguments[0] - (0 if factor > 0 else divisor - 1)
            return _never_positive(divisor * rest + factor * most - (divisor - 1), depth - 1)
    return False


def _flattened(function: str, dims: Iterable[Dim]) -> list[Dim]:
    """The distinct arguments of an associative, commutative function, in canonical order."""
    flat: set[Dim] = set()
    for dim in dims:
        atom = dim.atom if isinstance(dim, Expr) else None
        flat.update(atom.arguments if atom and atom.name == function and atom.arguments else [dim])
    return sorted(flat, key=lambda dim: dim.key if isinstance(dim, Expr) else f"~{dim}")


def _extreme(function: str, dims: Iterable[Dim], beats: Callable[[Dim, Dim], bool]) -> Dim:
    kept: list[Dim] = []
    for dim in _flattened(function, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    if len(kept) == 1:
        return kept[0]
    pick = min if function == "min" else max
    lows, highs = zip(*map(bounds, kept), strict=True)
    return call(function, kept, pick(lows), pick(highs))


def minimum(*dims: Dim) -> Dim:
    """The least of `dims`."""
    return _extreme("min", dims, at_most)


def maximum(*dims: Dim) -> Dim:
    """The greatest of `dims`."""
    return _extreme("max", dims, lambda a, b: at_most(b, a))


def simplified(dim: Dim) -> Dim:
    """`dim` with its sums taken into `min` and `max`, where terms then cancel.

    So `n - max(n - 1, 0)` is `min(n, 1)`, and `min(n, 4) + max(n - 4, 0)` is `n`.
    """
    if isinstance(dim, int) or dim.complexity > _MAX_CASE_COMPLEXITY:
        return dim
    kinks = [
        (atom, factor)
        for atom, factor, _ in _linear_calls(dim)
        if atom.name in ("min", "max") and len(atom.arguments) == 2
    ]
    for atom, _ in kinks:
        gap = atom.arguments[0] - atom.arguments[1]
        above = below = from_terms(dim.terms)  # What `dim` is on either side of a gap of 0.
        bend = 0
        for other, factor in kinks:
            a, b = other.arguments
            if gap in (a - b, b - a):
                first, second = (a, b) if (a - b == gap) == (other.name == "max") else (b, a)
                own = from_terms([((other,), factor)])
                above, below = above - own + factor * first, below - own + factor * second
                bend += factor if other.name == "max" else -factor
        joined = maximum(above, below) if bend > 0 else minimum(above, below)
        if _length(joined) < _length(dim):
            return within(simplified(joined), dim.low, dim.high)
    return dim


def _length(dim: Dim) -> int:
    """The number of terms in `dim`, at any depth."""
    terms = terms_of(dim)
    inner = (argument for atoms, _ in terms for atom in atoms for argument in atom.arguments)
    return len(terms) + sum(map(_length, inner))


def _choice(function: str, test: Dim, then: Dim, otherwise: Dim) -> Dim:
    if then == otherwise:
        return then
    ends = bounds(then) + bounds(otherwise)
    return call(function, (test, then, otherwise), min(ends), max(ends))


def if_negative(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if test < 0 else otherwise`."""
    if at_most(0, test):
        return otherwise
    if at_most(test, -1):
        return then
    if at_most(-1, test) and _is_zero_with(otherwise - then, test + 1):
        return otherwise
    return _choice("if_negative", test, then, otherwise)


def if_zero(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if test == 0 else otherwise`."""
    if differ(test, 0):
        return otherwise
    if test == 0:
        return then
    if _is_zero_with(otherwise - then, test):
        return otherwise
    return _choice("if_zero", test, then, otherwise)


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, given that they do: the one that is not 1."""
    sizes = [dim for dim in _flattened("broadcast", dims) if dim != 1]
    broadcast_sizes(*(size for size in sizes if isinstance(size, int)))
    for size in reversed(sizes):
        if differ(size, 1):
            return size
    # A size that is 1 whenever another is, as min(n, 512) is with n, never decides.
    for size in sorted(sizes, key=_length, reverse=True):
        if any(other is not size and _is_zero_with(size - 1, other - 1) for other in sizes):
            sizes.remove(size)
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    return call("broadcast", sizes, 0, max(bounds(size)[1] for size in sizes))


def _is_zero_with(dim: Dim, test: Dim) -> bool:
    """Whether `dim` is provably 0 whenever `test` is."""
    if isinstance(dim, int) or isinstance(test, int):
        return dim == 0
    if dim.symbols.isdisjoint(test.symbols):
        return False
    factor = math.gcd(*(coefficient for _, coefficient in test.terms))
    test = from_terms((monomial, c // factor) for monomial, c in test.terms)
    if dim % test == 0:
        return True
    cases = _roots(test) if dim.complexity <= _MAX_CASE_COMPLEXITY else None
    try:
        return cases is not None and all(_replaced(dim, case) == 0 for case in cases)
    except (ZeroDivisionError, ValueError):
        return False


def _roots(test: Dim) -> list[dict[Atom, Dim]] | None:
    """Values of atoms, of which one set holds wherever `test` is 0. None if there are none such."""
    (atoms, factor), *others = terms_of(test)
    if not others:
        return [{atom: 0} for atom in atoms]
    if others == [((), -factor)] and all(atom.low >= 0 for atom in atoms):
        return [dict.fromkeys(atoms, 1)]
    for atoms, factor in terms_of(test):
        if len(atoms) == abs(factor) == 1:
            return [{atoms[0]: from_terms([(atoms, 1)]) - factor * test}]
    return None


FUNCTIONS: Mapping[str, Callable[..., Dim]] = {
    "floordiv": operator.floordiv,
    "min": minimum,
    "max": maximum,
    "if_negative": if_negative,
    "if_zero": if_zero,
    "broadcast": broadcast,
}
"""Every function that an expression can call, by the name that it has there."""


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim` with the symbols in `values` replaced, simplified."""
    if isinstance(dim, int) or not any(name in values for name in dim.symbols):
        return dim
    return _rewritten(dim, lambda atom: None if atom.arguments else values.get(atom.name))


def _replaced(dim: Expr, values: Mapping[Atom, Dim]) -> Dim:
    return _rewritten(dim, values.get) if any(atom.key in dim.key for atom in values) else dim


def _rewritten(dim: Dim, value_of: Callable[[Atom], Dim | None]) -> Dim:
    """`dim`, simplified anew with the atoms that have a value replaced. Itself, if none has."""
    terms = terms_of(dim)
    values = {atom: _rewritten_atom(atom, value_of) for atoms, _ in terms for atom in atoms}
    if all(value is None for value in values.values()):
        return dim
    known = {a: from_terms([((a,), 1)]) if value is None else value for a, value in values.items()}
    return sum(factor * product(map(known.__getitem__, atoms)) for atoms, factor in terms)


def _rewritten_atom(atom: Atom, value_of: Callable[[Atom], Dim | None]) -> Dim | None:
    if (value := value_of(atom)) is not None or not atom.arguments:
        return value
    first = _rewritten(atom.arguments[0], value_of)
    if atom.name in CHOICES and isinstance(first, int):
        # The arm that is not taken may divide by zero.
        return _rewritten(atom.arguments[1 if CHOICES[atom.name](first) else 2], value_of)
    arguments = (first, *(_rewritten(argument, value_of) for argument in atom.arguments[1:]))
    is_same = all(map(operator.is_, arguments, atom.arguments))
    return None if is_same else FUNCTIONS[atom.name](*arguments)


def as_size(dim: Dim) -> Dim:
    """`dim`, which a tensor has. So it is not negative, even if it is written `h - 2`."""
    return within(dim, 0, max(bounds(dim)[1], 0))


def unassuming(dim: Dim) -> Dim:
    """`dim` without what `as_size` has told, which holds only where that tensor exists."""
    if isinstance(dim, int):
        return dim

    def renewed(atom: Atom) -> Dim:
        if atom.arguments:
            return FUNCTIONS[atom.name](*map(unassuming, atom.arguments))
        return from_terms([((atom,), 1)])

    return sum(factor * product(map(renewed, monomial)) for monomial, factor in dim.terms)


def is_signed(dim: Dim) -> bool:
    """Whether `dim` depends on a symbol that may be negative."""
    return any(
        any(map(is_signed, atom.arguments)) if atom.arguments else atom.low < 0
        for atoms, _ in terms_of(dim)
        for atom in atoms
    )


def is_anonymous(dim: Dim | None) -> bool:
    """Whether `dim` is unknown, or depends on a size that the model did not name."""
    if isinstance(dim, Expr):
        return any(name.startswith(ANONYMOUS) for name in dim.symbols)
    return dim is None
