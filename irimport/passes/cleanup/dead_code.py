"""Removing the nodes that no output depends on."""

from __future__ import annotations

import attrs

from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.core.naming import stored_values
from irimport.core.rebuild import rebuild


def remove_dead_code(graph: CoreGraph) -> CoreGraph:
    """`graph` without the nodes whose results, and the symbols that they bind, nothing uses."""
    dead = dead_nodes(graph)
    if not dead:
        return graph
    kept = [node for node in graph.nodes if node not in dead]
    if len(kept) + len(dead) > len(graph.nodes):  # Some lie in subgraphs.
        return rebuild(graph, lambda node, _: () if node in dead else None)
    pruned = attrs.evolve(graph, nodes=kept)
    return attrs.evolve(pruned, initializers=stored_values(pruned))


def dead_nodes(graph: CoreGraph) -> set[CoreNode]:
    """The nodes of `graph` and its subgraphs that no output depends on."""
    dead: set[CoreNode] = set()
    _find_dead(graph, set(), dead)
    return dead


def _find_dead(graph: CoreGraph, live: set[Value | str | None], dead: set[CoreNode]) -> None:
    """Walk backward, adding to `live` the values and the symbols that are needed."""
    live.update(graph.outputs)
    for node in reversed(graph.nodes):
        if live.isdisjoint(node.outputs) and node.outputs and not _binds_any(node, live):
            dead.add(node)
            continue
        live.update(node.inputs)
        if node.op.dim_parameters:
            live.update(node.symbols)
        for subgraph in node.subgraphs:
            _find_dead(subgraph, live, dead)


def _binds_any(node: CoreNode, live: set[Value | str | None]) -> bool:
    for value in node.outputs:
        for symbol, _ in value.binds:
            if symbol in live:
                return True
    return False
