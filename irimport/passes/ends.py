"""Giving a model other inputs and outputs, with ops between those and its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from irimport.core.builder import Builder
from irimport.core.graph import CoreModel, Value, all_nodes
from irimport.core.rebuild import Rebuilder, first_free_symbol
from irimport.ir import Expr, Quantization, Type
from irimport.passes.definition import with_graph


@attrs.frozen
class End:
    """A new input or output. What it leaves out stays as it was.

    Attributes:
        adapt: Emits the old input from the new one, or the new output from the old one.
        type: That of an input.
    """

    adapt: Callable[[Value], Value] = lambda x: x
    type: Type | None = None
    name: str | None = None
    quantization: Quantization | None = None


def with_ends(
    model: CoreModel, inputs: Mapping[Value, End], outputs: Mapping[Value, End]
) -> CoreModel:
    """`model` in which each of these inputs and outputs gives way to its `End`."""
    graph, same = model.graph, End()
    if not (inputs or outputs):
        return model
    with Builder(None, first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        formals = [_input(old, inputs.get(old, same)) for old in graph.inputs]
        given = [inputs.get(o, same).adapt(v) for o, v in zip(graph.inputs, formals, strict=True)]
        inner = Rebuilder(builder, None).inline(graph, given)
        results = []
        for old, value in zip(graph.outputs, inner, strict=True):
            end, node = outputs.get(old, same), old.producer
            builder.sources, builder.scope = (node.sources, node.scope) if node else ((), ())
            results.append((end.name or old.name, end.adapt(value)))
        new = builder.finish(formals, results, graph.name)
    for old, value in zip(graph.outputs, new.outputs, strict=True):
        value.quantization = _quantization(old, value, outputs.get(old, same))
    return with_graph(model, new)


def _input(old: Value, end: End) -> Value:
    new = Value(end.type or old.type, end.name or old.name)
    new.quantization = _quantization(old, new, end)
    if old.binds:
        axes = {dim.name: axis for axis, dim in enumerate(new.shape) if isinstance(dim, Expr)}
        new.binds = tuple((name, axes[name]) for name, _ in old.binds)
    return new


def _quantization(old: Value, new: Value, end: End) -> Quantization | None:
    return end.quantization or (
        old.quantization if old.quantization and new.dtype is old.dtype else None
    )
