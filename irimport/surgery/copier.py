"""Copying nodes into a new graph. Tensors are shared, never copied."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import attrs

from irimport.ir import (
    Attribute,
    Dim,
    Graph,
    GraphValue,
    IRAttribute,
    IRFunction,
    IRGraph,
    IRNode,
    IRValue,
    Kind,
    Node,
    Type,
    dims,
    topological_order,
)
from irimport.ir.names import Names
from irimport.ir.types import map_dims
from irimport.surgery.queries import FunctionKey

NewGraph: TypeAlias = Graph[Node, GraphValue]


@attrs.define
class Copier:
    """Copies out of one model.

    Attributes:
        values: What each value has become. One that is here already keeps its meaning.
        symbols: New dimensions for named ones.
        functions: New names for functions.
    """

    values: dict[IRValue, GraphValue] = attrs.field(factory=dict)
    symbols: dict[str, Dim] = attrs.field(factory=dict)
    functions: Mapping[FunctionKey, str] = attrs.field(factory=dict)

    def type(self, type_: Type | None) -> Type | None:
        """`type_` in the new dimensions."""
        if type_ is None or not self.symbols:
            return type_
        return map_dims(type_, lambda d: None if d is None else dims.substitute(d, self.symbols))

    def value(self, old: IRValue) -> GraphValue:
        """A new value like `old`."""
        new = GraphValue(
            old.name,
            self.type(old.type),
            old.initializer,
            old.doc,
            (old,),
            quantization=old.quantization,
        )
        self.values.setdefault(old, new)
        return new

    def node(self, old: IRNode, name: str | None = None) -> Node:
        """A copy of `old`, all of whose dependencies are copied already."""
        return Node(
            self.functions.get((old.domain, old.op_type, old.overload), old.op_type),
            [value and self.values[value] for value in old.inputs],
            [self.value(value) if value else None for value in old.outputs],
            {key: self._attribute(attribute) for key, attribute in old.attributes.items()},
            old.domain,
            old.name if name is None else name,
            old.overload,
            old.doc,
            (old,),
            version=old.version,
            scope=old.scope,
            metadata=old.metadata,
        )

    def function(self, old: IRFunction) -> IRFunction:
        """A copy of `old` that has its new name, and calls others by theirs."""
        inner = Copier(functions=self.functions)
        return attrs.evolve(
            old,
            name=self.functions.get((old.domain, old.name, old.overload), old.name),
            body=inner.graph(old.body),
            attributes={key: a and inner._attribute(a) for key, a in old.attributes.items()},
        )

    def _attribute(self, old: IRAttribute) -> IRAttribute:
        if not old.graphs:
            return old
        graphs = tuple(map(self.graph, old.graphs))
        held = graphs[0] if old.kind is Kind.GRAPH else graphs
        return Attribute(old.name, old.kind, held, origins=(old,))

    def graph(self, old: IRGraph) -> NewGraph:
        """A copy of `old`, all of whose captures are copied already."""
        own = {v: self.value(v) for v in dict.fromkeys([*old.inputs, *old.initializers])}
        nodes = [self.node(node) for node in topological_order(old)]
        inputs, stored = [own[v] for v in old.inputs], [own[v] for v in old.initializers]
        outputs = [self.values[value] for value in old.outputs]
        return Graph(inputs, outputs, nodes, stored, old.name, old.doc, (old,))


def name_uniquely(
    graph: IRGraph, first: Iterable[IRValue] = (), outer: Names | None = None
) -> None:
    """Rename the values of a new graph so that none hides another. The `first` keep their names."""
    names = Names(outer)
    results = [value for node in graph.nodes for value in node.outputs if value is not None]
    values = dict.fromkeys([*first, *graph.inputs, *graph.initializers, *results])
    for value in [value for value in values if not names.claim(value.name)]:
        assert isinstance(value, GraphValue)
        value.name = names.fresh(value.name)
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            name_uniquely(subgraph, outer=names)
