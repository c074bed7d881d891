"""The .pb files in which ONNX's tests and its model zoo keep inputs and outputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from irimport.files import map_file
from irimport.formats.onnx.tensors import TensorReader
from irimport.ir import OptionalType, SequenceType, TensorType, Type
from irimport.ir.errors import FileError, InvalidModelError

_PROTOS = {SequenceType: onnx.SequenceProto, OptionalType: onnx.OptionalProto}


def read_value(path: Path, like: Type | None) -> tuple[str, Any]:
    """The name and the value in a file, which does not say what kind it is: that of `like`."""
    kind: Any = _PROTOS.get(type(like), onnx.TensorProto)
    try:
        proto = kind.FromString(map_file(path).tobytes())
        return proto.name, _value(proto, TensorReader(path))
    except (DecodeError, InvalidModelError) as error:
        wanted = "tensor" if like is None or isinstance(like, TensorType) else like
        raise FileError(f"{path}: not ONNX's form of a {wanted}: {error}") from error


def _value(proto: Any, tensors: TensorReader) -> Any:
    if isinstance(proto, onnx.TensorProto):
        return tensors.dense(proto).numpy()
    if isinstance(proto, onnx.SequenceProto):
        return [_value(item, tensors) for item in (*proto.tensor_values, *proto.sequence_values)]
    held = [field for field in ("tensor_value", "sequence_value") if proto.HasField(field)]
    return _value(getattr(proto, held[0]), tensors) if held else None
