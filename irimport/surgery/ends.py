"""Finding where a part begins and ends, by the names of values or of nodes."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence

from irimport.core.graph import CoreNode
from irimport.ir import IRGraph, IRNode, IRValue, topological_order
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.surgery.queries import Boundary, boundary, foreign_symbols, is_stored


def named_inputs(graph: IRGraph, names: Iterable[str]) -> list[IRValue]:
    """The values of these names. A node stands for what it reads that is not made of weights."""

    def varying(nodes: Sequence[IRNode]) -> list[IRValue]:
        found = {value for value in graph.inputs if not is_stored(value)}
        for node in topological_order(graph):
            if foreign_symbols(node) or not found.isdisjoint(node.dependencies):
                found.update(filter(None, node.outputs))
        return [value for value in _boundary(graph, nodes).inputs if value in found]

    return _named(graph, names, varying)


def named_outputs(graph: IRGraph, names: Iterable[str]) -> list[IRValue]:
    """The values of these names. A node stands for its results."""

    def results(nodes: Sequence[IRNode]) -> Sequence[IRValue]:
        if isinstance(nodes[0], CoreNode):  # They are all that one node of the source became.
            return _boundary(graph, nodes).outputs
        return [value for value in nodes[0].outputs if value is not None]

    return _named(graph, names, results)


def _boundary(graph: IRGraph, nodes: Sequence[IRNode]) -> Boundary:
    return boundary(graph, nodes, lambda node: node.dependencies)


def _named(
    graph: IRGraph, names: Iterable[str], ends: Callable[[Sequence[IRNode]], Sequence[IRValue]]
) -> list[IRValue]:
    found: list[IRValue] = []
    for name in names:
        found += [graph.values[name]] if name in graph.values else ends(_nodes(graph, name))
    return list(dict.fromkeys(found))


def _nodes(graph: IRGraph, name: str) -> list[IRNode]:
    nodes = [node for node in graph.nodes if name and node.name == name]
    if len(nodes) > 1 and not isinstance(nodes[0], CoreNode):
        raise InputError(f"{len(nodes)} nodes are called {quoted(name)}: name a value instead")
    if nodes:
        return nodes
    for node in graph.nodes:
        if isinstance(node, CoreNode) and any(source.name == name for source in node.sources):
            raise InputError(
                f"node {quoted(name)} has become part of the {node.op_type} node "
                f"{quoted(node.name)}: name that, or cut the source model"
            )
    close = difflib.get_close_matches(name, [*graph.values, *(n.name for n in graph.nodes)], n=1)
    hint = f"Did you mean {quoted(close[0])}?" if close else "`inspect --graph` lists them"
    raise InputError(f"the main graph has no node and no value called {quoted(name)}. {hint}")
