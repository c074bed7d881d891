"""ONNX's own inference of types, for the nodes that irimport has no rule for."""

from __future__ import annotations

import contextlib

import onnx
from onnx import shape_inference

from irimport.ir import Dim, Expr, IRModel, Type
from irimport.ir.errors import IRImportError
from irimport.ir.tensors import decode_text
from irimport.ir.types import map_dims
from irimport.sources.onnx.encoding import Encoder, type_proto
from irimport.sources.onnx.types import read_type

ERRORS = (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError, RuntimeError)
"""What ONNX's checker and inference raise."""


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
    given: list[Dim | None] = []
    for value in model.graph.inputs:
        if value.type is not None:
            map_dims(value.type, given.append)
    fixed = all(isinstance(dim, int) for dim in given)
    names = {dim for dim in given if isinstance(dim, Expr)}

    def believed(dim: Dim | None) -> Dim | None:
        return dim if fixed and isinstance(dim, int) else None

    def meaningful(dim: Dim | None) -> Dim | None:
        return dim if isinstance(dim, int) or dim in names else None

    for info in (*proto.graph.value_info, *proto.graph.output):
        declared = _read(info)
        info.type.CopyFrom(type_proto(declared and map_dims(declared, believed)))
    with contextlib.suppress(*ERRORS):
        proto = shape_inference.infer_shapes(proto)
    found = {info.name: _read(info) for info in (*proto.graph.value_info, *proto.graph.output)}
    return {decode_text(name): map_dims(t, meaningful) for name, t in found.items() if t}


def _read(info: onnx.ValueInfoProto) -> Type | None:
    try:
        return read_type(info.type)
    except IRImportError:  # An opaque type, say.
        return None
