"""Applying a set of patterns so that, where matches overlap, the one of more nodes wins.

Nodes arrive in running order, so a small match is complete before the large one around it. Its
node then waits: it is copied as it is. If the large match fails or is declined, a further sweep
gives the small one its turn. Each sweep waits only for smaller patterns than the last one did.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.passes.rewrite.expressions import Match
from irimport.passes.rewrite.pattern import Pattern, matches_of
from irimport.passes.rewrite.rewriter import Rewriter


def apply_patterns(graph: CoreGraph, patterns: Sequence[Pattern]) -> CoreGraph:
    """`graph` with `patterns` applied. Of matches of one size, the first pattern's wins."""
    limit = math.inf
    spent: Mapping[CoreNode, set[Hashable]] = {}
    while patterns and limit:
        sweep = _Sweep(graph, patterns, limit, spent)
        graph = sweep.rewritten(keep_dead=True)
        limit = max((sweep.waiting.get(node, 0) for node in all_nodes(graph)), default=0)
        spent = sweep.spent
    return graph


class _Sweep(Rewriter):
    """One copy of the graph, in which nodes wait for patterns of fewer than `limit` nodes.

    The attributes hold for the new nodes and for the old ones, which stay if nothing changes.

    Attributes:
        waiting: For a node that was passed over, the size of the pattern that it waited for.
        spent: What a node is not offered again: the patterns that made it, and declined matches.
    """

    def __init__(
        self,
        graph: CoreGraph,
        patterns: Sequence[Pattern],
        limit: float,
        spent: Mapping[CoreNode, set[Hashable]],
    ) -> None:
        super().__init__(graph, patterns)
        self.waiting: dict[CoreNode, int] = {}
        self.spent = dict(spent)
        self._old: CoreNode | None = None
        self._old_graph = graph
        sized = [(pattern._expression, pattern._expression._size) for pattern in patterns]
        self._parts = [
            (part, readers, size)
            for whole, size in sized
            if size < limit
            for part, readers in whole._parts()
        ]

    def _visit(self, old: CoreNode, rebuilder: Rebuilder) -> Sequence[Value]:
        self._old, self._old_graph = old, rebuilder.graph
        return super()._visit(old, rebuilder)

    def _rewrite(self, node: CoreNode, candidates: Iterable[Pattern]) -> Value | None:
        assert self._old is not None
        twins = [node] if self._applying else [node, self._old]
        inherited = self.spent.get(self._old, set())
        spent: set[Hashable] = {*self._applying} if self._applying else {*inherited}
        offers = [
            (pattern, matches)
            for pattern in candidates
            if pattern not in spent and (matches := self._untried(pattern, node, spent))
        ]
        if spent or offers:
            self.spent.update(dict.fromkeys(twins, spent))
        larger = self._size_around(node) if offers else 0
        for pattern, matches in sorted(offers, key=lambda offer: -_size(offer[1])):
            if _size(matches) < larger:
                self.waiting.update(dict.fromkeys(twins, larger))
                break
            if result := self._apply(pattern, matches, node.outputs[0]):
                return result
            spent.update(_key(pattern, match) for match in matches)
        return None

    def _untried(self, pattern: Pattern, node: CoreNode, spent: set[Hashable]) -> list[Match]:
        matches = matches_of(pattern, node.outputs[0], self._uses)
        return [match for match in matches if _key(pattern, match) not in spent]

    def _size_around(self, node: CoreNode) -> int:
        """The size of the largest pattern that may yet cover `node` together with its reader."""
        assert self._old is not None
        olds = self._old.outputs
        readers = {reader.op for old in olds for reader in self._old_graph.consumers(old)}  # type: ignore[attr-defined]
        sizes = (
            size
            for part, ops, size in self._parts
            if node.op in (part.roots or ())
            and not ops.isdisjoint(readers)
            and part.admits(node.outputs[0])
        )
        return max(sizes, default=0)


def _size(matches: Iterable[Match]) -> int:
    return max(len(set(match.nodes)) for match in matches)


def _key(pattern: Pattern, match: Match) -> Hashable:
    """What a match is known by in the next copy of the graph."""
    return (pattern, *(node.op for node in match.nodes))
