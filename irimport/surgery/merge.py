"""Making one model of several."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from irimport.ir import (
    Dim,
    Expr,
    Graph,
    GraphValue,
    IRFunction,
    IRModel,
    IRNode,
    IRTensor,
    IRValue,
    Model,
    Node,
    TensorType,
    Type,
    dims,
    topological_order,
)
from irimport.ir.errors import InputError, UnsupportedError
from irimport.ir.names import Names
from irimport.ir.quotes import quoted
from irimport.ir.types import contradicts, map_dims
from irimport.surgery.copier import Copier, name_uniquely
from irimport.surgery.queries import FunctionKey, function_table, op_name

SameMeaning: TypeAlias = Callable[[IRNode, int, int], bool]
"""Tells whether a node's operator is the same at two versions of its domain."""


def merge(
    models: Sequence[IRModel],
    connect: Mapping[str, str] | None,
    outputs: Sequence[str] | None,
    same_meaning: SameMeaning,
) -> IRModel:
    """`models` as one. `connect` names an earlier output for an input; None joins equal names."""
    opsets = _common_opsets(models, same_meaning)
    merger = _Merger(connect)
    for model in models:
        merger.add(model)
    if unused := [name for name in connect or () if name not in merger.connected]:
        assert connect is not None
        raise InputError(
            f"output {quoted(connect[unused[0]])} cannot be joined to input {quoted(unused[0])}: "
            "no model has such an input, after one that has such an output"
        )
    for name in outputs or ():
        if name not in merger.offered:
            raise InputError(f"none of the models has an output called {quoted(name)}")
    results = list(merger.open) if outputs is None else [merger.offered[name] for name in outputs]
    first, sources = models[0], [model.graph for model in models]
    docs = "\n\n".join(dict.fromkeys(source.doc for source in sources if source.doc))
    graph = Graph(
        merger.inputs, results, merger.nodes, merger.stored, first.graph.name, docs, sources
    )
    name_uniquely(graph, [*merger.inputs, *results])
    about = [model.metadata for model in models]
    metadata = attrs.evolve(
        first.metadata,
        doc="\n\n".join(dict.fromkeys(each.doc for each in about if each.doc)),
        properties={k: v for each in reversed(about) for k, v in each.properties.items()},
    )
    return Model(first.format, graph, opsets, merger.functions, metadata, models)


def _common_opsets(models: Sequence[IRModel], same_meaning: SameMeaning) -> dict[str, int]:
    """The newest version of each domain, if that changes the meaning of no node."""
    newest: dict[str, int] = {}
    for model in models:
        for domain, version in model.opsets.items():
            newest[domain] = max(version, newest.get(domain, version))
    for model in models:
        table = function_table(model)
        older = {domain: v for domain, v in model.opsets.items() if v != newest[domain]}
        for graph in [model.graph, *(f.body for f in model.functions)] if older else ():
            for node in graph.walk():
                domain = node.domain
                if (
                    domain in older
                    and node.version is None
                    and (domain, node.op_type, node.overload) not in table
                    and not same_meaning(node, older[domain], newest[domain])
                ):
                    raise UnsupportedError(
                        f"one model is of opset {older[domain]} and another of {newest[domain]}, "
                        f"and {quoted(op_name(node))} may differ between the two: "
                        "export them at one opset"
                    )
    return newest


class _Merger:
    def __init__(self, connect: Mapping[str, str] | None) -> None:
        self.inputs: list[GraphValue] = []
        self.stored: list[GraphValue] = []
        self.nodes: list[Node] = []
        self.functions: list[IRFunction] = []
        self.offered: dict[str, GraphValue] = {}  # The latest output of each name.
        self.open: dict[GraphValue, None] = {}  # The outputs that are joined to nothing.
        self.connected: set[str] = set()
        self._connect = connect
        self._shared_inputs: dict[str, GraphValue] = {}
        self._shared_tensors: dict[IRTensor, GraphValue] = {}
        self._function_names: dict[IRFunction, str] = {}
        self._taken_functions: dict[tuple[str, str], Names] = {}
        self._node_names = Names()
        self._symbols = Names()

    def add(self, model: IRModel) -> None:
        graph, known = model.graph, set(self._function_names)
        copier = Copier(functions=self._renamed_functions(model))
        for function in model.functions:
            if function not in known:
                self.functions.append(copier.function(function) if copier.functions else function)
        for value in graph.inputs:
            if (source := self._source(value)) is not None:
                _join(source, value, copier)
                self.open.pop(source, None)
        for name in _symbols(model):
            if name not in copier.symbols:
                copier.symbols[name] = dims.symbol(self._symbols.fresh(name))
        for value in graph.inputs:
            if value not in copier.values:
                new = copier.value(value)
                self.inputs.append(new)
                if value.initializer is None:
                    self._shared_inputs[value.name] = new
                else:
                    self.stored.append(new)
        for value in graph.initializers:
            if value not in copier.values:
                self._store(value, copier, shared=value not in graph.outputs)
        for node in topological_order(graph):
            self.nodes.append(copier.node(node, node.name and self._node_names.fresh(node.name)))
        for value in graph.outputs:
            self.offered[value.name] = copier.values[value]
            self.open[copier.values[value]] = None

    def _source(self, value: IRValue) -> GraphValue | None:
        """The value of an earlier model that takes the place of an input."""
        name = value.name
        if self._connect is None:
            has_default = value.initializer is not None
            return None if has_default else self.offered.get(name) or self._shared_inputs.get(name)
        if name in self._connect and self._connect[name] in self.offered:
            self.connected.add(name)
            return self.offered[self._connect[name]]
        return None

    def _store(self, value: IRValue, copier: Copier, shared: bool) -> None:
        """The parts of one model may hold the same tensor, which is then stored once."""
        tensor = value.initializer
        assert tensor is not None
        if shared and tensor in self._shared_tensors:
            copier.values[value] = self._shared_tensors[tensor]
        else:
            self.stored.append(copier.value(value))
            self._shared_tensors[tensor] = self.stored[-1]

    def _renamed_functions(self, model: IRModel) -> dict[FunctionKey, str]:
        renamed = {}
        for key, function in function_table(model).items():
            if function not in self._function_names:
                taken = self._taken_functions.setdefault((key[0], key[2]), Names())
                self._function_names[function] = taken.fresh(function.name)
            if self._function_names[function] != function.name:
                renamed[key] = self._function_names[function]
        return renamed


def _join(source: GraphValue, value: IRValue, copier: Copier) -> None:
    """Let `source` stand for the input `value`, and its dimensions for the names that that has."""
    copier.values[value] = source
    if len({source.quantization, value.quantization} - {None}) > 1:
        raise InputError(
            f"{quoted(source.name)} has {source.quantization}, and cannot be joined to input "
            f"{quoted(value.name)}, which has {value.quantization}"
        )
    given, wanted = source.type, value.type
    if given is None or wanted is None:
        return
    if contradicts(given, wanted):
        raise InputError(
            f"{quoted(source.name)} is {given}, and cannot be joined to input "
            f"{quoted(value.name)}, which is {wanted}"
        )
    if isinstance(given, TensorType) and isinstance(wanted, TensorType):
        for ours, theirs in zip(given.shape or (), wanted.shape or (), strict=False):
            if isinstance(ours, Expr) and isinstance(theirs, Expr) and theirs.name is not None:
                copier.symbols.setdefault(theirs.name, ours)


def _symbols(model: IRModel) -> list[str]:
    """The names of dimensions. In two models one name need not stand for one size."""
    graphs = [model.graph, *(graph for node in model.graph.walk() for graph in node.subgraphs)]
    found: list[Dim | None] = []
    types: list[Type | None] = [value.type for graph in graphs for value in graph.values.values()]
    for type_ in filter(None, types):
        map_dims(type_, found.append)
    return sorted({name for dim in found if isinstance(dim, Expr) for name in dim.symbols})
