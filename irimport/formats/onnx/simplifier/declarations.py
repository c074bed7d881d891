"""Giving a simplified model back the declarations of its source, which the core does not keep."""

from __future__ import annotations

from typing import Any

import attrs

from irimport.formats.onnx.format import ONNX
from irimport.ir import Dim, Expr, GraphValue, IRModel, Model, TensorType, Type, dims
from irimport.surgery.copier import Copier


def with_declarations(model: Model[Any], source: IRModel, is_pinned: bool) -> IRModel:
    """`model` with the notes of `source`, and its types of outputs and of custom operators.

    A model whose inputs were pinned takes only what is missing from its own types.
    """
    graph, declared = model.graph, source.graph.values
    for value in (*graph.inputs, *graph.outputs):
        if (before := declared.get(value.name)) is not None:
            value.doc, value.origins = before.doc, [before]
    custom = (y for node in graph.nodes if node.domain for y in node.outputs if y is not None)
    for value in {*graph.outputs, *custom}.difference(graph.inputs):
        if (before := declared.get(value.name)) is not None and before.type is not None:
            value.type = _merged(value.type, before.type, is_pinned)
    graph = attrs.evolve(graph, doc=source.graph.doc, origins=[source.graph])
    # The IR version is taken from an origin, and may be too old for another opset.
    origins = [source] if source.opsets.get("") == model.opsets[""] else []
    return attrs.evolve(model, graph=graph, origins=origins)


def without_value_info(source: IRModel) -> IRModel:
    """A copy of a source that declares no inner types but those of its custom operators."""
    graph = Copier().graph(source.graph)
    inner = (subgraph for node in graph.walk() for subgraph in node.subgraphs)
    outputs = {value for each in (graph, *inner) for value in each.outputs}
    for node in graph.walk():
        if ONNX.definitions(node.domain, node.op_type):
            for value in node.outputs:
                if isinstance(value, GraphValue) and value not in outputs:
                    value.type, value.origins = None, ()
    return Model(source.format, graph, source.opsets, source.functions, source.metadata, [source])


def _merged(ours: Type | None, theirs: Type, is_pinned: bool) -> Type:
    if not isinstance(ours, TensorType) or not isinstance(theirs, TensorType):
        return ours or theirs

    def either(inferred: Dim | None, declared: Dim | None) -> Dim | None:
        is_renamed = isinstance(declared, Expr) and isinstance(inferred, Expr) and not is_pinned
        return declared if is_renamed or dims.is_anonymous(inferred) else inferred

    shape = ours.shape
    if theirs.shape is None or (shape is not None and len(shape) != len(theirs.shape)):
        return ours
    return TensorType(ours.dtype, map(either, shape or [None] * len(theirs.shape), theirs.shape))
