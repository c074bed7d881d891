"""Giving a target's own ops their definitions back, after they were read from a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir.errors import OperandError
from irimport.ir.types import join


def redefine(graph: CoreGraph, definitions: Mapping[str, AnyOp]) -> CoreGraph:
    """`graph`, with each stand-in for an op replaced by the op of that full name.

    A file holds no inference, no default, and no parameter that is absent.
    """

    def is_stand_in(node: CoreNode) -> bool:
        return node.op.infer is None and node.op.full_name in definitions

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if not is_stand_in(node):
            return None
        op = definitions[node.op.full_name]
        absent = {name: None for name, p in op.signature.parameters.items() if p.nullable}
        changed = f"{op.full_name} was defined otherwise when the file was written"
        try:
            results = new.builder.apply(op, new.operands(node), absent | new.params(node))
        except TypeError as error:
            raise OperandError(f"{changed}: {error}") from error
        if len(results) != len(node.outputs) or not all(
            join(result.type, old.type) for result, old in zip(results, node.outputs, strict=True)
        ):
            raise OperandError(f"{changed}: its results are of other types")
        return results

    return rebuild(graph, visit) if any(map(is_stand_in, all_nodes(graph))) else graph
