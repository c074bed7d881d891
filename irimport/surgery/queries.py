"""Questions about sets of nodes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

from irimport.core.graph import CoreNode, Value, all_values
from irimport.ir import (
    Expr,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IRTensor,
    IRValue,
    TensorType,
    topological_order,
)
from irimport.ir.quotes import qualified

FunctionKey: TypeAlias = tuple[str, str, str]
"""A domain, a name and an overload."""


class Boundary(NamedTuple):
    """What crosses the edge of a set of nodes.

    Attributes:
        inputs: The values that the nodes read, and that are computed elsewhere or passed in.
        outputs: Their results that other nodes read, or that the graph returns.
        initializers: The stored values that they read.
    """

    inputs: Sequence[IRValue]
    outputs: Sequence[IRValue]
    initializers: Sequence[IRValue]


def boundary(
    graph: IRGraph, nodes: Collection[IRNode], reads: Callable[[IRNode], Iterable[IRValue]]
) -> Boundary:
    """The boundary of some of the nodes of `graph`, given what each node `reads`."""
    inside = set(nodes)
    needed = {value for node in graph.nodes if node not in inside for value in reads(node)}
    needed.update(graph.outputs)
    ordered = [node for node in graph.nodes if node in inside]
    read = dict.fromkeys(v for node in ordered for v in reads(node) if v.producer not in inside)
    return Boundary(
        [value for value in read if value.initializer is None],
        [value for node in ordered for value in node.outputs if value and value in needed],
        [value for value in read if value.initializer is not None],
    )


def required_nodes(
    graph: IRGraph,
    outputs: Iterable[IRValue],
    given: Collection[IRValue] = (),
    *,
    also: Collection[IRNode] = (),
    reads: Callable[[IRNode], Iterable[IRValue]] = operator.attrgetter("dependencies"),
) -> list[IRNode]:
    """The nodes that compute `outputs`, and run those in `also`, from the `given` values.

    They are in running order.
    """
    needed, nodes, also = set(outputs), [], set(also)
    for node in reversed(topological_order(graph)):
        if node in also or any(value in needed and value not in given for value in node.outputs):
            nodes.append(node)
            needed.update(reads(node))
    return nodes[::-1]


def binders(graph: IRGraph) -> dict[str, IRValue]:
    """For each symbol of a converted graph, the value that gives it its meaning."""
    found: dict[str, IRValue] = {}
    for value in graph.values.values():
        if isinstance(value, Value):
            names = own_symbols(value) if value.producer is None else []
            for name in [*names, *(name for name, _ in value.binds)]:
                found.setdefault(name, value)
    return found


def values_read(node: IRNode, binders: Mapping[str, IRValue]) -> list[IRValue]:
    """What `node` depends on, and the binders of its foreign symbols."""
    symbols = sorted(binders.keys() & foreign_symbols(node))
    return [*node.dependencies, *map(binders.__getitem__, symbols)]


def own_symbols(value: IRValue) -> list[str]:
    """The symbols that can be read off the shape of `value`."""
    shape = value.type.shape if isinstance(value.type, TensorType) else None
    return [dim.name for dim in shape or () if isinstance(dim, Expr) and dim.name is not None]


def foreign_symbols(node: IRNode) -> set[str]:
    """Those among the parameters of a converted node that neither it nor its operands tell."""
    if not isinstance(node, CoreNode):
        return set()
    needed = {name for each in nested([node]) for name in cast(CoreNode, each).symbols}
    if needed:
        inner = (value for graph in node.subgraphs for value in all_values(graph))
        needed.difference_update(name for value in inner for name, _ in value.binds)
        needed.difference_update(name for value in node.dependencies for name in own_symbols(value))
    return needed


def is_constant(node: IRNode) -> bool:
    """Whether `node` only holds data, as an initializer does."""
    return node.op_type == "Constant" and not node.domain and not node.inputs


def is_stored(value: IRValue) -> bool:
    """Whether the model holds `value`, so that each part that reads it can have it too."""
    return is_constant(value.producer) if value.producer else value.initializer is not None


def op_name(node: IRNode) -> str:
    """The op type, after its domain if it has one: `Relu`, `com.acme::Scale`."""
    return qualified(node.domain, node.op_type)


def nested(nodes: Iterable[IRNode]) -> Iterator[IRNode]:
    """Each node, followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in node.subgraphs:
            yield from graph.walk()


def function_table(model: IRModel) -> dict[FunctionKey, IRFunction]:
    """The model's functions, by what a node calls them."""
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def called_functions(
    nodes: Iterable[IRNode], table: Mapping[FunctionKey, IRFunction]
) -> list[IRFunction]:
    """The functions that `nodes` call, directly or through others."""
    found: dict[IRFunction, None] = {}
    waiting = list(nested(nodes)) if table else []
    while waiting:
        node = waiting.pop()
        function = table.get((node.domain, node.op_type, node.overload))
        if function is not None and function not in found:
            found[function] = None
            waiting += function.body.walk()
            defaults = [a for a in function.attributes.values() if a is not None]
            waiting += [inner for a in defaults for graph in a.graphs for inner in graph.walk()]
    return [function for function in table.values() if function in found] if found else []


def weights(node: IRNode, table: Mapping[FunctionKey, IRFunction]) -> dict[object, int]:
    """The bytes of each tensor that a part has to hold for `node`, by something that tells it."""
    sizes: dict[object, int] = {}
    holders = [node]
    for value in node.dependencies:
        if value.initializer is not None:
            sizes[value] = value.initializer.nbytes
        elif value.producer is not None and is_constant(value.producer):
            holders.append(value.producer)
    holders += [inner for f in called_functions([node], table) for inner in f.body.nodes]
    for holder in nested(holders):
        for attribute in holder.attributes.values():
            held = attribute.value
            for index, item in enumerate(held if isinstance(held, tuple) else (held,)):
                if isinstance(item, IRTensor):
                    sizes[holder, attribute.name, index] = item.nbytes
                elif isinstance(item, IRGraph):
                    sizes.update(
                        (v, v.initializer.nbytes) for v in item.initializers if v.initializer
                    )
                elif is_constant(holder) and item is not None:  # Numbers, or strings.
                    size = len(item) if isinstance(item, str) else 8 if type(item) is int else 4
                    sizes[holder] = size + (sizes[holder] if index else 0)
                else:
                    break
    return sizes
