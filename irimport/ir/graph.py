"""The concrete graph: the interfaces, implemented by plain objects in memory.

The `origins` of each object are what it was copied from. A format's writer takes from them
whatever the interfaces do not show.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import attrs

from irimport.ir.interfaces import (
    IRAttribute,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IRValue,
    Metadata,
)
from irimport.ir.kinds import Kind
from irimport.ir.quantization import Quantization
from irimport.ir.scopes import Scope
from irimport.ir.state import State
from irimport.ir.tensors import IRTensor
from irimport.ir.types import Type

NodeT = TypeVar("NodeT", bound=IRNode, covariant=True)
ValueT = TypeVar("ValueT", bound=IRValue, covariant=True)
GraphT = TypeVar("GraphT", bound=IRGraph, covariant=True)


@attrs.frozen
class Attribute(IRAttribute):
    """An attribute that holds its value."""

    name: str
    kind: Kind
    value: Any
    reference: str | None = None
    origins: tuple[IRAttribute, ...] = attrs.field(default=(), eq=False, repr=False)


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP)
class GraphValue(IRValue):
    """A value. The `Node` that lists it as an output sets its `producer`."""

    name: str
    type: Type | None = None
    initializer: IRTensor | None = None
    doc: str = ""
    origins: Sequence[IRValue] = attrs.field(default=(), repr=False)
    quantization: Quantization | None = attrs.field(default=None, kw_only=True)
    producer: IRNode | None = attrs.field(default=None, init=False, repr=False)


@attrs.frozen(eq=False)
class Node(IRNode):
    """A node of any operator."""

    op_type: str
    inputs: Sequence[IRValue | None]
    outputs: Sequence[GraphValue | None]
    attributes: Mapping[str, IRAttribute] = attrs.field(factory=dict)
    domain: str = ""
    name: str = ""
    overload: str = ""
    doc: str = ""
    origins: Sequence[IRNode] = attrs.field(default=(), repr=False)
    version: int | None = attrs.field(default=None, kw_only=True)
    scope: Sequence[Scope] = attrs.field(default=(), kw_only=True)
    metadata: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)

    def __attrs_post_init__(self) -> None:
        for value in self.outputs:
            if value is not None:
                value.producer = self


@attrs.frozen(eq=False, repr=False)
class Graph(IRGraph, Generic[NodeT, ValueT]):
    """A graph."""

    inputs: Sequence[ValueT]
    outputs: Sequence[ValueT]
    nodes: Sequence[NodeT]
    initializers: Sequence[ValueT] = ()
    name: str = ""
    doc: str = ""
    origins: Sequence[IRGraph] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """The nodes go first: from an output, copying would recurse once for each of them."""
        rest = self.initializers, self.name, self.doc, self.origins
        return _graph_of, (self.nodes, self.inputs, self.outputs, *rest)


def _graph_of(nodes: Any, inputs: Any, outputs: Any, *rest: Any) -> Graph[Any, Any]:
    return Graph(inputs, outputs, nodes, *rest)


@attrs.frozen(eq=False, repr=False)
class Model(IRModel, Generic[GraphT]):
    """A model.

    Attributes:
        unread: The tensors of the network's checkpoint that a converted graph does not hold.
    """

    format: str
    graph: GraphT
    opsets: Mapping[str, int] = attrs.field(factory=dict)
    functions: Sequence[IRFunction] = ()
    metadata: Metadata = attrs.field(factory=Metadata)
    origins: Sequence[IRModel] = ()
    state: Sequence[State] = attrs.field(default=(), kw_only=True)
    unread: Sequence[IRValue] = attrs.field(default=(), kw_only=True)
