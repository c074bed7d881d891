"""Decomposing the ops that a target does not take."""

from __future__ import annotations

from collections.abc import Callable

from irimport.core.graph import CoreGraph, CoreNode, all_nodes
from irimport.core.rebuild import rebuild
from irimport.passes.cleanup.dead_code import remove_dead_code


def legalize(graph: CoreGraph, accepts: Callable[[CoreNode], bool]) -> CoreGraph:
    """`graph` decomposed until each node is accepted, or cannot be decomposed further."""
    if all(node.op.decompose is None or accepts(node) for node in all_nodes(graph)):
        return graph
    return remove_dead_code(rebuild(graph, accepts=accepts))
