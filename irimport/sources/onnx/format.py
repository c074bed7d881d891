"""ONNX as a source format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from irimport.ir import IRModel, IROpDef, SourceFormat, Type
from irimport.sources.onnx import inference, reader, schemas, writer
from irimport.sources.onnx.model import OnnxModel
from irimport.sources.onnx.tensors import TensorReader


class OnnxFormat(SourceFormat):
    """Reads and writes ONNX models, and knows the schemas of the installed `onnx`."""

    name = "onnx"
    suffixes = (".onnx",)

    def read(self, path: Path) -> IRModel:
        """The model in a file."""
        return reader.read_file(path)

    def adapt(self, source: object) -> IRModel | None:
        """The model in a `ModelProto`, or in its bytes."""
        if isinstance(source, bytes | bytearray | memoryview):
            return reader.read_bytes(source)
        return OnnxModel(source, TensorReader()) if isinstance(source, onnx.ModelProto) else None

    def write(self, model: IRModel, path: Path, **options: Any) -> None:
        """Store a model. The options are `external_data` and `progress`."""
        writer.write_file(model, path, **options)

    def infer_types(self, model: IRModel) -> Mapping[str, Type]:
        """What ONNX's shape inference finds."""
        return inference.infer_types(model)

    def operators(self) -> Iterable[tuple[str, str]]:
        """The domain and op type of every schema."""
        return schemas.by_operator().keys()

    def definitions(self, domain: str, op_type: str) -> Sequence[IROpDef]:
        """Every version of an operator's schema."""
        return schemas.by_operator().get((domain, op_type), ())

    def newest_opset(self, domain: str) -> int | None:
        """The newest version of `domain` in the installed `onnx`."""
        return schemas.newest_opsets().get(domain)


ONNX = OnnxFormat()
