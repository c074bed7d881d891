"""The part of a source graph that lies between values that a node refers to by name."""

from __future__ import annotations

from collections.abc import Collection

from irimport.ir import IRGraph, IRNode, IRValue, topological_order
from irimport.ir.errors import InvalidModelError
from irimport.ir.quotes import quoted


def value_named(graph: IRGraph, name: str) -> IRValue:
    """The value of that name that `graph` defines, or else reads from around it."""
    read = (value for node in graph.nodes for value in node.dependencies if value.name == name)
    value = graph.values.get(name) or next(read, None)
    if value is None:
        raise InvalidModelError(f"refers to {quoted(name)}, which is not in its graph")
    return value


def nodes_between(graph: IRGraph, given: Collection[IRValue], result: IRValue) -> list[IRNode]:
    """The nodes of `graph` that compute `result` where `given` are at hand, in running order."""
    needed, nodes = {result}.difference(given), []
    for node in reversed(topological_order(graph)):
        if not needed.isdisjoint(node.outputs):
            nodes.append(node)
            needed.update(value for value in node.dependencies if value not in given)
    return nodes[::-1]
