"""Reverse-mode differentiation, for the operators that ask for a gradient inside a model.

Primitives have rules of their own, and a composite is differentiated through its decomposition.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.ir import Dim, DType, TensorType, dims
from irimport.ir.errors import UnsupportedError
from irimport.ops.casts import cast
from irimport.ops.core.builder import current_builder
from irimport.ops.core.graph import CoreNode, Value
from irimport.ops.core.inference import FLOATS, common_dtype
from irimport.ops.core.rebuild import Rebuilder
from irimport.ops.cumulative import cumsum
from irimport.ops.indexing import gather
from irimport.ops.logic import select

__all__ = ["gradients"]


def gradients(function: Callable[..., Value], *xs: Value) -> list[Value]:
    """The gradient of the sum of `function(*xs)` with respect to each of `xs`, which are floats.

    Raises `UnsupportedError` if the result depends on them through an op that has no rule.
    """
    for x in xs:
        common_dtype(x, among=FLOATS)
    return _pull_back(lambda *given: [function(*given)], xs, None)


def _pull_back(
    function: Callable[..., Sequence[Value]],
    xs: Sequence[Value],
    cotangents: Sequence[Value | None] | None,
) -> list[Value]:
    builder = current_builder()
    # On stand-ins nothing is folded away, even where `xs` are constants or one and the same.
    graph = builder.trace(function, [x.type for x in xs])
    sources, forward = builder.sources, Rebuilder(builder, None)
    ys = forward.inline(graph, xs)
    builder.sources = sources

    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.dependencies):
            varying.update(filter(_can_vary, node.outputs))
    totals: dict[Value, Value] = {}

    def add(old: Value, share: Value | None) -> None:
        if share is not None and old in varying:
            share = _summed_to(share, forward[old].shape)
            totals[old] = totals[old] + share if old in totals else share

    seeds = cotangents or [ops.full(y.shape, 1, y.dtype) for y in ys]
    for output, seed in zip(graph.outputs, seeds, strict=True):
        add(output, seed)
    for node in reversed(graph.nodes):
        if any(output in totals for output in node.outputs):
            wanted = [i for i, operand in enumerate(node.inputs) if operand in varying]
            shares = _shares(node, forward, wanted, [totals.get(y) for y in node.outputs])
            for index, share in zip(wanted, shares, strict=True):
                add(node.inputs[index], share)  # type: ignore[arg-type]
    pairs = zip(graph.inputs, xs, strict=True)
    return [totals.get(old) or ops.full(x.shape, 0, x.dtype) for old, x in pairs]


def _can_vary(value: Value) -> bool:
    return not isinstance(value.type, TensorType) or not (
        value.dtype.is_integer or value.dtype is DType.BOOL
    )


def _shares(
    node: CoreNode, forward: Rebuilder, wanted: Sequence[int], cotangents: Sequence[Value | None]
) -> Sequence[Value | None]:
    """What flows back through `node` to each of the operands at the positions `wanted`."""
    op, operands, params = node.op, forward.operands(node), forward.params(node)
    if op.full_name in _RULES:
        shares = _RULES[op.full_name](cotangents[0], forward[node.outputs[0]], *operands, **params)
        return [shares[index] for index in wanted]
    if op.decompose is None:
        raise UnsupportedError(f"there is no gradient through {op.full_name}")
    decompose = op.decompose

    def decomposed(*given: Value) -> Sequence[Value]:
        replaced = dict(zip(wanted, given, strict=True))
        parts = decompose(*(replaced.get(i, x) for i, x in enumerate(operands)), **params)
        pairs = zip(parts if op.signature.returns_tuple else [parts], node.outputs, strict=True)
        return [ops.reshape(part, shape=forward[old].shape) for part, old in pairs]

    return _pull_back(decomposed, [operands[index] for index in wanted], cotangents)


def _summed_to(share: Value, shape: Sequence[Dim]) -> Value:
    """`share` added up over the axes along which a tensor of `shape` was broadcast."""
    share = ops.reduce_sum(share, axes=range(share.rank - len(shape)))
    for axis, (have, want) in enumerate(zip(share.shape, shape, strict=True)):
        if have == want or dims.differ(want, 1):
            continue
        total = ops.reduce_sum(share, axes=[axis], keep=True)
        if want == 1:
            share = total
        else:  # Only the run tells whether this axis was broadcast.
            padded = ops.concat(total, share, axis=axis)
            share = ops.narrow(padded, axis, dims.if_zero(want - 1, 0, 1), want)
    return ops.reshape(share, shape=shape)


def _spread(reduced: Value, x: Value, axes: Sequence[int], keep: bool) -> Value:
    return ops.broadcast(reduced if keep else ops.unsqueeze(reduced, *axes), shape=x.shape)


def _reduce_max(g: Value, y: Value, x: Value, *, axes: Sequence[int], keep: bool) -> list[Value]:
    """Elements that tie have equal shares."""
    tops = cast(ops.equal(x, _spread(y, x, axes, keep)), dtype=x.dtype)
    return [_spread(g / ops.reduce_sum(tops, axes=axes, keep=keep), x, axes, keep) * tops]


def _matmul(g: Value, _: Value, a: Value, b: Value) -> list[Value]:
    left = a if a.rank > 1 else ops.unsqueeze(a, 0)
    right = b if b.rank > 1 else ops.unsqueeze(b, 1)
    g = g if b.rank > 1 else ops.unsqueeze(g, -1)
    g = g if a.rank > 1 else ops.unsqueeze(g, -2)
    shares = g @ ops.move_axis(right, -1, -2), ops.move_axis(left, -1, -2) @ g
    return [
        ops.reshape(_summed_to(share, matrix.shape), shape=operand.shape)
        for share, matrix, operand in zip(shares, (left, right), (a, b), strict=True)
    ]


def _power(g: Value, y: Value, base: Value, exponent: Value) -> list[Value]:
    slope = select(ops.equal(exponent, 0), 0, exponent * ops.power(base, exponent - 1))
    return [g * slope, g * select(ops.equal(base, 0), 0, y * ops.log(base))]


def _put_back(g: Value, indices: Value, axis: int, length: Dim) -> Value:
    """Zeros of `length` along `axis`, with what was gathered at `indices` added in its place."""
    before, after = g.shape[:axis], g.shape[axis + indices.rank :]
    rows = ops.move_axis(ops.reshape(g, shape=(*before, indices.size, *after)), axis, 0)
    zeros = ops.full((length, *before, *after), 0, g.dtype)
    filled = ops.scatter_add(zeros, ops.reshape(indices, shape=[indices.size]), rows)
    return ops.move_axis(filled, 0, axis)


def _strided_slice(g: Value, _: Value, x: Value, **cuts: Sequence[Any]) -> list[Value]:
    columns = (cuts[name] for name in ("axes", "starts", "sizes", "steps"))
    for axis, start, size, step in zip(*columns, strict=True):
        g = _put_back(g, ops.iota(size=size) * step + start, axis, x.shape[axis])
    return [g]


_RULES: Mapping[str, Callable[..., Sequence[Value | None]]] = {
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
    "sin": lambda g, _, x: [g * ops.cos(x)],
    "cos": lambda g, _, x: [-g * ops.sin(x)],
    "tanh": lambda g, y, _: [g * (1 - y * y)],
    "erf": lambda g, _, x: [g * ops.exp(-x * x) * (2 / math.sqrt(math.pi))],
    "floor": lambda *_: [None],
    # At 0 these two have the slope 0 in every framework, and not in their decompositions.
    "relu": lambda g, _, x: [select(x > 0, g, 0)],
    "absolute": lambda g, _, x: [g * ops.sign(x)],
    "select": lambda g, _, chosen, *__: [None, select(chosen, g, 0), select(chosen, 0, g)],
    "cast": lambda g, _, x, **__: [cast(g, dtype=x.dtype)],
    "matmul": _matmul,
    "reduce_sum": lambda g, _, x, **params: [_spread(g, x, **params)],
    "reduce_max": _reduce_max,
    "cumsum": lambda g, *_, axis: [ops.flip(cumsum(ops.flip(g, axis), axis=axis), axis)],
    "reshape": lambda g, _, x, **__: [ops.reshape(g, shape=x.shape)],
    "broadcast": lambda g, *_, **__: [g],
    "transpose": lambda g, *_, perm: [ops.transpose(g, perm=np.argsort(perm).tolist())],
    "concat": lambda g, _, *xs, axis: ops.split(g, axis, [x.shape[axis] for x in xs]),
    "strided_slice": _strided_slice,
    "gather": lambda g, _, x, at, *, axis: [_put_back(g, at, axis, x.shape[axis]), None],
    "scatter_add": lambda g, _, __, at, ___: [g, None, gather(g, at, axis=0)],
}
"""Each operand's share, from the cotangent, the result, the operands and the parameters."""
