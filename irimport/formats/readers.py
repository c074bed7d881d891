"""Who reads each value, for a writer that chooses its operators by that."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes


def readers(graph: CoreGraph) -> Mapping[Value | None, Sequence[CoreNode | None]]:
    """For any value, the nodes that use it, and None each time that a graph returns it."""
    found: dict[Value | None, list[CoreNode | None]] = collections.defaultdict(list)
    for node in all_nodes(graph):
        for value in node.inputs:
            found[value].append(node)
        for value in (output for subgraph in node.subgraphs for output in subgraph.outputs):
            found[value].append(None)
    for value in graph.outputs:
        found[value].append(None)
    return found
