"""The last step of writing: dropping dead nodes, gathering the constants, and giving names."""

from __future__ import annotations

from typing import Any

import attrs

from irimport.formats.onnx.export.int8_movement import dequantize_last
from irimport.formats.onnx.format import ONNX
from irimport.ir import Graph, Node
from irimport.ir.names import Names
from irimport.passes.cleanup.dead_code import dead_nodes

CHECK = "fails unless"
"""How the doc string begins of a node that runs for its failure alone."""


def finished(graph: Graph[Any, Any], opset: int, value_info: bool) -> Graph[Any, Any]:
    """`graph` ready to be stored. Its inputs and outputs keep their names first, then weights.

    Without `value_info`, the values inside it lose their types.
    """
    dequantize_last(graph, opset)
    dead = dead_nodes(graph, lambda node: node.doc.startswith(CHECK))
    graphs = [graph, *(subgraph for node in graph.walk() for subgraph in node.subgraphs)]
    for each in graphs:
        each.nodes[:] = [node for node in each.nodes if node not in dead]  # type: ignore[index]
    used: Any = dict.fromkeys(value for node in graph.walk() for value in node.inputs)
    stored = [value for value in used if value is not None and value.initializer]
    stored.sort(key=lambda value: not value.is_weight)
    values, labels = Names(), Names()
    for value in dict.fromkeys([*graph.inputs, *graph.outputs, *stored]):
        value.name = values.fresh(value.name or "constant")
    _name(graph, {*graph.inputs, *graph.outputs}, values, labels)
    if not value_info:
        _drop_inner_types(graph)
    return attrs.evolve(graph, initializers=stored)


def _drop_inner_types(graph: Graph[Any, Any]) -> None:
    """The results of a custom operator keep theirs, since no runtime can infer them."""
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if ONNX.definitions(node.domain, node.op_type):
            for value in node.outputs:
                if value is not None and value not in outputs:
                    value.type = None
        for subgraph in node.subgraphs:
            _drop_inner_types(subgraph)


def _name(graph: Graph[Any, Any], named: set[Any], values: Names, labels: Names) -> None:
    nodes: list[Node] = graph.nodes  # type: ignore[assignment]
    for value in graph.inputs:
        if value not in named:
            value.name = values.fresh(value.name or "input")
    for index, node in enumerate(nodes):
        if (label := labels.fresh(node.name)) != node.name:
            nodes[index] = attrs.evolve(node, name=label)
        for position, value in enumerate(node.outputs):
            if value is not None and value not in named:
                value.name = values.fresh(value.name or f"{label}_result_{position}")
        for subgraph in node.subgraphs:
            _name(subgraph, named, values, labels)  # type: ignore[arg-type]
