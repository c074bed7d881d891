"""The derivatives of the primitives, for the operators that ask for a gradient inside a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport.core.differentiation import Calculus, pull_back
from irimport.core.graph import Value
from irimport.core.type_rules import FLOATS, common_dtype
from irimport.ir import Dim, dims
from irimport.ops.math.arithmetic import power, sign
from irimport.ops.math.casts import cast
from irimport.ops.math.cumulative import cumsum
from irimport.ops.math.logic import equal, select
from irimport.ops.math.reductions import reduce_sum
from irimport.ops.math.transcendental import cos, exp, log, sin
from irimport.ops.tensor.constants import full, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import (
    broadcast,
    concat,
    flip,
    move_axis,
    narrow,
    pieces,
    reshape,
    transpose,
    unsqueeze,
)
from irimport.ops.tensor.scatter import scatter_add

__all__ = ["gradients"]


def gradients(function: Callable[..., Value], *xs: Value) -> list[Value]:
    """The gradient of the sum of `function(*xs)` with respect to each of `xs`, which are floats.

    Raises `UnsupportedError` if the result depends on them through an op that has no rule.
    """
    for x in xs:
        common_dtype(x, among=FLOATS)
    return pull_back(
        Calculus(_DERIVATIVES, _summed_to), lambda *given: [function(*given)], xs, None
    )


def _summed_to(share: Value, shape: Sequence[Dim]) -> Value:
    """`share` added up over the axes along which a tensor of `shape` was broadcast."""
    share = reduce_sum(share, axes=range(share.rank - len(shape)))
    for axis, (have, want) in enumerate(zip(share.shape, shape, strict=True)):
        if have == want or dims.differ(want, 1):
            continue
        total = reduce_sum(share, axes=[axis], keep=True)
        if want == 1:
            share = total
        else:  # Only the run tells whether this axis was broadcast.
            padded = concat(total, share, axis=axis)
            share = narrow(padded, axis, dims.if_zero(want - 1, 0, 1), want)
    return reshape(share, shape=shape)


def _spread(reduced: Value, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return broadcast(reduced if keep else unsqueeze(reduced, *axes), shape=x.shape)


def _reduce_max(g: Value, y: Value, x: Value, *, axes: Sequence[int], keep: bool) -> list[Value]:
    """Elements that tie have equal shares."""
    tops = cast(equal(x, _spread(y, x, axes, keep)), dtype=x.dtype)
    return [_spread(g / reduce_sum(tops, axes=axes, keep=keep), x, axes, keep) * tops]


def _matmul(g: Value, _: Value, a: Value, b: Value) -> list[Value]:
    left = a if a.rank > 1 else unsqueeze(a, 0)
    right = b if b.rank > 1 else unsqueeze(b, 1)
    g = g if b.rank > 1 else unsqueeze(g, -1)
    g = g if a.rank > 1 else unsqueeze(g, -2)
    shares = g @ move_axis(right, -1, -2), move_axis(left, -1, -2) @ g
    return [
        reshape(_summed_to(share, matrix.shape), shape=operand.shape)
        for share, matrix, operand in zip(shares, (left, right), (a, b), strict=True)
    ]


def _power(g: Value, y: Value, base: Value, exponent: Value) -> list[Value]:
    slope = select(equal(exponent, 0), 0, exponent * power(base, exponent - 1))
    return [g * slope, g * select(equal(base, 0), 0, y * log(base))]


def _put_back(g: Value, indices: Value, axis: int, length: Dim) -> Value:
    """Zeros of `length` along `axis`, with what was gathered at `indices` added in its place."""
    before, after = g.shape[:axis], g.shape[axis + indices.rank :]
    rows = move_axis(reshape(g, shape=(*before, indices.size, *after)), axis, 0)
    zeros = full((length, *before, *after), 0, g.dtype)
    filled = scatter_add(zeros, reshape(indices, shape=[indices.size]), rows)
    return move_axis(filled, 0, axis)


def _strided_slice(g: Value, _: Value, x: Value, **cuts: Sequence[Any]) -> list[Value]:
    columns = (cuts[name] for name in ("axes", "starts", "sizes", "steps"))
    for axis, start, size, step in zip(*columns, strict=True):
        g = _put_back(g, iota(size=size) * step + start, axis, x.shape[axis])
    return [g]


_DERIVATIVES: Mapping[str, Callable[..., Sequence[Value | None]]] = {
    "add": lambda g, *_: [g, g],
    "sub": lambda g, *_: [g, -g],
    "mul": lambda g, _, a, b: [g * b, g * a],
    "div": lambda g, y, _, b: [g / b, -g * y / b],
    "power": _power,
    "sqrt": lambda g, y, _: [g / (2 * y)],
    "exp": lambda g, y, _: [g * y],
    "expm1": lambda g, y, _: [g * (y + 1)],
    "log": lambda g, _, x: [g / x],
    "log1p": lambda g, _, x: [g / (1 + x)],
    "sin": lambda g, _, x: [g * cos(x)],
    "cos": lambda g, _, x: [-g * sin(x)],
    "tanh": lambda g, y, _: [g * (1 - y * y)],
    "erf": lambda g, _, x: [g * exp(-x * x) * (2 / math.sqrt(math.pi))],
    "floor": lambda *_: [None],
    # At 0 these two have the slope 0 in every framework, and not in their decompositions.
    "relu": lambda g, _, x: [select(x > 0, g, 0)],
    "absolute": lambda g, _, x: [g * sign(x)],
    "select": lambda g, _, chosen, *__: [None, select(chosen, g, 0), select(chosen, 0, g)],
    "cast": lambda g, _, x, **__: [cast(g, dtype=x.dtype)],
    "matmul": _matmul,
    "reduce_sum": lambda g, _, x, **params: [_spread(g, x, **params)],
    "reduce_max": _reduce_max,
    "cumsum": lambda g, *_, axis: [flip(cumsum(flip(g, axis), axis=axis), axis)],
    "reshape": lambda g, _, x, **__: [reshape(g, shape=x.shape)],
    "broadcast": lambda g, *_, **__: [g],
    "transpose": lambda g, *_, perm: [transpose(g, perm=np.argsort(perm).tolist())],
    "concat": lambda g, _, *xs, axis: pieces(g, axis, [x.shape[axis] for x in xs]),
    "strided_slice": _strided_slice,
    "gather": lambda g, _, x, at, *, axis: [_put_back(g, at, axis, x.shape[axis]), None],
    "scatter_add": lambda g, _, __, at, ___: [g, None, gather(g, at, axis=0)],
}
