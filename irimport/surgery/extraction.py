"""Making a model of some of the nodes of another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeAlias

import attrs

from irimport.ir import (
    Graph,
    GraphValue,
    IRGraph,
    IRModel,
    IRNode,
    IRValue,
    Model,
    Node,
    State,
    TensorType,
    Type,
)
from irimport.ir.errors import InputError, InvalidModelError, UnsupportedError
from irimport.ir.quotes import listed, quoted
from irimport.surgery.copier import Copier, name_uniquely
from irimport.surgery.ends import named_inputs, named_outputs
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


def extract(cutter: Cutter, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> IRModel:
    """The part of a model between named values or nodes; by default, its own inputs or outputs.

    A part that reads some of the model's state also updates it, and keeps it.
    """
    graph = cutter.model.graph
    state = {graph.value(each.before): each for each in cutter.model.state}
    results = cutter.own_outputs() if outputs is None else named_outputs(graph, outputs)
    if not results:
        raise InputError("a model needs an output: name at least one")
    given = dict.fromkeys(named_inputs(graph, inputs or ()))
    needed = list(results)
    while True:
        nodes = required_nodes(graph, needed, given)
        read = {*needed, *(value for node in nodes for value in node.dependencies)}
        kept = {v: graph.value(s.after) for v, s in state.items() if v in read and v not in given}
        if updates := [value for value in kept.values() if value not in needed]:
            needed += updates
            continue
        unfed = (v for v in graph.inputs if v in read and v not in given and v not in kept)
        missing = [value for value in unfed if not is_stored(value)]
        if missing and inputs is not None:
            raise InputError(
                f"the outputs also depend on {listed(value.name for value in missing)}: "
                "add to the inputs these, or values that are computed from them"
            )
        taken = [*given, *missing, *(value for value in kept if not is_stored(value))]
        if checks := cutter.checks(graph.nodes if outputs is None else _up_to(graph, nodes), taken):
            nodes = required_nodes(graph, needed, given, also=checks)
        part = cutter.submodel(nodes, taken, [*results, *kept.values()])
        if not (further := cutter.further_inputs(part, taken)):
            return cutter.with_state(part, [state[value] for value in kept]) if kept else part
        needed += further


def _up_to(graph: IRGraph, nodes: Sequence[IRNode]) -> Sequence[IRNode]:
    """The nodes of `graph` that are listed before the last of `nodes`."""
    return graph.nodes[: graph.nodes.index(nodes[-1])] if nodes else ()


class Cutter:
    """Makes models out of one, each in time proportional to its own size."""

    def __init__(self, model: IRModel, type_of: TypeOf) -> None:
        self.model = model
        self._type_of = type_of
        self._functions = function_table(model)
        self._returned = set(model.graph.outputs)

    def own_outputs(self) -> Sequence[IRValue]:
        """The outputs of the model that are not its state."""
        return self.model.graph.outputs

    def with_state(self, part: IRModel, state: Sequence[State]) -> IRModel:
        """`part`, whose last outputs are the next contents of `state`, as a model that keeps it."""
        assert isinstance(part, Model)
        graph = attrs.evolve(part.graph, outputs=part.graph.outputs[: -len(state)])
        return attrs.evolve(part, graph=graph, state=state)

    def reads(self, node: IRNode) -> Sequence[IRValue]:
        """The values that must be at hand before `node` can be in a part."""
        return node.dependencies

    def checks(self, nodes: Iterable[IRNode], given: Collection[IRValue]) -> list[IRNode]:  # noqa: ARG002
        """Those of `nodes` that must run although nothing reads them, and can on `given`."""
        return []

    def further_inputs(self, part: IRModel, asked: Sequence[IRValue]) -> list[IRValue]:
        """The values that `submodel` has made inputs of `part` beyond those `asked` for."""
        return [self.model.graph.value(value.name) for value in part.graph.inputs[len(asked) :]]

    def submodel(
        self, nodes: Sequence[IRNode], inputs: Sequence[IRValue], outputs: Sequence[IRValue]
    ) -> IRModel:
        """A model of `nodes`, which are in running order, and of the stored values they read."""
        model, copier = self.model, Copier()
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
