"""Removing the ops that matter only in training, which keep their neighbours from being fused."""

from __future__ import annotations

from collections.abc import Container, Iterator

from irimport import ops
from irimport.core.graph import CoreGraph, CoreModel, CoreNode, Value, all_nodes
from irimport.ir import Role, TensorType
from irimport.passes.definition import with_graph
from irimport.passes.legalization import decomposed

TRAINING_OPS = (ops.dropout, ops.stop_gradient)
"""In inference, each is the identity."""


def for_inference(model: CoreModel, kept: Container[object] = ()) -> CoreModel:
    """`model` without the training ops, but for those of `kept` that have an effect."""
    found = [node for node in all_nodes(model.graph) if node.op in TRAINING_OPS]
    nodes = {node for node in found if node.op not in kept}
    if any(node.op is ops.stop_gradient and node not in nodes for node in found):
        nodes.update(_idle_stops(model.graph))
    return with_graph(model, decomposed(model.graph, nodes)) if nodes else model


def _idle_stops(graph: CoreGraph) -> Iterator[CoreNode]:
    """Those to which no floats lead from an input or a parameter, as in a rotary embedding."""
    fixed: set[Value] = set()

    def is_fixed(value: Value | None) -> bool:
        if value is None or value in fixed or value.role not in (None, Role.PARAMETER):
            return True
        return isinstance(value.type, TensorType) and not value.dtype.is_float

    for node in all_nodes(graph):
        is_idle = not node.subgraphs and all(map(is_fixed, node.inputs))
        if is_idle or node.op is ops.stop_gradient:
            fixed.update(node.outputs)
        if is_idle and node.op is ops.stop_gradient:
            yield node
