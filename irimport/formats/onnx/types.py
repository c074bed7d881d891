"""ONNX's element types and type protos."""

from __future__ import annotations

import onnx

from irimport.formats.onnx.dtypes import dtype_from_code
from irimport.ir import (
    Dim,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
)
from irimport.ir.errors import UnsupportedError
from irimport.ir.polynomial import ANONYMOUS, symbol
from irimport.ir.tensors import decode_text


def read_type(proto: onnx.TypeProto) -> Type | None:
    """The type that `proto` declares, or None if it leaves the kind or the dtype open."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(proto, field)
            if not tensor.elem_type:
                return None
            shape = map(_read_dim, tensor.shape.dim) if tensor.HasField("shape") else None
            make = TensorType if field == "tensor_type" else SparseTensorType
            return make(dtype_from_code(tensor.elem_type), shape)
        case "sequence_type":
            element = read_type(proto.sequence_type.elem_type)
            return element and SequenceType(element)
        case "optional_type":
            element = read_type(proto.optional_type.elem_type)
            return element and OptionalType(element)
        case "map_type":
            element = read_type(proto.map_type.value_type)
            return element and MapType(dtype_from_code(proto.map_type.key_type), element)
        case None:
            return None
        case other:
            raise UnsupportedError(f"values of ONNX's {other} are not supported")


_NO_NAMES = frozenset({"", "-1", "*", "none", "unk", "unknown", "dynamic"})


def _read_dim(proto: onnx.TensorShapeProto.Dimension) -> Dim | None:
    """Exporters write an unknown size as nothing, -1, "?" or a word; two such are unrelated."""
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else None
    name = decode_text(proto.dim_param)
    return None if name.lower() in _NO_NAMES or name.startswith(ANONYMOUS) else symbol(name)
