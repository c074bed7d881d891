"""Making a model of some of the nodes of another."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from irimport.ir import (
    Graph,
    GraphValue,
    IRGraph,
    IRModel,
    IRNode,
    IRValue,
    Model,
    Node,
    TensorType,
    Type,
)
from irimport.ir.errors import InputError, InvalidModelError, UnsupportedError
from irimport.ir.quoting import listed, quoted
from irimport.surgery.copying import Copier, name_uniquely
from irimport.surgery.queries import (
    called_functions,
    function_table,
    is_constant,
    is_stored,
    op_name,
    required_nodes,
)

TypeOf: TypeAlias = Callable[[IRValue], Type | None]
"""Gives a type that holds for a value whatever the model's inputs are, if one is known."""


def extract(
    model: IRModel, inputs: Sequence[str] | None, outputs: Sequence[str] | None, type_of: TypeOf
) -> IRModel:
    """The part of `model` between named values; by default, its own inputs or outputs."""
    graph = model.graph
    results = graph.outputs if outputs is None else _named(graph, outputs)
    if not results:
        raise InputError("a model needs an output: name at least one")
    given = dict.fromkeys(_named(graph, inputs or ()))
    nodes = required_nodes(graph, results, given)
    read = {*results, *(value for node in nodes for value in node.dependencies)}
    missing = [v for v in graph.inputs if v in read and v not in given and not is_stored(v)]
    if missing and inputs is not None:
        raise InputError(
            f"the outputs also depend on {listed(value.name for value in missing)}: "
            "add to the inputs these, or values that are computed from them"
        )
    return Cutter(model, type_of).submodel(nodes, [*given, *missing], results)


def _named(graph: IRGraph, names: Iterable[str]) -> list[IRValue]:
    for name in names:
        if name not in graph.values:
            close = difflib.get_close_matches(name, graph.values, n=1)
            hint = f"Did you mean {quoted(close[0])}?" if close else "`inspect --graph` lists them"
            raise InputError(f"the main graph has no value called {quoted(name)}. {hint}")
    return [graph.values[name] for name in dict.fromkeys(names)]


class Cutter:
    """Makes models out of one, each in time proportional to its own size."""

    def __init__(self, model: IRModel, type_of: TypeOf) -> None:
        self._model = model
        self._type_of = type_of
        self._functions = function_table(model)
        self._returned = set(model.graph.outputs)

    def submodel(
        self, nodes: Sequence[IRNode], inputs: Sequence[IRValue], outputs: Sequence[IRValue]
    ) -> IRModel:
        """A model of `nodes`, which are in running order, and of the stored values they read."""
        model, copier = self._model, Copier()
        new_inputs = [copier.value(value) for value in inputs]
        for old, new in zip(inputs, new_inputs, strict=True):
            new.type, new.initializer = self._required_type(old, self._type_of(old)), None
        new_nodes: list[Node] = []
        stored: list[GraphValue] = []

        def bring(values: Iterable[IRValue]) -> None:
            for value in values:
                if value not in copier.values:
                    if value.producer is None and value.initializer is None:
                        raise InvalidModelError(f"nothing provides the value {quoted(value.name)}")
                    if value.producer is None:
                        stored.append(copier.value(value))
                    else:
                        new_nodes.append(copier.node(value.producer))

        for node in nodes:
            if not is_constant(node):
                bring(node.dependencies)
                new_nodes.append(copier.node(node))
        bring(outputs)
        new_outputs, passed = [copier.values[value] for value in outputs], set(inputs)
        for old, new in zip(outputs, new_outputs, strict=True):
            if old not in passed:
                new.type = self._output_type(old)
        source = model.graph
        graph = Graph(new_inputs, new_outputs, new_nodes, stored, source.name, source.doc, [source])
        name_uniquely(graph, [*new_inputs, *new_outputs])
        functions = called_functions(nodes, self._functions)
        return Model(model.format, graph, model.opsets, functions, model.metadata, [model])

    def _output_type(self, value: IRValue) -> Type:
        """What the model says of its own outputs stays, where inference has nothing better."""
        inferred, declared = self._type_of(value), value.type if value in self._returned else None
        if isinstance(inferred, TensorType) and isinstance(declared, TensorType):
            ours, theirs = inferred.shape, declared.shape
            if ours is None:
                return TensorType(inferred.dtype, theirs)
            if theirs is not None and len(ours) == len(theirs):
                pairs = zip(ours, theirs, strict=True)
                return TensorType(inferred.dtype, [b if a is None else a for a, b in pairs])
            return inferred
        return self._required_type(value, declared or inferred)

    def _required_type(self, value: IRValue, type_: Type | None) -> Type:
        if type_ is not None:
            return type_
        culprit = value
        while culprit.producer and (
            earlier := [v for v in culprit.producer.dependencies if self._type_of(v) is None]
        ):
            culprit = earlier[0]
        node = culprit.producer
        where = f"{quoted(op_name(node))} node {quoted(node.label)}" if node else "an input"
        raise UnsupportedError(
            f"the model cannot be cut at {quoted(value.name)}, whose type is unknown: nothing "
            f"tells that of {quoted(culprit.name)}, from {where}. Declare it in the model, "
            "pass it in `types`, or give the operator a rule"
        )
