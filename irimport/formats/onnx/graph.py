"""Views of ONNX's graphs, nodes, values and attributes.

Repeated fields are read as `field[:]`, which is several times as fast as iterating over them.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import onnx
from google.protobuf.unknown_fields import UnknownFieldSet

from irimport.formats.onnx.scopes import named_scope, noted_scope
from irimport.formats.onnx.tensors import TensorReader
from irimport.formats.onnx.types import read_type
from irimport.ir import (
    IRAttribute,
    IRGraph,
    IRNode,
    IRTensor,
    IRValue,
    Kind,
    Scope,
    Type,
    topological_order,
)
from irimport.ir.errors import InvalidModelError, LimitError
from irimport.ir.interfaces import MAX_DEPTH
from irimport.ir.quotes import quoted
from irimport.ir.tensors import decode_text

KINDS: Mapping[int, Kind] = {
    onnx.AttributeProto.FLOAT: Kind.FLOAT,
    onnx.AttributeProto.INT: Kind.INT,
    onnx.AttributeProto.STRING: Kind.STRING,
    onnx.AttributeProto.TENSOR: Kind.TENSOR,
    onnx.AttributeProto.SPARSE_TENSOR: Kind.SPARSE_TENSOR,
    onnx.AttributeProto.GRAPH: Kind.GRAPH,
    onnx.AttributeProto.TYPE_PROTO: Kind.TYPE,
    onnx.AttributeProto.FLOATS: Kind.FLOATS,
    onnx.AttributeProto.INTS: Kind.INTS,
    onnx.AttributeProto.STRINGS: Kind.STRINGS,
    onnx.AttributeProto.TENSORS: Kind.TENSORS,
    onnx.AttributeProto.SPARSE_TENSORS: Kind.SPARSE_TENSORS,
    onnx.AttributeProto.GRAPHS: Kind.GRAPHS,
    onnx.AttributeProto.TYPE_PROTOS: Kind.TYPES,
}

_READERS: Mapping[Kind, Callable[[onnx.AttributeProto, Namespace], Any]] = {
    Kind.FLOAT: lambda proto, _: proto.f,
    Kind.INT: lambda proto, _: proto.i,
    Kind.STRING: lambda proto, _: decode_text(proto.s),
    Kind.TENSOR: lambda proto, namespace: namespace.tensors.dense(proto.t),
    Kind.SPARSE_TENSOR: lambda proto, namespace: namespace.tensors.sparse(proto.sparse_tensor),
    Kind.GRAPH: lambda proto, namespace: namespace.subgraph(proto.g),
    Kind.TYPE: lambda proto, _: read_type(proto.tp),
    Kind.FLOATS: lambda proto, _: tuple(proto.floats[:]),
    Kind.INTS: lambda proto, _: tuple(proto.ints[:]),
    Kind.STRINGS: lambda proto, _: tuple(map(decode_text, proto.strings)),
    Kind.TENSORS: lambda proto, namespace: tuple(map(namespace.tensors.dense, proto.tensors)),
    Kind.SPARSE_TENSORS: lambda p, namespace: tuple(
        map(namespace.tensors.sparse, p.sparse_tensors)
    ),
    Kind.GRAPHS: lambda proto, namespace: tuple(map(namespace.subgraph, proto.graphs)),
    Kind.TYPES: lambda proto, _: tuple(map(read_type, proto.type_protos)),
}
_PLAIN_KINDS = (Kind.FLOAT, Kind.INT, Kind.INTS, Kind.STRING)
_PLAIN_CODES = frozenset(code for code, kind in KINDS.items() if kind in _PLAIN_KINDS)
_GRAPH_KINDS = frozenset({Kind.GRAPH, Kind.GRAPHS})
_NO_ATTRIBUTES: Mapping[str, IRAttribute] = MappingProxyType({})


def standard_domain(domain: str | bytes) -> str:
    """`domain`, with the two names of the default one made the same."""
    return "" if domain == "ai.onnx" else decode_text(domain)


class Namespace:
    """The values that one graph defines, inside those of the graphs around it."""

    def __init__(self, tensors: TensorReader, outer: Namespace | None = None) -> None:
        self.tensors: TensorReader = tensors
        self.outer = outer
        self.depth: int = outer.depth + 1 if outer else 0
        if self.depth > MAX_DEPTH:
            raise LimitError(f"subgraphs nest more than {MAX_DEPTH} deep")
        self.values: dict[str, OnnxValue] = {}
        self._shared: dict[tuple[bytes, ...], Mapping[str, IRAttribute]] = {}

    def subgraph(self, proto: onnx.GraphProto) -> OnnxGraph:
        """A graph that sees this namespace."""
        return OnnxGraph(proto, Namespace(self.tensors, self))

    def attributes(self, protos: Sequence[onnx.AttributeProto]) -> Mapping[str, IRAttribute]:
        """Views of `protos`, by name. Nodes that set the same plain values share them."""
        parts = []
        for proto in protos:
            if proto.type not in _PLAIN_CODES:
                return read_attributes(protos, self)
            parts.append(proto.SerializeToString())
        key = tuple(parts)
        if key not in self._shared:
            self._shared[key] = read_attributes(protos, self)
        return self._shared[key]

    def define(self, name: str, producer: OnnxNode | None = None) -> OnnxValue:
        """A new value. It may hide an outer one, but not one of this namespace."""
        if not name:
            raise InvalidModelError("an input or an initializer has no name")
        if name in self.values:
            raise InvalidModelError(
                f"value {quoted(decode_text(name))} is defined twice: rename one of the two"
            )
        value = self.values[name] = OnnxValue(decode_text(name), producer)
        return value

    def find(self, name: str, reader: OnnxNode | None) -> OnnxValue:
        """The innermost value called `name`, which a node or the graph's outputs read."""
        namespace: Namespace | None = self
        while namespace is not None:
            if name in namespace.values:
                return namespace.values[name]
            namespace = namespace.outer
        who = "the graph returns" if reader is None else f"node {quoted(reader.label)} reads"
        raise InvalidModelError(
            f"{who} the undefined value {quoted(decode_text(name))}: "
            "no input, initializer or node provides it"
        )


class OnnxAttribute(IRAttribute):
    """A view of an `AttributeProto`."""

    __slots__ = ("_namespace", "_value", "kind", "name", "proto", "reference")
    name: str
    kind: Kind
    reference: str | None

    def __init__(self, proto: onnx.AttributeProto, namespace: Namespace) -> None:
        self.proto = proto
        self.name = decode_text(proto.name)
        if (kind := KINDS.get(proto.type)) is None:
            raise InvalidModelError(
                f"attribute {quoted(self.name)} has unknown kind {_kind_code(proto)}"
            )
        self.kind = kind
        self.reference = decode_text(name) if (name := proto.ref_attr_name) else None
        self._namespace = namespace
        self._value: Any = None

    @property
    def value(self) -> Any:
        """The value, from the one field that the kind names; None for a reference."""
        if self._value is None and self.reference is None:
            self._value = _READERS[self.kind](self.proto, self._namespace)
        return self._value

    @property
    def graphs(self) -> tuple[IRGraph, ...]:
        """The graphs that the attribute holds; none for most kinds."""
        return super().graphs if self.kind in _GRAPH_KINDS else ()


def _kind_code(proto: onnx.AttributeProto) -> int:
    """Protobuf reads a code that its enum lacks as 0, and keeps it among the unknown fields."""
    number = proto.DESCRIPTOR.fields_by_name["type"].number
    codes = [field.data for field in UnknownFieldSet(proto) if field.field_number == number]
    return codes[-1] if codes and isinstance(codes[-1], int) else proto.type


class OnnxValue(IRValue):
    """A name in an ONNX graph, with what the graph declares about it."""

    __slots__ = ("_name", "info", "initializer", "producer")
    producer: OnnxNode | None
    initializer: IRTensor | None

    def __init__(self, name: str, producer: OnnxNode | None) -> None:
        self._name = name
        self.producer = producer
        self.initializer = None
        self.info: onnx.ValueInfoProto | None = None

    @property
    def name(self) -> str:
        """That in the file, which saving copies. So it cannot be assigned."""
        return self._name

    @name.setter
    def name(self, new: str) -> None:
        raise AttributeError(
            f"a loaded model is read-only. Convert it with the pass rename:{self._name}={new}"
        )

    @property
    def type(self) -> Type | None:
        """The declared type, or else that of the initializer."""
        declared = None if self.info is None else read_type(self.info.type)
        return declared or (self.initializer.type if self.initializer else None)

    @property
    def doc(self) -> str:
        """The doc string."""
        return "" if self.info is None else decode_text(self.info.doc_string)

    def __repr__(self) -> str:
        return f"<value {quoted(self.name)}>"


class OnnxNode(IRNode):
    """A view of a `NodeProto`."""

    __slots__ = (
        "_has_metadata",
        "_index",
        "_protos",
        "attributes",
        "domain",
        "inputs",
        "name",
        "op_type",
        "outputs",
    )
    name: str
    op_type: str
    domain: str
    version = None
    inputs: Sequence[OnnxValue | None]
    outputs: Sequence[OnnxValue | None]
    attributes: Mapping[str, IRAttribute]

    def __init__(self, protos: Sequence[onnx.NodeProto], index: int, namespace: Namespace) -> None:
        self._protos, self._index = protos, index
        proto = protos[index]
        self._has_metadata = bool(proto.metadata_props)
        self.name = decode_text(proto.name)
        self.op_type = sys.intern(decode_text(proto.op_type))
        self.domain = standard_domain(domain) if (domain := proto.domain) else ""
        inputs, outputs = [], []  # On so few items, a comprehension is slower than a loop.
        for name in proto.input[:]:
            inputs.append(namespace.values.get(name))
        for name in proto.output[:]:
            outputs.append(namespace.define(name, self) if name else None)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.attributes = _NO_ATTRIBUTES
        if attributes := proto.attribute[:]:
            self.attributes = namespace.attributes(attributes)
            if len(self.attributes) != len(attributes):
                raise InvalidModelError(f"node {quoted(self.label)} sets an attribute twice")

    @property
    def proto(self) -> onnx.NodeProto:
        """The node's proto. Protobuf is slow to keep an object for each, so it is found anew."""
        return self._protos[self._index]

    @property
    def subgraphs(self) -> Sequence[IRGraph]:
        """The graphs in the node's attributes."""
        for attribute in self.attributes.values():
            if attribute.kind in _GRAPH_KINDS:
                return super().subgraphs
        return ()

    @property
    def metadata(self) -> Mapping[str, str]:
        """The node's `metadata_props`."""
        entries = self.proto.metadata_props if self._has_metadata else ()
        return {decode_text(entry.key): decode_text(entry.value) for entry in entries}

    @property
    def scope(self) -> Sequence[Scope]:
        """The modules that the exporter's notes tell, or else the names."""
        if self._has_metadata and "namespace" in (metadata := self.metadata):
            return noted_scope(metadata["namespace"])
        return named_scope(self.name, self.inputs)

    @property
    def overload(self) -> str:
        """The overload of the function that the node calls."""
        return decode_text(self.proto.overload)

    @property
    def doc(self) -> str:
        """The doc string."""
        return decode_text(self.proto.doc_string)

    def __repr__(self) -> str:
        return f"<{self.op_type} node {quoted(self.label)}>"


def read_attributes(
    protos: Iterable[onnx.AttributeProto], namespace: Namespace
) -> dict[str, IRAttribute]:
    """Views of `protos`, by name."""
    attributes: dict[str, IRAttribute] = {}
    for proto in protos:
        attribute = OnnxAttribute(proto, namespace)
        attributes[attribute.name] = attribute
    return attributes


class OnnxGraph(IRGraph):
    """A view of a `GraphProto`, or of the body of a `FunctionProto`."""

    inputs: Sequence[OnnxValue] = ()
    outputs: Sequence[OnnxValue] = ()
    initializers: Sequence[OnnxValue] = ()
    nodes: Sequence[OnnxNode] = ()
    is_sorted: bool = False

    def __init__(self, proto: onnx.GraphProto | onnx.FunctionProto, namespace: Namespace) -> None:
        self.proto = proto
        if isinstance(proto, onnx.GraphProto):
            self.inputs = [namespace.define(info.name) for info in proto.input]
            self.initializers = _define_initializers(proto, namespace)
            output_names = [info.name for info in proto.output]
            infos = [*proto.value_info, *proto.output, *proto.input]
        else:
            self.inputs = [namespace.define(name) for name in proto.input]
            output_names = list(proto.output)
            infos = list(proto.value_info)
        protos = proto.node
        self.nodes = [OnnxNode(protos, index, namespace) for index in range(len(protos))]
        # A name that is not defined when it is read belongs to a later node or an outer graph.
        # An input that is left out, as "", is None too, and needs no resolving.
        gapped = [node for node in self.nodes if not all(node.inputs)]
        unresolved = [n for n in gapped if n.inputs.count(None) > n.proto.input[:].count("")]
        for node in unresolved:
            names = node.proto.input[:]
            node.inputs = tuple([namespace.find(name, node) if name else None for name in names])
        self.outputs = [namespace.find(name, None) for name in output_names]
        for info in infos:
            if value := namespace.values.get(info.name):
                value.info = info
        self.is_sorted = not unresolved and not any(n.subgraphs for n in self.nodes if n.attributes)
        topological_order(self)  # It reads every subgraph, and refuses a cycle.

    @functools.cached_property
    def name(self) -> str:
        """The name."""
        return decode_text(self.proto.name)

    @property
    def doc(self) -> str:
        """The doc string."""
        return decode_text(self.proto.doc_string)


def _define_initializers(proto: onnx.GraphProto, namespace: Namespace) -> list[OnnxValue]:
    stored = [(dense.name, namespace.tensors.dense(dense)) for dense in proto.initializer]
    stored += [(s.values.name, namespace.tensors.sparse(s)) for s in proto.sparse_initializer]
    values = []
    for name, tensor in stored:
        value = namespace.values.get(name)  # An initializer may be the default of an input.
        if value is None or value.initializer is not None:
            value = namespace.define(name)
        value.initializer = tensor
        values.append(value)
    return values
