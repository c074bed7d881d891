"""From any model of ONNX operators to a `ModelProto`, with the large weights left out at first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import attrs
import onnx
from google.protobuf.message import Message
from onnx import helper

from irimport.formats.onnx.annotations import annotate_quantization
from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.graph import KINDS, OnnxAttribute, OnnxGraph, OnnxNode, OnnxValue
from irimport.formats.onnx.model import OnnxModel
from irimport.formats.onnx.tensors import OnnxTensor, TensorReader
from irimport.formats.onnx.types import read_type
from irimport.ir import (
    DType,
    IRAttribute,
    IRFunction,
    IRGraph,
    IRModel,
    IRNode,
    IRTensor,
    IRValue,
    Kind,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensor,
    SparseTensorType,
    TensorType,
    Type,
    dims,
    topological_order,
)
from irimport.ir.tensors import encode_text

LARGE = 1024
"""Tensors of this many bytes are weights. Smaller ones may be shapes, which must be inline."""

_CODES = {kind: code for code, kind in KINDS.items()}
_FIELDS = {
    Kind.FLOAT: "f",
    Kind.INT: "i",
    Kind.STRING: "s",
    Kind.TENSOR: "t",
    Kind.SPARSE_TENSOR: "sparse_tensor",
    Kind.GRAPH: "g",
    Kind.TYPE: "tp",
    Kind.FLOATS: "floats",
    Kind.INTS: "ints",
    Kind.STRINGS: "strings",
    Kind.TENSORS: "tensors",
    Kind.SPARSE_TENSORS: "sparse_tensors",
    Kind.GRAPHS: "graphs",
    Kind.TYPES: "type_protos",
}
_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")


@attrs.define(eq=False)
class Weight:
    """A tensor, and the place in the new proto that stands for it.

    `is_filled` tells that the place has the data already, in the field that the source had.
    `is_sparse` marks the halves of a sparse tensor, whose external data `onnx.load` overlooks.
    """

    proto: onnx.TensorProto
    tensor: IRTensor
    was_external: bool = False
    is_filled: bool = False
    is_sparse: bool = False

    def empty(self) -> None:
        """Take all data, and all mention of where it is, out of the proto."""
        for field in (*_DATA_FIELDS, "external_data", "data_location"):
            self.proto.ClearField(field)

    def fill(self, data: bytes) -> None:
        """Make `data` the proto's inline data."""
        if self.was_external:
            self.empty()
        self.proto.raw_data = data


class Encoder:
    """Fills protos from the neutral interfaces, and from what their objects were copied from."""

    def __init__(self) -> None:
        self.weights: list[Weight] = []

    def fill_weights(self) -> None:
        """Copy every weight into its proto."""
        for weight in self.weights:
            if not weight.is_filled:
                weight.fill(weight.tensor.packed().tobytes())

    def model(self, model: IRModel) -> onnx.ModelProto:
        """A new proto. That of a loaded model is copied whole, so that nothing can be lost."""
        proto = onnx.ModelProto()
        if isinstance(model, OnnxModel):
            proto.CopyFrom(model.proto)
            self._adopt(proto, model.proto, model.tensors)
            return proto
        about = model.metadata
        _set(proto, producer_name=about.producer, producer_version=about.producer_version)
        _set(proto, domain=about.domain, doc_string=about.doc)
        if about.version:
            proto.model_version = about.version
        for key, value in about.properties.items():
            proto.metadata_props.add(key=_text(key), value=_text(value))
        _add_opsets(proto, model.opsets)
        sources = [origin.proto for origin in _origins(model, OnnxModel)]
        # From version 4 on, an initializer need not be an input.
        versions = [source.ir_version for source in sources] or [_ir(proto, model)]
        proto.ir_version = max(4, *versions)
        proto.configuration.extend({c.name: c for s in sources for c in s.configuration}.values())
        self.graph(proto.graph, model.graph)
        annotate_quantization(proto.graph, model.graph)
        for function in model.functions:
            self._function(proto.functions.add(), function)
        return proto

    def graph(self, proto: onnx.GraphProto, graph: IRGraph) -> None:
        """Fill `proto` from `graph`."""
        _set(proto, name=graph.name or "graph")
        for value in graph.inputs:
            _fill_value(proto.input.add(), value)
        for value in graph.outputs:
            _fill_value(proto.output.add(), value)
        for value in graph.initializers:
            tensor = value.initializer
            assert tensor is not None
            if isinstance(tensor, SparseTensor):
                named = self._sparse(proto.sparse_initializer.add(), tensor).values
            else:
                named = self._tensor(proto.initializer.add(), tensor)
            named.name = _text(value.name)
        self._body(proto, graph, {*graph.inputs, *graph.outputs})
        for origin in _origins(graph, OnnxGraph):
            for note in getattr(origin.proto, "quantization_annotation", ()):
                names = [note.tensor_name, *(p.value for p in note.quant_parameter_tensor_names)]
                if all(name in graph.values for name in names):
                    proto.quantization_annotation.append(note)

    def node(self, proto: onnx.NodeProto, node: IRNode) -> None:
        """Fill `proto` from `node`."""
        proto.input.extend([_text(value.name) if value else "" for value in node.inputs])
        proto.output.extend([_text(value.name) if value else "" for value in node.outputs])
        _set(proto, op_type=node.op_type, name=node.name, domain=node.domain)
        _set(proto, overload=node.overload, doc_string=node.doc)
        for attribute in node.attributes.values():
            self.attribute(proto.attribute.add(), attribute)
        for key, value in node.metadata.items():
            proto.metadata_props.add(key=_text(key), value=_text(value))
        for origin in _origins(node, OnnxNode):
            if not node.metadata:
                proto.metadata_props.extend(origin.proto.metadata_props)
            for configuration in origin.proto.device_configurations:
                before = [*origin.proto.input, *origin.proto.output]
                names = dict(zip(before, [*proto.input, *proto.output], strict=True))
                proto.device_configurations.append(configuration)
                for spec in proto.device_configurations[-1].sharding_spec:
                    spec.tensor_name = names.get(spec.tensor_name, spec.tensor_name)

    def attribute(self, proto: onnx.AttributeProto, attribute: IRAttribute) -> None:
        """Fill `proto` from `attribute`."""
        kind, value = attribute.kind, attribute.value
        proto.name, proto.type = _text(attribute.name), _CODES[kind]  # type: ignore[assignment]
        for origin in _origins(attribute, OnnxAttribute):
            _set(proto, doc_string=origin.proto.doc_string)
        field = _FIELDS[kind]
        if attribute.reference is not None:
            proto.ref_attr_name = _text(attribute.reference)
        elif kind in (Kind.FLOAT, Kind.INT, Kind.STRING):
            setattr(proto, field, encode_text(value) if kind is Kind.STRING else value)
        elif kind in (Kind.FLOATS, Kind.INTS, Kind.STRINGS):
            getattr(proto, field).extend(map(encode_text, value) if kind is Kind.STRINGS else value)
        elif isinstance(attribute, OnnxAttribute) and kind in (Kind.TYPE, Kind.TYPES):
            proto.CopyFrom(attribute.proto)
        elif isinstance(value, tuple):
            for item in value:
                self._message(getattr(proto, field).add(), item)
        else:
            self._message(getattr(proto, field), value)

    def _message(self, proto: Any, item: Any) -> None:
        if isinstance(proto, onnx.TensorProto):
            self._tensor(proto, item)
        elif isinstance(proto, onnx.SparseTensorProto):
            self._sparse(proto, item)
        elif isinstance(proto, onnx.GraphProto):
            self.graph(proto, item)
        else:
            proto.CopyFrom(type_proto(item))

    def _function(self, proto: onnx.FunctionProto, function: IRFunction) -> None:
        body = function.body
        _set(proto, name=function.name, domain=function.domain, overload=function.overload)
        proto.input.extend(_text(value.name) for value in body.inputs)
        proto.output.extend(_text(value.name) for value in body.outputs)
        for name, default in function.attributes.items():
            if default is None:
                proto.attribute.append(_text(name))
            else:
                self.attribute(proto.attribute_proto.add(), default)
        _add_opsets(proto, function.opsets)
        self._body(proto, body, set())

    def _body(
        self, proto: onnx.GraphProto | onnx.FunctionProto, graph: IRGraph, described: set[IRValue]
    ) -> None:
        """What graphs and functions share. `described` values need no `value_info`."""
        _set(proto, doc_string=graph.doc)
        for node in topological_order(graph):
            self.node(proto.node.add(), node)
        for value in graph.values.values():
            needs_type = value.initializer is None and value.type is not None
            if (needs_type or value.doc or _info(value)) and value not in described:
                _fill_value(proto.value_info.add(), value)
        origins = _origins(graph, OnnxGraph)
        properties = {entry.key: entry for g in origins for entry in g.proto.metadata_props}
        proto.metadata_props.extend(properties.values())

    def _tensor(self, proto: onnx.TensorProto, tensor: IRTensor) -> onnx.TensorProto:
        if isinstance(tensor, OnnxTensor):
            proto.CopyFrom(tensor.proto)
            self._note(proto, tensor)
            return proto
        _set(proto, name=tensor.name)
        proto.data_type = DTYPE_CODES[tensor.dtype]
        proto.dims.extend(tensor.shape)
        if tensor.dtype is DType.STRING:
            proto.string_data.extend(map(encode_text, tensor.numpy().flat))
        elif tensor.nbytes < LARGE:
            proto.raw_data = tensor.packed().tobytes()
        else:
            self.weights.append(Weight(proto, tensor))
        return proto

    def _sparse(
        self, proto: onnx.SparseTensorProto, tensor: SparseTensor
    ) -> onnx.SparseTensorProto:
        proto.dims.extend(tensor.shape)
        first = len(self.weights)
        self._tensor(proto.values, tensor.values)
        self._tensor(proto.indices, tensor.indices)
        self._mark_sparse(first)
        return proto

    def _adopt(self, copy: Message, source: Message, reader: TensorReader) -> None:
        """Note the weights in a `copy` of `source`."""
        first = len(self.weights)
        if isinstance(source, onnx.TensorProto):
            self._note(cast(onnx.TensorProto, copy), OnnxTensor(source, reader))
        elif not isinstance(source, onnx.ValueInfoProto):
            for field, held in source.ListFields():
                if isinstance(held, Message):
                    self._adopt(getattr(copy, field.name), held, reader)
                elif field.message_type is not None:
                    for pair in zip(getattr(copy, field.name), held, strict=True):
                        self._adopt(*pair, reader)
        if isinstance(source, onnx.SparseTensorProto):
            self._mark_sparse(first)

    def _mark_sparse(self, first: int) -> None:
        for weight in self.weights[first:]:
            weight.is_sparse = True

    def _note(self, copy: onnx.TensorProto, tensor: OnnxTensor) -> None:
        if tensor.dtype is DType.STRING:
            return
        is_external = copy.data_location == onnx.TensorProto.EXTERNAL
        is_absent = is_external or tensor.reader.detached(copy) is not None
        if is_absent or tensor.nbytes >= LARGE:
            self.weights.append(Weight(copy, tensor, is_external, not is_absent))


def model_proto(model: IRModel) -> onnx.ModelProto:
    """A model of ONNX's operators as a proto, with a copy of all its weights inside."""
    encoder = Encoder()
    proto = encoder.model(model)
    encoder.fill_weights()
    return proto


def attribute_proto(name: str, attribute: IRAttribute) -> onnx.AttributeProto:
    """A proto of `attribute`, called `name`."""
    encoder, proto = Encoder(), onnx.AttributeProto()
    encoder.attribute(proto, attribute)
    encoder.fill_weights()
    proto.name = name
    return proto


def type_proto(type_: Type | None) -> onnx.TypeProto:
    """A proto of `type_`. A dimension that the model did not name is left open."""
    match type_:
        case TensorType() | SparseTensorType():
            shape = [
                dim if isinstance(dim, int) else None if dims.is_anonymous(dim) else _text(str(dim))
                for dim in type_.shape or ()
            ]
            dense = isinstance(type_, TensorType)
            make = helper.make_tensor_type_proto if dense else helper.make_sparse_tensor_type_proto
            return make(DTYPE_CODES[type_.dtype], None if type_.shape is None else shape)
        case SequenceType():
            return helper.make_sequence_type_proto(type_proto(type_.element))
        case OptionalType():
            return helper.make_optional_type_proto(type_proto(type_.element))
        case MapType():
            return helper.make_map_type_proto(DTYPE_CODES[type_.key], type_proto(type_.element))
    return onnx.TypeProto()


def _fill_value(proto: onnx.ValueInfoProto, value: IRValue) -> None:
    if (info := _info(value)) is not None:
        proto.CopyFrom(info)
    _set(proto, name=value.name, doc_string=value.doc)
    if value.type is None:
        proto.ClearField("type")
    elif read_type(proto.type) != value.type:  # An unchanged type keeps its denotations.
        proto.type.CopyFrom(type_proto(value.type))


def _info(value: IRValue) -> onnx.ValueInfoProto | None:
    return next((origin.info for origin in _origins(value, OnnxValue)), None)


def _origins(item: Any, view: type) -> list[Any]:
    """The views of protos that `item` is, or was copied from at any remove."""
    if isinstance(item, view):
        return [item]
    return [found for origin in getattr(item, "origins", ()) for found in _origins(origin, view)]


def _add_opsets(proto: onnx.ModelProto | onnx.FunctionProto, opsets: Mapping[str, int]) -> None:
    for domain, version in opsets.items():
        proto.opset_import.add(domain=_text(domain), version=version)


def _ir(proto: onnx.ModelProto, model: IRModel) -> int:
    """The oldest IR version that has these opsets: runtimes refuse one that is newer than they."""
    oldest = helper.find_min_ir_version_for(list(proto.opset_import), ignore_unknown=True)
    is_for_old_tools = model.opsets.get("", 13) < 13 and not model.functions
    return oldest if is_for_old_tools else max(8, oldest)


def _set(proto: Any, **texts: str) -> None:
    for field, text in texts.items():
        if text:
            setattr(proto, field, _text(text))


def _text(text: str | bytes) -> str:
    """Protobuf reads strings that are not UTF-8, but will not write them: they become escapes."""
    if isinstance(text, str) and text.isascii():
        return text
    return (encode_text(text) if isinstance(text, str) else text).decode(errors="backslashreplace")
