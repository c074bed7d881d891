"""Removing the nodes that no output depends on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.core.rebuild import rebuild
from irimport.core.value_names import stored_values
from irimport.ir import IRGraph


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


def dead_nodes(graph: IRGraph, is_needed: Callable[[Any], bool] | None = None) -> set[Any]:
    """The nodes of `graph` and its subgraphs that no output depends on.

    A graph of other operators than the core's must tell which nodes are needed for themselves.
    """
    live: set[Any] = set()
    dead: set[Any] = set()

    def visit(graph: Any) -> None:
        live.update(graph.outputs)
        for node in reversed(graph.nodes):
            if is_needed is not None:
                if live.isdisjoint(filter(None, node.outputs)) and not is_needed(node):
                    dead.add(node)
                    continue
            elif live.isdisjoint(node.outputs) and node.outputs and not _binds_any(node, live):
                dead.add(node)
                continue
            elif node.op.dim_parameters:
                live.update(node.symbols)
            live.update(node.inputs)
            for subgraph in node.subgraphs:
                visit(subgraph)

    visit(graph)
    return dead


def _binds_any(node: CoreNode, live: set[Value | str | None]) -> bool:
    for value in node.outputs:
        for symbol, _ in value.binds:
            if symbol in live:
                return True
    return False
