"""Placing the values of a graph in one arena."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.core.scratch import scratch_builder
from irimport.ir import Dim, DType, IRGraph, IRNode, IRValue, topological_order
from irimport.surgery.queries import is_constant


@attrs.frozen
class MemoryPlan:
    """Where each input and computed value lies. Stored values, and their views, lie elsewhere.

    Attributes:
        size: The bytes of the arena.
        peak: The most bytes that are live at once, which no arena can be smaller than.
        offsets: Where each value begins.
        views: For each value that lies in the memory of another, that other one. Its node has
            nothing to copy.
        live: The bytes that are live while each node runs.
    """

    size: int
    peak: int
    offsets: Mapping[IRValue, int] = attrs.field(repr=False)
    views: Mapping[IRValue, IRValue] = attrs.field(repr=False)
    live: Mapping[IRNode, int] = attrs.field(repr=False)


class Extent(NamedTuple):
    """The type of a tensor whose sizes are all known."""

    dtype: DType
    shape: Sequence[int]


@attrs.define(eq=False)
class _Buffer:
    """Memory that is in use from step `first` to step `last`."""

    size: int
    first: int
    last: int


class _Lifetimes:
    """The buffers of a graph. Each value has a place in one, unless it is stored."""

    def __init__(
        self, extent: Callable[[IRValue], Extent], evaluate: Callable[[Dim], int], alignment: int
    ) -> None:
        self.buffers: list[_Buffer] = []
        self.places: dict[IRValue, tuple[_Buffer, int]] = {}
        self.views: dict[IRValue, IRValue] = {}
        self._extent, self._evaluate, self._alignment = extent, evaluate, alignment
        self._step = 0
        self.steps: dict[IRNode, int] = {}

    def visit(self, graph: IRGraph) -> None:
        for value in graph.inputs:
            if value.initializer is None:
                self._allocate(value)
        for node in topological_order(graph):
            if not is_constant(node):
                self._visit_node(node)
        self._use(graph.outputs)

    def _visit_node(self, node: IRNode) -> None:
        self._step += 1
        self.steps[node] = self._step
        for index, value in enumerate(node.outputs):
            if value is not None and not self._share(node, index):
                self._allocate(value)
        for graph in node.subgraphs:
            self.visit(graph)
            self._use(graph.inputs)  # A loop copies its next state to these.
        # What a subgraph reads from outside must last through all of its iterations.
        self._use([*node.dependencies, *node.outputs])

    def _allocate(self, value: IRValue) -> None:
        dtype, shape = self._extent(value)
        blocks = -(-math.prod(shape) * dtype.bits // (8 * self._alignment))
        self.buffers.append(_Buffer(blocks * self._alignment, self._step, self._step))
        self.places[value] = self.buffers[-1], 0

    def _use(self, values: Sequence[IRValue | None]) -> None:
        for value in values:
            if value in self.places:
                self.places[value][0].last = self._step

    def _share(self, node: IRNode, index: int) -> bool:
        """Place a result inside its operand, if it is an aligned run of that one's elements."""
        if not isinstance(node, CoreNode) or not node.op.traits.view or not node.inputs[0]:
            return False
        x, result = node.inputs[0], node.outputs[index]
        whole, part = self._extent(x), self._extent(result)
        start = _first_element(node, index, whole.shape, part.shape, self._evaluate)
        if start is None or start * whole.dtype.bits % (8 * self._alignment):
            return False
        self.views[result] = self.views.get(x, x)
        if x in self.places:
            buffer, offset = self.places[x]
            self.places[result] = buffer, offset + start * whole.dtype.bits // 8
        return True


def _first_element(
    node: CoreNode,
    index: int,
    whole: Sequence[int],
    part: Sequence[int],
    evaluate: Callable[[Dim], int],
) -> int | None:
    """Where a view begins in its operand, if it holds consecutive elements in their order."""
    op, params = node.op, node.params
    if op.domain and op.decompose is not None:  # A target's own op is what it stands for.
        with scratch_builder().active() as builder:
            op.decompose(*node.inputs, **params)
        if len(builder.nodes) != 1:
            return None if builder.nodes else 0
        return _first_element(builder.nodes[0], index, whole, part, evaluate)
    if op in (ops.reshape, ops.identity, ops.broadcast):
        return 0 if math.prod(part) == math.prod(whole) else None
    if op is ops.transpose:
        moved = [axis for axis in params["perm"] if whole[axis] != 1]
        return 0 if moved == sorted(moved) else None
    if op is ops.split:
        starts = {params["axis"]: evaluate(sum(params["sizes"][:index]))}
    elif op is ops.strided_slice:
        steps = zip(params["axes"], map(evaluate, params["steps"]), strict=True)
        if any(step != 1 and part[axis] > 1 for axis, step in steps):
            return None
        starts = dict(zip(params["axes"], map(evaluate, params["starts"]), strict=True))
    else:
        return None
    outer = next((axis for axis, size in enumerate(part) if size != 1), len(part))
    if part[outer + 1 :] != whole[outer + 1 :] or 0 in part:
        return None
    return sum(start * math.prod(whole[axis + 1 :]) for axis, start in starts.items())


_ORDERS: Sequence[Callable[[_Buffer], Any]] = (
    lambda buffer: -buffer.size,
    lambda buffer: -buffer.size * (buffer.last - buffer.first + 1),
    lambda buffer: (buffer.first - buffer.last, -buffer.size),
    lambda buffer: buffer.first,
)
"""No order of placing buffers is best for every graph."""


def _first_fit(buffers: Sequence[_Buffer]) -> dict[_Buffer, int]:
    """Each buffer in turn at the lowest offset that is free for as long as it lives."""
    first, last = np.array([(b.first, b.last) for b in buffers], np.int32).reshape(-1, 2).T.copy()
    starts, ends = np.zeros((2, len(buffers)), np.int64)
    for index, buffer in enumerate(buffers):
        (live,) = ((first[:index] <= buffer.last) & (last[:index] >= buffer.first)).nonzero()
        live = live[np.argsort(starts[live])]
        free = np.maximum.accumulate(np.append(0, ends[live]))
        fits = np.append(starts[live] - free[:-1] >= buffer.size, True)
        starts[index] = free[fits.argmax()]
        ends[index] = starts[index] + buffer.size
    return dict(zip(buffers, starts.tolist(), strict=True))


def _live_bytes(lifetimes: _Lifetimes) -> list[int]:
    """At each step. Step 0 is before the first node."""
    changes = [0] * (len(lifetimes.steps) + 2)
    for buffer in lifetimes.buffers:
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    return list(itertools.accumulate(changes))


def plan_memory(
    graph: IRGraph,
    extent: Callable[[IRValue], Extent],
    evaluate: Callable[[Dim], int],
    alignment: int,
) -> MemoryPlan:
    """The plan for `graph`, given the type of each value and the size of each dimension."""
    lifetimes = _Lifetimes(extent, evaluate, alignment)
    lifetimes.visit(graph)
    live, layouts = _live_bytes(lifetimes), {}
    peak = max(live)
    for order in _ORDERS:
        starts = _first_fit(sorted(lifetimes.buffers, key=order))
        layouts[max((start + b.size for b, start in starts.items()), default=0)] = starts
        if peak in layouts:
            break
    size, starts = min(layouts.items())
    offsets = {value: starts[buffer] + at for value, (buffer, at) in lifetimes.places.items()}
    during = {node: live[step] for node, step in lifetimes.steps.items()}
    return MemoryPlan(size, peak, offsets, lifetimes.views, during)
