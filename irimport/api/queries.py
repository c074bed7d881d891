"""Questions about a model, whether loaded, built or converted.

A graph answers the simple ones itself: `initializers`, `values`, `value(name)`, `nodes`,
`node(name)` and `consumers(value)`; and a value knows its `producer`.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from irimport.api.convert import convert
from irimport.api.extensions import Rules, lookup_for
from irimport.core.graph import CORE
from irimport.ir import (
    Dim,
    DType,
    Expr,
    IRGraph,
    IRModel,
    IRNode,
    IRValue,
    TensorType,
    Type,
    dims,
    topological_order,
)
from irimport.ir.errors import InputError, LimitError
from irimport.ir.polynomial import declared_name
from irimport.ir.quotes import quoted
from irimport.ir.types import map_dims
from irimport.rules import value_types
from irimport.surgery import queries
from irimport.surgery.costs import Cost, costs_by_module
from irimport.surgery.memory import Extent, MemoryPlan, plan_memory
from irimport.surgery.queries import Boundary

__all__ = [
    "Boundary",
    "Cost",
    "MemoryPlan",
    "Sizes",
    "boundary",
    "costs",
    "last_uses",
    "memory_plan",
    "sizes",
    "topological_order",
    "types",
]

_MAX_ELEMENTS = 2**40
"""Of one value in a memory plan, so that offsets fit in 64 bits."""


class Sizes(NamedTuple):
    """The bytes of each operand and result of a node; None for one that is skipped or unknown."""

    inputs: Sequence[Dim | None]
    outputs: Sequence[Dim | None]


def types(
    model: IRModel,
    *,
    rules: Rules = (),
    given: Mapping[str, Type] | None = None,
) -> dict[IRValue, Type]:
    """The type of every value that has a known one, those of subgraphs included.

    Types are inferred. What the model declares counts only where inference fails.

    Args:
        model: A loaded, built or converted model.
        rules: Rules of your own, for operators that have none.
        given: The types of results of the main graph that nothing can infer, by name.
    """
    graph = model.graph
    graphs = [graph, *(subgraph for node in graph.walk() for subgraph in node.subgraphs)]
    values = [value for each in graphs for value in each.values.values()]
    if model.format == CORE:
        return {value: value.type for value in values if value.type is not None}
    lookup = lookup_for(model, rules)
    known = {graph.value(name): type_ for name, type_ in (given or {}).items()}
    hints = functools.cache(lambda: lookup.format.infer_types(model))

    def fallback(value: IRValue) -> Type | None:
        return known.get(value) or hints().get(value.name)

    inferred = value_types.infer_types(model, lookup, fallback)
    outermost = set(graph.values.values())

    def type_of(value: IRValue) -> Type | None:
        if value.initializer is not None:
            return value.initializer.type
        type_ = inferred.get(value)
        if value.producer is None or value not in outermost:
            return type_ or value.type
        if type_ is None or (isinstance(type_, TensorType) and type_.shape is None):
            return fallback(value) or type_
        return type_

    return {v: map_dims(t, _if_named) for v in values if (t := type_of(v)) is not None}


def _if_named(dim: Dim | None) -> Dim | None:
    return None if dims.is_anonymous(dim) else dim


def sizes(model: IRModel, *, rules: Rules = ()) -> dict[IRNode, Sizes]:
    """The bytes that each node reads and writes, as ints or as expressions of named dimensions."""
    known = types(model, rules=rules)

    def size(value: IRValue | None) -> Dim | None:
        type_ = value and known.get(value)
        if not isinstance(type_, TensorType) or type_.shape is None or type_.dtype is DType.STRING:
            return None
        shape = [dim for dim in type_.shape if dim is not None and not dims.is_anonymous(dim)]
        count, bits = dims.product(shape), type_.dtype.bits
        if len(shape) < len(type_.shape):
            return None
        return dims.ceil_div(count * bits, 8) if bits % 8 else count * (bits // 8)

    return {
        node: Sizes([*map(size, node.inputs)], [*map(size, node.outputs)])
        for node in model.graph.walk()
    }


def last_uses(graph: IRGraph) -> dict[IRValue, IRNode]:
    """For each value, the node after which it is not needed, in the order of `topological_order`.

    That is its last reader, or the node that makes it if nothing reads it. A read in a subgraph
    counts for the node that holds it. The values that `graph` returns are left out.
    """
    last: dict[IRValue, IRNode] = {}
    for node in topological_order(graph):
        last.update(dict.fromkeys([*node.dependencies, *filter(None, node.outputs)], node))
    for value in graph.outputs:
        last.pop(value, None)
    return last


def memory_plan(
    model: IRModel,
    sizes: Mapping[str, int] | None = None,
    *,
    alignment: int = 64,
    rules: Rules = (),
) -> MemoryPlan:
    """An offset in one arena for each input and computed value, those of subgraphs included.

    Tensors are dense and row-major, nodes run in the order of `topological_order`, and no node
    writes over its operands. In a converted model, a view of consecutive elements shares them.

    Args:
        model: A loaded, built or converted model.
        sizes: The size of each named dimension that is still open.
        alignment: Every offset is a multiple of this many bytes.
        rules: Rules of your own, for operators that have none.
    """
    given = sizes or {}
    if alignment < 1 or min(given.values(), default=0) < 0:
        raise InputError("the alignment must be at least 1, and no size can be negative")
    known = types(model, rules=rules)

    def evaluate(dim: Dim) -> int:
        names = dim.symbols if isinstance(dim, Expr) else ()
        if absent := sorted({declared_name(name) for name in names} - given.keys()):
            raise InputError(f"a memory plan needs the size of dimension {quoted(absent[0])}")
        return int(dims.evaluate(dim, {name: given[declared_name(name)] for name in names}))

    def extent(value: IRValue) -> Extent:
        type_ = known.get(value)
        if not isinstance(type_, TensorType) or type_.dtype is DType.STRING:
            kind = type_ or "of unknown type"
            raise InputError(f"a memory plan cannot hold {quoted(value.name)}, which is {kind}")
        if type_.shape is None or any(map(dims.is_anonymous, type_.shape)):
            is_input = value in model.graph.inputs
            advice = "pin its shape" if is_input else "it is known only at run time"
            raise InputError(f"a memory plan needs the size of {quoted(value.name)}: {advice}")
        shape = [evaluate(dim) for dim in type_.shape if dim is not None]
        if min(shape, default=0) < 0:
            raise InputError(f"at these sizes, {quoted(value.name)} would have the shape {shape}")
        if math.prod(shape) > _MAX_ELEMENTS:
            raise LimitError(f"{quoted(value.name)} has more than {_MAX_ELEMENTS:,} elements")
        return Extent(type_.dtype, shape)

    return plan_memory(model.graph, extent, evaluate, alignment)


def costs(model: IRModel, *, rules: Rules = ()) -> dict[str, Cost]:
    """What each module of a model costs, by its dotted path. The whole model is "".

    The model is converted first, so any format counts alike. Convert it yourself to pin its sizes.
    """
    converted, live = convert(model, rules=rules), None
    with contextlib.suppress(InputError, LimitError):  # Some size is open.
        live = memory_plan(converted, alignment=1).live
    return costs_by_module(converted.graph, live)


def boundary(graph: IRGraph, nodes: Iterable[IRNode | str]) -> Boundary:
    """What enters and leaves some nodes of `graph`, given as themselves or by name.

    What their subgraphs capture counts as read. In a converted model, so does the value that
    gives its meaning to a dimension among their parameters.
    """
    chosen = [graph.node(node) if isinstance(node, str) else node for node in nodes]
    if strangers := set(chosen).difference(graph.nodes):
        raise InputError(f"node {quoted(strangers.pop().label)} is not one of this graph's")
    reads = functools.partial(queries.values_read, binders=queries.binders(graph))
    return queries.boundary(graph, chosen, reads)
