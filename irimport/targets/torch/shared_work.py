"""Taking out of a node the work that its likes share, so that it is done once.

A model's layers share their masks, angles and positions. A decoding step is made of calls so small
that their number decides its time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild

Once = Callable[..., Any]
"""`once(op, *operands, **params)` emits an op, unless an earlier node has emitted the same."""

SPLITTERS: dict[AnyOp, Callable[..., Value | None]] = {}
"""For an op, a function of `Once` and a node's arguments that emits the node in parts."""


def with_shared_work(graph: CoreGraph) -> CoreGraph:
    """`graph` with each node split that has a splitter."""
    emitted: dict[Hashable, tuple[Any, object]] = {}

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        def once(op: Callable[..., Any], *operands: Any, **params: Any) -> Any:
            nodes = new.builder.nodes  # Each subgraph has its own, which are kept from being freed.
            key = id(nodes), op, operands, *params.items()
            if key not in emitted:
                emitted[key] = op(*operands, **params), nodes
            return emitted[key][0]

        params: Mapping[str, Any] = new.params(node)
        split = SPLITTERS.get(node.op)
        return split(once, *new.operands(node), **params) if split else None

    return rebuild(graph, visit) if any(n.op in SPLITTERS for n in all_nodes(graph)) else graph
