"""Merging equal nodes and applying patterns, all in one rebuild.

Each node is rewritten as it is emitted, so a pattern sees operands that are simplified already,
and what it emits is rewritten in turn.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from irimport.ir import Graph, Type
from irimport.ops.core.builder import Builder
from irimport.ops.core.graph import CoreGraph, CoreNode, Value, all_uses
from irimport.ops.core.op import AnyOp
from irimport.ops.core.rebuild import Rebuilder, first_free_symbol
from irimport.passes.dead_code import dead_nodes
from irimport.passes.pattern import Pattern, PatternTable, attempts
from irimport.passes.subexpressions import Subexpressions


def rewrite_graph(
    graph: CoreGraph,
    patterns: Sequence[Pattern],
    *,
    merge: bool = False,
    keep_dead: bool = False,
    consume: bool = False,
) -> CoreGraph:
    """`graph` with `patterns` applied, and with equal nodes as one if `merge`.

    What a rewrite leaves unused goes. With `keep_dead`, what was unused before stays.
    With `consume` the caller gives `graph` up, and its nodes are moved instead of copied.
    """
    if not (patterns or merge):
        return graph
    uses = collections.Counter(all_uses(graph))
    with Builder().active():  # It takes what the patterns emit on trial.
        if not _would_change(graph, PatternTable(patterns), Subexpressions(merge), uses):
            return graph
    rewriter = _Rewriter(patterns, merge, uses, first_free_symbol(graph))
    with rewriter.active():
        return rewriter.rewritten(graph, keep_dead, consume)


def _would_change(
    graph: CoreGraph, table: PatternTable, earlier: Subexpressions, uses: Mapping[Value | None, int]
) -> bool:
    for node in graph.nodes:
        may_repeat = not node.inputs or uses[node.inputs[0]] > 1
        if may_repeat and earlier.find_or_add(node) is not node:
            return True
        for pattern in table.candidates(node):
            if any(attempts(pattern, node.outputs[0], uses)):
                return True
        for subgraph in node.subgraphs:
            if _would_change(subgraph, table, earlier.inner(), uses):
                return True
    return False


class _Rewriter(Builder):
    """A builder that rewrites each node that it is given.

    It counts the readers of the values of the subgraph at hand, old nodes that are still to come
    included. Other values have no count, so no pattern draws their work into a loop or a branch.
    The counts decide only whether a rewrite pays: what is dropped is found from the outputs.
    """

    def __init__(
        self,
        patterns: Sequence[Pattern],
        merge: bool,
        old_uses: Mapping[Value | None, int],
        first_symbol: int,
    ) -> None:
        super().__init__(first_symbol=first_symbol)
        self._table = PatternTable(patterns)
        self._earlier = Subexpressions(merge)
        self._old_uses = old_uses
        self._uses: dict[Value | None, int] = {}
        self._applying: list[Pattern] = []
        self._merged: dict[Hashable, list[CoreNode]] = collections.defaultdict(list)
        self._unread: list[Value] = []
        self._movable: set[CoreNode] = set()

    def rewritten(self, graph: CoreGraph, keep_dead: bool, consume: bool) -> CoreGraph:
        rebuilder = Rebuilder(self, self._visit)
        inputs = [old if consume else rebuilder.input(old, None) for old in graph.inputs]
        if consume:  # Not the nodes of subgraphs, which may be emitted more than once.
            self._movable.update(node for node in graph.nodes if not node.subgraphs)
        outputs = rebuilder.inline(graph, inputs)
        wanted = outputs + self._unread if keep_dead else outputs
        self._prune(self.nodes, dead_nodes(Graph(inputs, wanted, self.nodes)))
        names = [value.name for value in graph.outputs]
        return self.finish(inputs, zip(names, outputs, strict=True), graph.name)

    def trace(self, body: Callable[..., Iterable[Value]], types: Iterable[Type] = ()) -> CoreGraph:
        outer = self._earlier, self._uses
        self._earlier, self._uses = self._earlier.inner(), {}
        try:
            return super().trace(body, types)
        finally:
            self._earlier, self._uses = outer

    def append(
        self,
        op: AnyOp,
        operands: Sequence[Value | None],
        params: Mapping[str, Any],
        outputs: Sequence[Value],
    ) -> tuple[Value, ...]:
        self._count_reads(operands, 1)
        return tuple(self._add(CoreNode(op, operands, params, outputs, self.sources)))

    def _count_reads(self, operands: Sequence[Value | None], change: int) -> None:
        uses = self._uses
        for value in operands:
            if value in uses:
                uses[value] += change

    def _add(self, node: CoreNode) -> Sequence[Value]:
        """The results of `node`, whose reads are counted, or those that take their place."""
        if (equal := self._earlier.find_or_add(node)) is not node:
            self._merged[equal].append(node)
            self._count_reads(node.inputs, -1)
            return equal.outputs
        self.nodes.append(node)
        for value in node.outputs:
            self._uses[value] = 0
        for pattern in self._table.candidates(node):
            if pattern not in self._applying and (result := self._apply(pattern, node)):
                return (result,)
        return node.outputs

    def _visit(self, old: CoreNode, rebuilder: Rebuilder) -> Sequence[Value]:
        """Move or copy `old`, and hand its claims on values over to the nodes that it becomes."""
        uses, operands = self._uses, rebuilder.operands(old)
        if old in self._movable and rebuilder.is_unaffected(old, operands):
            old.inputs = operands
            results = self._add(old)
        else:
            self._count_reads(operands, -1)
            results = rebuilder.copy(old, operands)
        for index, result in enumerate(results):
            if not (count := self._old_uses[old.outputs[index]]):
                self._unread.append(result)
            elif result in uses:
                uses[result] += count
        if not results or results is not old.outputs:
            for operand in operands:
                if operand is not None and uses.get(operand) == 0:
                    self._retire([operand])
        return results

    def _apply(self, pattern: Pattern, node: CoreNode) -> Value | None:
        """The value that takes the place of the result of `node`, the newest one."""
        start, root, result = len(self.nodes), node.outputs[0], None
        self._applying.append(pattern)
        for result in attempts(pattern, root, self._uses):
            emitted = self.nodes[start:]
            unread = [value for each in emitted for value in each.outputs]
            if result is None:
                self._retire(unread)
                start = len(self.nodes)
                continue
            retired = self._retire([root, *unread], sparing=result)
            if result.producer in emitted:
                self._merged[result.producer] += retired
            break
        self._applying.pop()
        return result

    def _retire(self, values: list[Value], sparing: Value | None = None) -> list[CoreNode]:
        """Forget the producers of those `values` that nothing reads, and of theirs in turn."""
        uses, retired = self._uses, []
        while values:
            value = values.pop()
            node = value.producer
            if node and value is not sparing and len(node.outputs) == 1 and uses.get(value) == 0:
                del uses[value]
                retired.append(node)
                self._earlier.forget(node)
                for operand in node.inputs:
                    if operand is not None and operand in uses:
                        uses[operand] -= 1
                        values.append(operand)
        return retired

    def _prune(self, nodes: list[CoreNode], dead: set[CoreNode]) -> None:
        """Drop the dead, and give the others their sources. These nodes are no graph's yet."""
        nodes[:] = itertools.filterfalse(dead.__contains__, nodes)
        for node in nodes:
            if node in self._merged:
                self._gather_sources(node)
            for subgraph in node.subgraphs:
                self._prune(subgraph.nodes, dead)  # type: ignore[arg-type]

    def _gather_sources(self, node: CoreNode) -> None:
        """Joining them at each rewrite would take quadratic time along a chain."""
        parts = [node]
        for part in parts:
            parts += self._merged.pop(part, ())
        last_first = (source for part in parts for source in reversed(part.sources))
        node.sources = tuple(reversed(dict.fromkeys(last_first)))
