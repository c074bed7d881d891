"""An order in which the nodes of a graph can run."""

from __future__ import annotations

from collections.abc import Sequence

from irimport.ir.errors import InvalidModelError
from irimport.ir.interfaces import IRGraph, IRNode
from irimport.ir.quotes import quoted


def topological_order(graph: IRGraph) -> Sequence[IRNode]:
    """The nodes with each after those that it reads from; the listed order if that is one."""
    if graph.is_sorted:
        return graph.nodes
    waiting = set(graph.nodes)
    order: list[IRNode] = []
    for root in graph.nodes:
        if root not in waiting:
            continue
        # A depth-first search without recursion. The dict is the path, in order.
        path = {root: iter(root.dependencies)}
        node = root
        while True:
            for value in path[node]:
                producer = value.producer
                if producer is not None and producer in waiting:
                    if producer in path:
                        raise _cycle(list(path), producer)
                    path[producer] = iter(producer.dependencies)
                    node = producer
                    break
            else:
                path.popitem()
                waiting.remove(node)
                order.append(node)
                if not path:
                    break
                node = next(reversed(path))
    return order


def _cycle(path: list[IRNode], start: IRNode) -> InvalidModelError:
    names = [quoted(node.label) for node in (start, *reversed(path[path.index(start) :]))]
    shown = names if len(names) <= 8 else [*names[:6], "...", names[-1]]
    return InvalidModelError(
        f"the graph has a cycle: {' -> '.join(shown)}. Repetition needs a loop operator"
    )
