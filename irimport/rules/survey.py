"""A look over the whole model before any node is imported, branches never taken included."""

from __future__ import annotations

from collections.abc import Mapping

from irimport.core.graph import SourceNode
from irimport.ir import IRFunction, IRGraph, IRModel
from irimport.ir.errors import InvalidModelError, LimitError
from irimport.ir.interfaces import MAX_DEPTH
from irimport.ir.quotes import quoted
from irimport.rules.lookup import Lookup, Missing
from irimport.rules.plan import Plan
from irimport.rules.refusals import Refusals

MAX_EXPANDED_NODES = 250_000
"""How many nodes the calls of functions may add to a model."""


def survey(model: IRModel, lookup: Lookup, refusals: Refusals) -> int:
    """Record each operator that has no rule, and count the nodes with functions expanded."""
    expanded: dict[IRFunction, tuple[int, int] | None] = {}
    listed = 0

    def measure(graph: IRGraph, opsets: Mapping[str, int], level: int) -> tuple[int, int]:
        """The number of nodes, and how deeply they nest."""
        nonlocal listed
        listed += len(graph.nodes)
        count, depth = len(graph.nodes), 0
        for node in graph.nodes if level <= MAX_DEPTH else ():
            handler, opset = lookup.find(node, opsets)
            if type(handler) is Plan and not (node.attributes and node.subgraphs):
                continue
            parts = [measure(subgraph, opsets, level + 1) for subgraph in node.subgraphs]
            if type(handler) is Missing:
                refusals.add(
                    SourceNode(node.label, node.op_type, node.domain, opset), handler.reason, node
                )
            elif type(handler) is IRFunction:
                parts.append(measure_call(handler, {**opsets, **handler.opsets}, level + 1))
            for part_count, part_depth in parts:
                count, depth = count + part_count, max(depth, part_depth + 1)
        if level + depth > MAX_DEPTH:
            raise LimitError(f"subgraphs and functions nest more than {MAX_DEPTH} deep")
        return count, depth

    def measure_call(
        function: IRFunction, opsets: Mapping[str, int], level: int
    ) -> tuple[int, int]:
        if function not in expanded:
            expanded[function] = None
            expanded[function] = measure(function.body, opsets, level)
        size = expanded[function]
        if size is None:
            raise InvalidModelError(
                f"function {quoted(function.name)} is recursive, which no model may be. "
                "Repetition needs a loop operator"
            )
        return size

    count, _ = measure(model.graph, model.opsets, 0)
    if count - listed > MAX_EXPANDED_NODES:
        raise LimitError(f"the model's functions expand to more than {MAX_EXPANDED_NODES:,} nodes")
    return count
