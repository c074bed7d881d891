"""Views of ONNX's models and functions."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import onnx

from irimport.formats.onnx.graph import Namespace, OnnxGraph, read_attributes, standard_domain
from irimport.formats.onnx.tensors import TensorReader
from irimport.ir import IRAttribute, IRFunction, IRModel, Metadata
from irimport.ir.tensors import decode_text


class OnnxModel(IRModel):
    """A view of a `ModelProto`."""

    format = "onnx"

    def __init__(self, proto: onnx.ModelProto, tensors: TensorReader) -> None:
        self.proto = proto
        self.tensors = tensors
        self._graph = OnnxGraph(proto.graph, Namespace(tensors))

    @property
    def graph(self) -> OnnxGraph:
        """The main graph."""
        return self._graph

    @functools.cached_property
    def opsets(self) -> Mapping[str, int]:
        """The version of each domain. Before IR version 3 there was only opset 1."""
        declared = _read_opsets(self.proto.opset_import)
        return {"": 1, **declared} if self.proto.ir_version in (1, 2) else declared

    @functools.cached_property
    def functions(self) -> Sequence[IRFunction]:
        """The local functions."""
        return [read_function(proto, self.tensors) for proto in self.proto.functions]

    @functools.cached_property
    def metadata(self) -> Metadata:
        """The producer, the doc string and the like."""
        proto = self.proto
        return Metadata(
            producer=decode_text(proto.producer_name),
            producer_version=decode_text(proto.producer_version),
            domain=decode_text(proto.domain),
            version=proto.model_version,
            doc=decode_text(proto.doc_string),
            properties={decode_text(p.key): decode_text(p.value) for p in proto.metadata_props},
        )


def read_function(proto: onnx.FunctionProto, tensors: TensorReader) -> IRFunction:
    """The function that `proto` defines."""
    namespace = Namespace(tensors)
    attributes: dict[str, IRAttribute | None] = dict.fromkeys(map(decode_text, proto.attribute))
    attributes.update(read_attributes(proto.attribute_proto, namespace))
    return IRFunction(
        domain=standard_domain(proto.domain),
        name=decode_text(proto.name),
        overload=decode_text(proto.overload),
        body=OnnxGraph(proto, namespace),
        attributes=attributes,
        opsets=_read_opsets(proto.opset_import),
    )


def _read_opsets(protos: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """Where a domain is declared twice, ONNX binds nodes to the highest version."""
    opsets: dict[str, int] = {}
    for proto in protos:
        domain = standard_domain(proto.domain)
        opsets[domain] = max(proto.version, opsets.get(domain, proto.version))
    return opsets
