"""From a file or bytes to a model."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from irimport.files import map_file
from irimport.ir.errors import FileError
from irimport.sources.onnx.model import OnnxModel
from irimport.sources.onnx.tensors import TensorReader


def read_file(path: Path) -> OnnxModel:
    """The model in a file, with external data looked for beside it."""
    return OnnxModel(_parse(map_file(path).data, str(path)), TensorReader(path))


def read_bytes(data: bytes | bytearray | memoryview) -> OnnxModel:
    """The model in the bytes of a file."""
    return OnnxModel(_parse(data, "the bytes"), TensorReader())


def _parse(data: bytes | bytearray | memoryview, where: str) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(bytes(data))
    except DecodeError as error:
        raise FileError(f"{where}: not an ONNX model, or a damaged one") from error
    if not proto.HasField("graph"):
        raise FileError(f"{where}: not an ONNX model: it has no graph")
    return proto
