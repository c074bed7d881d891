"""Doing with four axes what a node does with more. Delegates, and older kernels, stop at four."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Dim, TensorType, dims

MAX_RANK = 4


def with_fewer_axes(node: CoreNode) -> Callable[..., Any] | None:
    """A lowering of `node` to the same op on joined axes, if it has too many and some can be."""
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if not all(isinstance(value.type, TensorType) and value.has_rank for value in values):
        return None
    rank = max((value.rank for value in values), default=0)
    if rank <= MAX_RANK or not node.inputs or node.op in (ops.quantize, ops.dequantize):
        return None
    if node.op is ops.transpose:
        return _transposed
    if node.op is ops.matmul:
        runs = _runs(node, rank, {rank - 2, rank - 1})
    elif node.op.traits.elementwise or node.op.traits.axiswise:
        runs = _runs(node, rank, _named_axes(node))
    else:
        return None
    is_bound = any(value.binds for value in node.outputs)
    return None if len(runs) == rank or is_bound else functools.partial(_on_runs, node, runs)


def _named_axes(node: CoreNode) -> set[int]:
    """The axes along which `node` does something of its own."""
    formals, named = node.op.signature.parameters, set[int]()
    for name, value in node.params.items():
        if formals[name].is_axis:
            named.update(value if isinstance(value, tuple) else [value])
        elif name in node.op.traits.per_axis and node.op is not ops.broadcast:
            named.update(axis for axis, amount in enumerate(value) if amount != 0)
    return named


def _padded(shape: Sequence[Dim], rank: int) -> tuple[Dim, ...]:
    return (1,) * (rank - len(shape)) + tuple(shape)


def _runs(node: Any, rank: int, named: set[int]) -> list[list[int]]:
    """Neighbouring axes that all operands treat alike: each has both, or broadcasts along both."""
    shapes = [_padded(x.shape, rank) for x in node.inputs if x is not None]
    shapes += [node.outputs[0].shape] if node.op is ops.broadcast else []
    is_reduction = "axes" in node.params and "keep" in node.params
    runs: list[list[int]] = []
    last: object = None
    for axis, column in enumerate(zip(*shapes, strict=True)):
        kind: object = tuple(size == 1 for size in column)
        if axis in named:
            kind = "reduced" if is_reduction else axis
        elif len(set(column) - {1}) > 1:  # An open size may be 1, and broadcast.
            kind = axis
        elif set(column) == {1}:
            kind = last if isinstance(last, tuple) else ()
        joins = runs and (kind == last or (last == () and isinstance(kind, tuple)))
        runs[-1:] = [[*runs[-1], axis]] if joins else [*runs[-1:], [axis]]
        last = kind
    return runs


def _on_runs(node: CoreNode, runs: Sequence[Sequence[int]], *xs: Any, **params: Any) -> Any:
    rank, formals = runs[-1][-1] + 1, node.op.signature.parameters
    run_of = {axis: index for index, run in enumerate(runs) for axis in run}

    def joined(shape: Sequence[Dim]) -> list[Dim]:
        return [dims.product(_padded(shape, rank)[axis] for axis in run) for run in runs]

    for name, value in params.items():
        if formals[name].is_axis:
            is_list = isinstance(value, tuple)
            params[name] = [*dict.fromkeys(map(run_of.get, value))] if is_list else run_of[value]
        elif name in node.op.traits.per_axis:
            is_shape = node.op is ops.broadcast
            params[name] = joined(value) if is_shape else [value[run[0]] for run in runs]
    operands = [ops.reshape(x, shape=joined(x.shape)) if x and x.rank else x for x in xs]
    results = node.op(*operands, **params)
    if node.op.signature.returns_tuple:
        return [
            ops.reshape(y, shape=old.shape) for y, old in zip(results, node.outputs, strict=True)
        ]
    return ops.reshape(results, shape=node.outputs[0].shape)


def _transposed(x: Value, *, perm: Sequence[int]) -> Value:
    """Axes that stay neighbours move as one. Beyond four such, each is moved up in its turn."""
    moving = [axis for axis in perm if x.shape[axis] != 1]
    places = [sorted(moving).index(axis) for axis in moving]
    runs = [
        tuple(moving[index] for index, _ in run)
        for _, run in itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    ]
    order, y = sorted(runs), x

    def size(*some: Sequence[int]) -> Dim:
        return dims.product(x.shape[axis] for run in some for axis in run)

    if len(runs) <= MAX_RANK:
        y = ops.transpose(ops.reshape(x, shape=[*map(size, order)]), perm=[*map(order.index, runs)])
    else:
        for done, run in enumerate(runs):
            if (at := order.index(run)) != done:
                parts = order[:done], order[done:at], [run], order[at + 1 :]
                y = ops.reshape(y, shape=[size(*part) for part in parts])
                y = ops.transpose(y, perm=(0, 2, 1, 3))
                order.insert(done, order.pop(at))
    return ops.reshape(y, shape=[x.shape[axis] for axis in perm])
