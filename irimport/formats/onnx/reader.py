"""From a file, bytes or a proto to a model whose structure is sound."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import serialization

from irimport.diagnosis import diagnose
from irimport.files import map_file
from irimport.formats.onnx.model import OnnxModel
from irimport.formats.onnx.tensors import TensorReader, tensors_in
from irimport.formats.onnx.wire import cut_raw_data, missing_bytes
from irimport.ir import Array, IRModel
from irimport.ir.errors import FileError, LimitError
from irimport.ir.tensors import decode_text


def read_file(path: Path) -> OnnxModel:
    """The model in a file. Large weights stay in the mapped file, or in those beside it."""
    data = map_file(path)
    form = serialization.registry.get_format_from_file_extension(path.suffix.lower())
    if form in (None, "protobuf"):
        model = _from_binary(data, path)
    else:
        model = OnnxModel(_from_text(data.data, form, path), TensorReader(path))
    for unread in (*model.proto.functions, *model.proto.training_info):
        for tensor in tensors_in(unread):
            model.tensors.map_early(tensor)
    return model


def read_object(source: object) -> OnnxModel | None:
    """The model in a `ModelProto` or in the bytes of a file; None for any other object."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_binary(np.frombuffer(bytes(source), np.uint8), None)
    return OnnxModel(source, TensorReader()) if isinstance(source, onnx.ModelProto) else None


def external_locations(model: IRModel) -> list[str]:
    """The files that the external tensors of a model name."""
    assert isinstance(model, OnnxModel)
    tensors = (t for t in tensors_in(model.proto) if t.data_location == onnx.TensorProto.EXTERNAL)
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({decode_text(entry.value) for entry in entries if entry.key == "location"})


def _from_binary(data: Array, path: Path | None) -> OnnxModel:
    skeleton = cut_raw_data(data.data)
    try:
        proto = onnx.ModelProto.FromString(skeleton.data)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            problem = "subgraphs nest deeper than protobuf reads, which is about 32 levels"
            raise LimitError(f"{path or 'the bytes'}: {problem}") from error
        raise FileError(f"{path or 'the bytes'}: {_why_unreadable(data.data)}") from error
    # Opsets are written after the graph, so a file that is cut between the two lacks them.
    if not proto.HasField("graph") or (proto.ir_version > 2 and not proto.opset_import):
        lacks = "opset imports" if proto.HasField("graph") else "graph"
        cause = f"it has no {lacks}, so it is truncated or not a whole ONNX model. Fetch it again"
        raise FileError(f"{path or 'the bytes'}: {diagnose(data.data) or cause}")
    cut = {mark: data[span] for mark, span in skeleton.spans.items()}
    return OnnxModel(proto, TensorReader(path, cut))


def _why_unreadable(data: memoryview) -> str:
    if verdict := diagnose(data):
        return verdict
    if missing := missing_bytes(data):
        return (
            f"the model is truncated: it has {len(data):,} bytes, and at least {missing:,} more "
            "are missing. Download or copy it again"
        )
    if bytes(data[:64]).lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"<"):
        return "this is text. If it is ONNX's JSON or text form, name it *.json or *.onnxtxt"
    return "not an ONNX model, or a damaged one. Download or export it again"


def _from_text(data: memoryview, form: str, path: Path) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its text form experimental.
            text = str(data, "utf-8-sig")
            proto = serialization.registry.get(form).deserialize_proto(text, onnx.ModelProto())
    except Exception as error:  # Each of the three parsers has errors of its own.
        cause = f"not a model in ONNX's {form} form: {str(error)[:300]}"
        raise FileError(f"{path}: {diagnose(data) or cause}") from error
    if not proto.HasField("graph"):
        raise FileError(f"{path}: {diagnose(data) or 'not an ONNX model: it has no graph'}")
    return proto
