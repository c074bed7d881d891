"""Sizes that a model computes in floats, as `ceil(n / 5)`, written in integers.

Each float on the way stands for a fraction `n / d`. Where `d` is a power of two it is exactly that,
as long as `n` fits the mantissa. Any other has been rounded, and may only be shifted by integers.
Rounding is monotonic, so it stays between the same two integers as the fraction while the type can
hold a point `1 / d` or less from each. Both conditions limit `n`.
"""

from __future__ import annotations

import fractions
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from irimport.core.folding import dims_of
from irimport.core.graph import CoreNode, Value
from irimport.core.overflow import largest_size
from irimport.ir import Array, Dim, DType, Expr, dims
from irimport.ir.dtypes import float_info

Limits: TypeAlias = list[tuple[Dim, int]]
"""Dimensions, each with the most that it may be."""

_LEAST_LIMIT = 2**20
"""A computation that rounds at smaller sizes, as one with the factor 0.1 does, stays in floats."""

_MAX_DEPTH = 8


@attrs.frozen
class _Fraction:
    above: Dim
    below: int = 1

    @property
    def is_exact(self) -> bool:
        return self.below.bit_count() == 1


class _RoundsError(Exception):
    """The floats may not be the fractions that they stand for, or are no sizes at all."""


def _negated(x: _Fraction) -> _Fraction:
    return _Fraction(-x.above, x.below)


def _floor(x: _Fraction) -> _Fraction:
    return _Fraction(x.above // x.below)


def _ceil(x: _Fraction) -> _Fraction:
    return _Fraction(dims.ceil_div(x.above, x.below))


def _sum(x: _Fraction, y: _Fraction) -> _Fraction:
    if not (x.is_exact and y.is_exact) and 1 not in (x.below, y.below):
        raise _RoundsError
    below = math.lcm(x.below, y.below)
    return _Fraction(x.above * (below // x.below) + y.above * (below // y.below), below)


def _product(x: _Fraction, y: _Fraction) -> _Fraction:
    if not (x.is_exact and y.is_exact):
        raise _RoundsError
    return _Fraction(x.above * y.above, x.below * y.below)


def _quotient(x: _Fraction, y: _Fraction) -> _Fraction:
    if not (x.is_exact and y.is_exact and isinstance(y.above, int) and y.above > 0):
        raise _RoundsError
    return _Fraction(x.above * y.below, x.below * y.above)


_ARITHMETIC: Mapping[str, Callable[..., _Fraction]] = {
    "add": _sum,
    "sub": lambda x, y: _sum(x, _negated(y)),
    "mul": _product,
    "div": _quotient,
    "neg": _negated,
    "floor": _floor,
    "ceil": _ceil,
    "cast": lambda x: x,
}


def size_from_floats(node: CoreNode) -> tuple[Array, Limits] | None:
    """The dimensions that a `cast` of floats or a `count_steps` gives, and where that is so."""
    reader = _Reader()
    try:
        operands = [reader.fractions(value, _MAX_DEPTH) for value in node.inputs if value]
        if node.op.name == "count_steps":
            start, limit, delta = operands
            span = reader.computed("sub", DType.FLOAT64, limit, start)
            steps = reader.computed("div", DType.FLOAT64, span, delta)
            operands = [reader.computed("ceil", DType.FLOAT64, steps)]
    except _RoundsError:
        return None
    return _each(_truncated, operands[0]), reader.limits


def _truncated(x: _Fraction) -> Dim:
    return dims.if_negative(x.above, _ceil(x).above, _floor(x).above)


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _of_number(number: float) -> _Fraction:
    if not math.isfinite(number):
        raise _RoundsError
    return _Fraction(*fractions.Fraction(number).as_integer_ratio())


class _Reader:
    def __init__(self) -> None:
        self.limits: Limits = []

    def fractions(self, value: Value, depth: int) -> Array:
        """The elements of `value`."""
        if (content := dims_of(value)) is not None:
            return _each(_Fraction, content)
        if not value.dtype.is_float:
            raise _RoundsError
        if value.known is not None:
            return _each(_of_number, value.known.astype(np.float64))
        node = value.producer
        if (
            node is None
            or not depth
            or node.domain
            or node.op.name not in (*_ARITHMETIC, "reshape")
        ):
            raise _RoundsError
        operands = [self.fractions(operand, depth - 1) for operand in node.inputs if operand]
        if node.op.name != "reshape":
            return self.computed(node.op.name, value.dtype, *operands)
        if node.symbols:
            raise _RoundsError
        return operands[0].reshape(node.params["shape"])

    def computed(self, op: str, dtype: DType, *operands: Array) -> Array:
        """The result of `op` in `dtype`. What it takes for that to be right is noted."""
        result = _each(_ARITHMETIC[op], *operands)
        for x in result.flat:
            most = 2 ** (int(float_info(dtype).nmant) + 1) >> (x.below - 1).bit_length()
            self._limit(x.above, most * x.below)
        return result

    def _limit(self, dim: Dim, most: int) -> None:
        """Note that `dim` must lie within `most` of 0, as a limit on its one size if possible."""
        if not isinstance(dim, Expr):
            if abs(dim) > most:
                raise _RoundsError
            return
        size = largest_size(dim, most)
        if size is None:
            return
        if size < _LEAST_LIMIT:
            raise _RoundsError
        name = min(dim.symbols)
        if len(dim.symbols) == 1 and not dims.is_signed(dim):
            self.limits.append((dims.symbol(name), size - size % 10**5))
        else:
            self.limits.append((dims.maximum(dim, -dim), most))
