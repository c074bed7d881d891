"""Arithmetic on dimensions, each an int or a symbolic `Expr`.

Python's `+`, `-`, `*`, `//` and `%` work on both. `==` tells whether two dimensions are known to
be the same; `<` and `if` cannot be answered before run time, and the functions here stand in.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping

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
    "substitute",
    "symbol",
]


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
    low, high = bounds(a - b)
    return low > 0 or high < 0


def _never_positive(dim: Dim, depth: int) -> bool:
    if bounds(dim)[1] <= 0:
        return True
    if isinstance(dim, int) or depth == 0 or dim.low > 0:
        return False
    for monomial, factor in dim.terms:
        if len(monomial) == 1 and monomial[0].arguments and monomial[0].name in ("min", "max"):
            rest = dim - from_terms([(monomial, factor)])
            cases = (_never_positive(rest + factor * a, depth - 1) for a in monomial[0].arguments)
            return any(cases) if (monomial[0].name == "min") == (factor > 0) else all(cases)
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


def _choice(function: str, test: Dim, then: Dim, otherwise: Dim) -> Dim:
    if then == otherwise:
        return then
    ends = bounds(then) + bounds(otherwise)
    return call(function, (test, then, otherwise), min(ends), max(ends))


def if_negative(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if test < 0 else otherwise`."""
    if at_most(0, test):
        return otherwise
    return then if at_most(test, -1) else _choice("if_negative", test, then, otherwise)


def if_zero(test: Dim, then: Dim, otherwise: Dim) -> Dim:
    """`then if test == 0 else otherwise`."""
    if differ(test, 0) or otherwise - then == test:
        return otherwise
    if isinstance(test, Expr) and otherwise == test and _vanishes_with(then, test):
        return otherwise
    return then if test == 0 else _choice("if_zero", test, then, otherwise)


def _vanishes_with(dim: Dim, test: Expr) -> bool:
    """Whether `dim` is provably 0 whenever `test` is."""
    factor = math.gcd(*(coefficient for _, coefficient in test.terms))
    return dim % from_terms((monomial, c // factor) for monomial, c in test.terms) == 0


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, given that they do: the one that is not 1."""
    sizes = [dim for dim in _flattened("broadcast", dims) if dim != 1]
    broadcast_sizes(*(size for size in sizes if isinstance(size, int)))
    for size in reversed(sizes):
        if differ(size, 1):
            return size
    for size in sizes:
        # If all the others are 1 whenever this symbol is, as min(n, 512) is, it decides.
        name = size.name if isinstance(size, Expr) else None
        if name is not None and all(_is_one_at(other, name) for other in sizes):
            return size
    if len(sizes) <= 1:
        return sizes[0] if sizes else 1
    return call("broadcast", sizes, 0, max(bounds(size)[1] for size in sizes))


def _is_one_at(dim: Dim, name: str) -> bool:
    try:
        return substitute(dim, {name: 1}) == 1
    except (ZeroDivisionError, ValueError):
        return False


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
    total: Dim = 0
    for monomial, coefficient in dim.terms:
        total = total + coefficient * product(_substitute_atom(a, values) for a in monomial)
    return total


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if not atom.arguments:
        return values[atom.name] if atom.name in values else from_terms([((atom,), 1)])
    first = substitute(atom.arguments[0], values)
    if atom.name in CHOICES and isinstance(first, int):
        # The arm that is not taken may divide by zero.
        return substitute(atom.arguments[1 if CHOICES[atom.name](first) else 2], values)
    return FUNCTIONS[atom.name](first, *(substitute(a, values) for a in atom.arguments[1:]))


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


def is_anonymous(dim: Dim | None) -> bool:
    """Whether `dim` is unknown, or depends on a size that the model did not name."""
    if isinstance(dim, Expr):
        return any(name.startswith(ANONYMOUS) for name in dim.symbols)
    return dim is None
