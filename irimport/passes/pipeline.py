"""The passes that simplify a graph, and the choice among them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from irimport.ir.errors import InputError
from irimport.ir.quoting import quoted
from irimport.ops.core.graph import CoreGraph
from irimport.passes.dead_code import remove_dead_code
from irimport.passes.fusion import FUSIONS
from irimport.passes.identities import IDENTITIES
from irimport.passes.rewriting import rewrite_graph

PASSES = ("dead_code", "common_subexpressions", "identities", "fusion")


def passes_without(skip: str | Iterable[str]) -> frozenset[str]:
    """The names of the passes that are left. Raises `InputError` for a name that is unknown."""
    skipped = [skip] if isinstance(skip, str) else list(skip)
    for name in skipped:
        if name not in PASSES:
            raise InputError(f"there is no pass {quoted(name)}: the passes are {', '.join(PASSES)}")
    return frozenset(PASSES).difference(skipped)


def simplify(
    graph: CoreGraph, passes: Collection[str] = PASSES, *, consume: bool = False
) -> CoreGraph:
    """`graph` after `passes`. With `consume` it is used up, which is faster than copying it."""
    keep_dead, merge = "dead_code" not in passes, "common_subexpressions" in passes
    patterns = IDENTITIES * ("identities" in passes) + FUSIONS * ("fusion" in passes)
    graph = graph if keep_dead else remove_dead_code(graph)
    return rewrite_graph(graph, patterns, merge=merge, keep_dead=keep_dead, consume=consume)
