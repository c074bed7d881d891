"""Giving a model's inputs other types, and making inputs of its initializers."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping

import attrs

from irimport.core.graph import CORE
from irimport.ir import IRModel, Model, Type
from irimport.ir.errors import InputError
from irimport.ir.quotes import listed, quoted
from irimport.surgery.copier import Copier


def redeclared(model: IRModel, types: Mapping[str, Type]) -> IRModel:
    """A copy in which the inputs and initializers named in `types` are inputs of those types.

    The new inputs come last, in the order of `types`.
    """
    graph = Copier().graph(model.graph)
    inputs = [v for v in graph.inputs if v.initializer is None or v.name not in types]
    by_name = {value.name: value for value in (*graph.inputs, *graph.initializers)}
    for name, type_ in types.items():
        value = by_name[name]
        if value.initializer is not None:
            inputs.append(value)
        value.type, value.initializer = type_, None
    stored = [value for value in graph.initializers if value.initializer is not None]
    graph = attrs.evolve(graph, inputs=inputs, initializers=stored)
    return Model(
        model.format,
        graph,
        model.opsets,
        model.functions,
        model.metadata,
        [model],
        state=model.state,
    )


def with_open_inputs(model: IRModel, as_inputs: Iterable[str], values: Container[str]) -> IRModel:
    """`model`, with inputs in place of the initializers that `as_inputs` or `values` name."""
    names = [as_inputs] if isinstance(as_inputs, str) else list(as_inputs)
    names += (
        [value.name for value in model.graph.initializers if value.name in values] if values else []
    )
    if not names:
        return model
    if model.format == CORE:
        raise InputError(
            f"a converted model may have folded the initializer {quoted(names[0])} into others: "
            "convert the source file with this option"
        )
    graph, types = model.graph, {}
    state = {each.before for each in model.state}
    stored = {value.name: value for value in graph.initializers if value.name not in state}
    for name in names:
        if (value := stored.get(name)) is None or value.initializer is None:
            have = f"the initializers are {listed(stored)}" if stored else "the model has none"
            raise InputError(f"there is no initializer {quoted(name)}: {have}")
        # One that is listed as an input may be declared with open dimensions.
        types[name] = (value.type if value in graph.inputs else None) or value.initializer.type
    return redeclared(model, types)
