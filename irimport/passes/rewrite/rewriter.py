"""Merging equal nodes and applying patterns, all in one rebuild.

Each node is rewritten as it is emitted, so a pattern sees operands that are simplified already,
and what it emits is rewritten in turn.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from irimport.core.builder import Builder, T
from irimport.core.graph import CoreGraph, CoreNode, Value, all_uses
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.ir import Graph, Type
from irimport.passes.cleanup.dead_code import dead_nodes
from irimport.passes.rewrite.expressions import Match
from irimport.passes.rewrite.pattern import (
    Pattern,
    PatternFamily,
    PatternTable,
    matches_of,
    replacement,
)
from irimport.passes.rewrite.subexpressions import Subexpressions


class Rewriter(Builder):
    """A builder that makes one copy of `graph`, and rewrites each node that it is given.

    It counts the readers of the values of the subgraph at hand, old nodes that are still to come
    included. Other values have no count, so no pattern draws their work into a loop or a branch.
    The counts decide only whether a rewrite pays: what is dropped is found from the outputs.

    Args:
        graph: The graph, which is left as it is.
        patterns: The patterns. Of those that end in one node, the first wins.
        merge: Whether equal nodes become one.
    """

    def __init__(
        self, graph: CoreGraph, patterns: Sequence[Pattern | PatternFamily], *, merge: bool = False
    ) -> None:
        super().__init__(first_symbol=first_free_symbol(graph))
        self._graph = graph
        self._patterns, self._merges = patterns, merge
        self._table = PatternTable(patterns)
        self._earlier = Subexpressions(merge)
        self._old_uses: Mapping[Value | None, int] = {}
        self._uses: dict[Value | None, int] = {}
        self._applying: list[Pattern] = []
        self._merged: dict[Hashable, list[CoreNode]] = collections.defaultdict(list)
        self._unread: list[Value] = []
        self._has_changed = False

    def rewritten(self, *, keep_dead: bool = False) -> CoreGraph:
        """The new graph, or the old one if nothing applies.

        What a rewrite leaves unused goes. With `keep_dead`, what was unused before stays.
        """
        graph = self._graph
        if not self._may_change():
            return graph
        self._old_uses = collections.Counter(all_uses(graph))
        self.allow_for(len(self._old_uses))
        with self.active():
            rebuilder = Rebuilder(self, self._visit)
            inputs = [rebuilder.input(old, None) for old in graph.inputs]
            outputs = rebuilder.inline(graph, inputs)
        if not self._has_changed:
            return graph
        wanted = outputs + self._unread if keep_dead else outputs
        self._prune(self.nodes, dead_nodes(Graph(inputs, wanted, self.nodes)))
        return finish_as(graph, self, inputs, outputs)

    def _may_change(self) -> bool:
        """A look at each node costs far less than a copy, and most graphs end it early."""
        table, earlier = PatternTable(self._patterns), Subexpressions(self._merges)
        for node in self._graph.nodes:
            if node.op.graph_parameters or table.candidates(node):
                return True
            if earlier.find_or_add(node) is not node:
                return True
        return False

    def trace(self, body: Callable[..., Iterable[Value]], types: Iterable[Type] = ()) -> CoreGraph:
        """The subgraph that `body` emits. It reuses nodes around it, and keeps its own."""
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
        """The results of a new node, or those that take their place."""
        node = CoreNode(op, operands, params, outputs, self.sources, self.scope)
        if (equal := self._earlier.find_or_add(node)) is not node:
            self._merged[equal].append(node)
            self._has_changed = True
            return tuple(equal.outputs)
        self.nodes.append(node)
        uses = self._uses
        for operand in operands:
            if operand in uses:
                uses[operand] += 1
        for value in outputs:
            uses[value] = 0
        result = self._rewrite(node, self._table.candidates(node))
        return tuple(outputs) if result is None else (result,)

    def draft(self, emit: Callable[[], T]) -> tuple[T, list[CoreNode]]:
        """As for any builder. No later node is merged with one of a draft."""
        outer = self._earlier, self._uses
        self._earlier, self._uses = self._earlier.inner(), {}
        try:
            return super().draft(emit)
        finally:
            self._earlier, self._uses = outer

    def adopt(self, draft: tuple[T, list[CoreNode]], emit: Callable[[], T]) -> T:  # noqa: ARG002
        """The nodes are emitted anew, so that they are rewritten together with the others."""
        return emit()

    def _rewrite(self, node: CoreNode, candidates: Iterable[Pattern]) -> Value | None:
        """The value that takes the place of the result of `node`, the newest one."""
        for pattern in candidates:
            if pattern not in self._applying:
                matches = matches_of(pattern, node.outputs[0], self._uses)
                if result := self._apply(pattern, matches, node.outputs[0]):
                    return result
        return None

    def _visit(self, old: CoreNode, rebuilder: Rebuilder) -> Sequence[Value]:
        """Copy `old`, and hand its claims on values over to the nodes that it becomes."""
        uses, operands = self._uses, rebuilder.operands(old)
        for operand in operands:
            if operand in uses:
                uses[operand] -= 1
        results = rebuilder.copy(old, operands)
        for index, result in enumerate(results):
            if not (count := self._old_uses.get(old.outputs[index])):
                self._unread.append(result)
            elif result in uses:
                uses[result] += count
        for operand in operands:
            if uses.get(operand) == 0:
                self._retire([operand])
        return results

    def _apply(self, pattern: Pattern, matches: Iterable[Match], root: Value) -> Value | None:
        """The replacement of the first match that `pattern` does not decline."""
        self._applying.append(pattern)
        try:
            for match in matches:
                start = len(self.nodes)
                result = replacement(pattern, match, root)
                emitted = self.nodes[start:]
                unread = [value for each in emitted for value in each.outputs]
                if result is None:
                    self._retire(unread)
                    continue
                retired = self._retire([root, *unread], sparing=result)
                if result.producer in emitted:
                    self._merged[result.producer] += retired
                self._has_changed = True
                return result
            return None
        finally:
            self._applying.pop()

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
