"""Dimensions are unbounded, and the integer tensors that hold them wrap around.

Sums and products commute with wrapping, so they stay symbolic, and wrap when they become a tensor.
Dividing, comparing and widening do not, so they stay symbolic only on what does not wrap. That is
judged with one size very large, since for sizes without any bound even `n + 1` would.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Mapping
from typing import Any

from irimport.ir import Dim, DType, Expr
from irimport.ir.polynomial import Atom

_LARGE: Mapping[DType, int] = {DType.INT32: 2**28, DType.INT64: 2**36}
_ORDINARY: Mapping[DType, int] = {DType.INT32: 2**10, DType.INT64: 2**24}
_OTHER_SIZES = 8


def wrapped(number: Any, dtype: DType) -> Any:
    """What an int becomes in a tensor of the signed `dtype`."""
    half = 2 ** (dtype.bits - 1)
    return (number + half) % (2 * half) - half


def may_wrap(dim: Dim, dtype: DType) -> bool:
    """Whether `dim` leaves `dtype` when one of its sizes is very large."""
    return _leaves(dim, dtype, _LARGE[dtype])


def wraps_soon(dim: Dim, dtype: DType) -> bool:
    """Whether `dim` leaves `dtype` at ordinary sizes already, so that it is no size itself."""
    return _leaves(dim, dtype, _ORDINARY[dtype])


def largest_size(dim: Expr, most: int) -> int | None:
    """How large one of its sizes may get with `dim` within `most` of 0. None if very large."""

    def reach(size: int) -> int:
        return max(_reach(dim, name, size) for name in dim.symbols)

    large = _LARGE[DType.INT64]
    return None if reach(large) <= most else bisect.bisect(range(large), most, key=reach) - 1


@functools.lru_cache(maxsize=4096)
def _leaves(dim: Dim, dtype: DType, size: int) -> bool:
    limit = 2 ** (dtype.bits - 1)
    if isinstance(dim, int):
        return not -limit <= dim < limit
    return any(_reach(dim, name, size) >= limit for name in dim.symbols)


def _reach(dim: Dim, name: str, size: int) -> int:
    """A bound on the magnitude of `dim`, where the symbol `name` is at most `size`."""
    if not isinstance(dim, Expr):
        return abs(dim)

    def of_atom(atom: Atom) -> int:
        if not atom.arguments:
            return size if atom.name == name else _OTHER_SIZES
        reach = max(_reach(argument, name, size) for argument in atom.arguments)
        if atom.name == "floordiv" and isinstance(divisor := atom.arguments[1], int):
            reach = reach // abs(divisor) + 1
        return min(reach, max(-atom.low, atom.high))

    return sum(abs(factor) * math.prod(map(of_atom, atoms)) for atoms, factor in dim.terms)
