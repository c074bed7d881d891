"""The places in a graph that work as well on transposed values."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Dim, TensorType
from irimport.passes.layout.perms import Perm, unmoved

_IN_FRONT = -1
"""Stands for an axis of a site where a value has a leading axis of size 1, which stays there."""


@attrs.frozen(eq=False)
class Port:
    """A value at a site, and the site's axis to which each of its axes belongs."""

    value: Value
    axes: tuple[int, ...]

    def layout(self, perm: Perm) -> Perm:
        """That of the value, where the site has the layout `perm`."""
        places = [axis if axis == _IN_FRONT else perm.index(axis) for axis in self.axes]
        return tuple(sorted(range(len(places)), key=places.__getitem__))


@attrs.frozen(eq=False)
class Site:
    """Values whose layouts go together. Any order of the site's `rank` axes gives right results.

    Attributes:
        operands: A port for each value that it reads; None for one that keeps its layout.
        reshapes: Whether it is indifferent to where the values have their axes of size 1.
    """

    rank: int
    operands: Sequence[Port | None]
    results: Sequence[Port]
    reshapes: bool = False

    def perm_for(self, port: Port, layout: Perm) -> Perm | None:
        """The layout of the site that suits `port` in `layout`, if that settles it."""
        shape = port.value.shape
        axes = [port.axes[axis] for axis in layout if not (self.reshapes and shape[axis] == 1)]
        perm = tuple(dict.fromkeys(axes))
        return perm if len(perm) == self.rank else None


def rank_of(value: Value | None) -> int | None:
    """The rank of a tensor, if it is one and that is known."""
    is_ranked = value is not None and isinstance(value.type, TensorType) and value.has_rank
    return value.rank if value and is_ranked else None


def site_of(node: CoreNode) -> Site | None:
    """The site that `node` is as a whole, if it is one."""
    op, traits = node.op, node.op.traits
    if not (traits.elementwise or traits.axiswise or op in (ops.reshape, ops.gather)):
        return None
    values = [value for value in (*node.inputs, *node.outputs) if value is not None]
    if not op.pure or op.infer is None or not node.inputs or None in map(rank_of, values):
        return None
    if op is ops.reshape:
        return _reshaping(*values)
    if op is ops.gather:
        return _gathering(*values, axis=node.params["axis"])
    rank = max(value.rank for value in values)
    named = _named_axes(node)
    others = tuple(axis for axis in range(rank) if axis not in named)
    if rank < 2 or any(value.rank not in (rank, len(others)) for value in node.outputs):
        return None
    if named and values[0].rank != rank:
        return None
    operands = [Port(v, unmoved(rank)[rank - v.rank :]) if v else None for v in node.inputs]
    results = [Port(v, unmoved(rank) if v.rank == rank else others) for v in node.outputs]
    return Site(rank, operands, results)


def _named_axes(node: CoreNode) -> set[int]:
    formals = node.op.signature.parameters
    given = [value for name, value in node.params.items() if formals[name].is_axis]
    return {axis for each in given for axis in (each if isinstance(each, tuple) else [each])}


def moved_params(node: CoreNode, params: dict[str, Any], perm: Perm) -> dict[str, Any]:
    """The parameters with which `node` does the same in the layout `perm`."""
    formals = node.op.signature.parameters
    is_one_list = sum(isinstance(value, tuple) for value in params.values()) == 1

    def moved(name: str, value: Any) -> Any:
        if value is None:
            return None
        if name in node.op.traits.per_axis:
            return [value[axis] for axis in perm]
        if not formals[name].is_axis:
            return value
        if not isinstance(value, tuple):
            return perm.index(value)
        axes = list(map(perm.index, value))
        return sorted(axes) if is_one_list else axes  # Another list may go with it, item by item.

    return {name: moved(name, value) for name, value in params.items()}


def _gathering(x: Value, indices: Value, result: Value, *, axis: int) -> Site:
    if x.rank == 1 < indices.rank:  # A look-up in a table is elementwise.
        axes = unmoved(indices.rank)
        return Site(indices.rank, [None, Port(indices, axes)], [Port(result, axes)])
    axes = (*range(axis), *[axis] * indices.rank, *range(axis + 1, x.rank))
    return Site(x.rank, [Port(x, unmoved(x.rank)), None], [Port(result, axes)])


def _reshaping(x: Value, result: Value) -> Site | None:
    """A reshape splits or joins runs of axes, and each run can move as one."""
    if 0 in x.shape or 0 in result.shape:
        return None
    before, after = _running_sizes(x.shape), _running_sizes(result.shape)
    ends = [size for size in before[:-1] if size in after[:-1]]
    if not before or not after or ends != [size for size in after[:-1] if size in ends]:
        return None
    return Site(len(ends) + 1, [_in_runs(x, ends)], [_in_runs(result, ends)], reshapes=True)


def _running_sizes(shape: Sequence[Dim]) -> list[Dim]:
    return list(itertools.accumulate((size for size in shape if size != 1), operator.mul))


def _in_runs(value: Value, ends: Sequence[Dim]) -> Port:
    """An axis of size 1 goes with the run after it, or else with the last."""
    sizes: Iterator[Dim] = iter(_running_sizes(value.shape))
    axes, run = [], _IN_FRONT
    for size in value.shape:
        run = run if size == 1 else max(run, 0)
        axes.append(run)
        if size != 1 and next(sizes) in ends[run : run + 1]:
            run += 1
    return Port(value, tuple(axes))


def passages_of(node: CoreNode) -> Sequence[Site | None]:
    """For each result of an `if` and each state of a `while`, the site that all its forms are."""
    rows: Iterator[tuple[Sequence[Any], Sequence[Value]]]
    if node.op is ops.if_:
        ends = zip(*(branch.outputs for branch in node.subgraphs), strict=True)
        rows = zip(ends, zip(node.outputs), strict=True)
    elif node.op is ops.while_:
        (body,) = node.subgraphs
        read = zip(node.inputs[1:], body.outputs[1:], strict=False)
        rows = zip(read, zip(body.inputs, node.outputs, strict=False), strict=True)
    else:
        return ()
    return [_passage(operands, results) for operands, results in rows]


def _passage(operands: Sequence[Value], results: Sequence[Value]) -> Site | None:
    rank, *others = set(map(rank_of, (*operands, *results)))
    if others or rank is None or rank < 2:
        return None
    axes = unmoved(rank)
    return Site(rank, [Port(v, axes) for v in operands], [Port(v, axes) for v in results])
