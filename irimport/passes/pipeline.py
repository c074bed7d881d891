"""The passes that simplify a freshly imported graph, in order."""

from __future__ import annotations

from irimport.ops.core.graph import CoreGraph
from irimport.passes.dead_code import remove_dead_code


def simplify(graph: CoreGraph) -> CoreGraph:
    """`graph` after every pass."""
    return remove_dead_code(graph)
