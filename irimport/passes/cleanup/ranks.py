"""Recovering the ranks that an `if` loses, by moving what follows it into its branches.

PyTorch exports `squeeze(dim)` as branches that differ in rank, and each later op then has a case
for each rank. With the rest of the graph inside the branches every rank is known again, and most
often the rest can run in only one of them, so that a mere check remains.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from irimport import ops
from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, Visitor, rebuild
from irimport.ir import Graph, TensorType
from irimport.ir.errors import LimitError, OperandError

_MAX_SPLITS = 8
"""Each split copies the rest of a graph once more, which bounds the work."""

_SPARE_COPIES = 4096
"""A split that pays settles most cases, and so copies few nodes more than the graph has."""


def recover_ranks(graph: CoreGraph) -> CoreGraph:
    """`graph` with the rest moved into the branches that lose a rank, if that makes it smaller."""
    nodes = all_nodes(graph)
    # A copy of a random node would have a stream of its own, and repeat the numbers of the other.
    if not any(map(_loses_rank, nodes)) or not all(node.op.pure for node in nodes):
        return graph
    copies = itertools.count()

    def within_budget(*_: object) -> None:
        if next(copies) > len(nodes) + _SPARE_COPIES:
            raise LimitError("splitting does not pay")

    try:
        split = rebuild(graph, within_budget, rebuilder_type=_Splitter)
    except OperandError:  # No path is valid, which the run will report for the one that it takes.
        return graph
    except LimitError:
        return graph
    return split if len(all_nodes(split)) < len(nodes) else graph


def _loses_rank(node: CoreNode) -> bool:
    if node.op is not ops.if_:
        return False
    return not all(value.has_rank for value in node.outputs if isinstance(value.type, TensorType))


class _Splitter(Rebuilder):
    def __init__(self, builder: Builder, visit: Visitor | None) -> None:
        super().__init__(builder, visit)
        self._splits = 0

    def inline(self, graph: CoreGraph, arguments: Sequence[Value]) -> list[Value]:
        super().inline(Graph(graph.inputs, [], []), arguments)
        for done, node in enumerate(graph.nodes, 1):
            if done < len(graph.nodes) and self._splits < _MAX_SPLITS and _loses_rank(node):
                (condition,) = self.operands(node)
                if condition.known is None:
                    rest: CoreGraph = Graph(node.outputs, graph.outputs, graph.nodes[done:])
                    return self._split(node, condition, rest)
            super().inline(Graph([], [], [node]), ())
        return [self[output] for output in graph.outputs]

    def _split(self, node: CoreNode, condition: Value, rest: CoreGraph) -> list[Value]:
        def path(branch: CoreGraph) -> list[Value]:
            return self.inline(rest, self.inline(branch, ()))

        self._splits += 1
        self.builder.sources, self.builder.scope = node.sources, node.scope
        return list(ops.cond(condition, *(functools.partial(path, b) for b in node.subgraphs)))
