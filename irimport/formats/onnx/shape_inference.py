"""ONNX's own inference of types: for nodes that irimport has no rule for, and for the builder."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping

import onnx
from onnx import shape_inference

from irimport.formats.onnx.encoder import Encoder, type_proto
from irimport.formats.onnx.types import read_type
from irimport.ir import Dim, Graph, IRModel, IRNode, Model, Type
from irimport.ir.errors import InvalidModelError, IRImportError
from irimport.ir.tensors import decode_text
from irimport.ir.types import map_dims

_ERRORS = (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError)
_READ_BYTES = 2**16  # Inference reads shapes and lists of sizes, and no real weight.


def infer_types(model: IRModel) -> dict[str, Type]:
    """The types of the main graph's values, inferred or else declared, by name.

    Declared sizes often outlive the fixed inputs that a model was exported with, and declared
    names often claim an equality that does not hold. So of a declaration only the dtype and the
    rank are believed, and the sizes too if those of the inputs are all fixed.
    """
    encoder = Encoder()
    proto = encoder.model(model)
    for weight in encoder.weights:
        weight.empty()
    given = {dim for value in model.graph.inputs for dim in _dims(value.type)}
    fixed = all(isinstance(dim, int) for dim in given)

    def believed(dim: Dim | None) -> Dim | None:
        return dim if fixed and isinstance(dim, int) else None

    for info in (*proto.graph.value_info, *proto.graph.output):
        declared = _read(info)
        info.type.CopyFrom(type_proto(declared and map_dims(declared, believed)))
    with contextlib.suppress(*_ERRORS):
        proto = shape_inference.infer_shapes(proto)
    found = {info.name: _read(info) for info in (*proto.graph.value_info, *proto.graph.output)}
    return {decode_text(name): _restricted(t, given) for name, t in found.items() if t}


def result_types(node: IRNode, opsets: Mapping[str, int]) -> list[Type | None]:
    """The type of each result of `node`. Raises `InvalidModelError` if it breaks its schema."""
    read = list(dict.fromkeys(node.dependencies))
    stored = [value for value in read if value.initializer is not None]
    makers = [v.producer for v in read if v.producer and v.producer.op_type == "Constant"]
    inputs = [value for value in read if value.initializer is None and value.producer not in makers]
    try:
        encoder = Encoder()
        proto = encoder.model(Model("onnx", Graph(inputs, (), [*makers, node], stored), opsets))
        for weight in encoder.weights:
            if weight.tensor.nbytes <= _READ_BYTES:
                weight.fill(weight.tensor.packed().tobytes())
        _check_signature(proto)
        if all(value.type is not None for value in read):
            proto = shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except _ERRORS as error:
        raise InvalidModelError(" ".join(str(error).split())) from error
    found = {info.name: _read(info) for info in proto.graph.value_info}
    names = {dim for value in read for dim in _dims(value.type)}
    types = [found.get(value.name) if value else None for value in node.outputs]
    return [type_ and _restricted(type_, names) for type_ in types]


def _check_signature(model: onnx.ModelProto) -> None:
    """Check the last node's arity and attributes. Its tensors and subgraphs are sound already."""
    node = onnx.NodeProto()
    node.CopyFrom(model.graph.node[-1])
    for attribute in node.attribute:
        if attribute.HasField("g"):
            attribute.g.CopyFrom(onnx.GraphProto(name="checked"))
        if attribute.HasField("t"):
            attribute.t.CopyFrom(onnx.TensorProto(dims=[0], data_type=attribute.t.data_type))
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
    onnx.checker.check_node(node, context)


def _dims(type_: Type | None) -> list[Dim | None]:
    found: list[Dim | None] = []
    if type_ is not None:
        map_dims(type_, found.append)
    return found


def _restricted(type_: Type, names: Collection[Dim | None]) -> Type:
    """`type_` without the names that ONNX makes up, which mean nothing outside one inference."""
    return map_dims(type_, lambda dim: dim if isinstance(dim, int) or dim in names else None)


def _read(info: onnx.ValueInfoProto) -> Type | None:
    try:
        return read_type(info.type)
    except IRImportError:  # An opaque type, say.
        return None
