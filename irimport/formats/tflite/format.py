"""TensorFlow Lite as a source format.

A model of another format must need neither the schema nor the time that it takes to import. So
each method imports what it needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from irimport.files import map_file, replacing
from irimport.formats.tflite.dtypes import DTYPES
from irimport.ir import Array, Graph, IRModel, IROpDef, Model, Node, SourceFormat
from irimport.ir.errors import FileError, UnsupportedError
from irimport.ir.formats import Oracle


class TfliteFormat(SourceFormat):
    """Reads the flatbuffers that LiteRT's interpreter runs."""

    name = "tflite"
    suffixes = (".tflite", ".lite")
    dtype_codes = DTYPES
    oracle_name = "LiteRT"
    passes = ("move_transposes",)
    resizes_inputs = True

    def read(self, path: Path) -> IRModel:
        """The model in a file."""
        return _read(map_file(path), str(path))

    def recognizes(self, data: memoryview) -> bool:
        """Whether the file has the format's identifier, or is an archive of such files."""
        return bytes(data[4:8]) == b"TFL3" or _bundle(np.frombuffer(data, np.uint8), "") is not None

    def adapt(self, source: object) -> IRModel | None:
        """The model in the bytes of a file."""
        is_bytes = isinstance(source, bytes | bytearray | memoryview)
        if not is_bytes or not self.recognizes(memoryview(source)):  # type: ignore[arg-type]
            return None
        return _read(np.frombuffer(bytes(source), np.uint8), "the bytes")  # type: ignore[call-overload]

    def write(self, model: IRModel, path: Path, **options: Any) -> None:
        """Store a model as it was read or exported, or a part of one that has no state."""
        from irimport.formats.tflite import reader, writer

        if options.get("external_data"):
            raise FileError(f"{path}: a .tflite file holds its weights, and has no external data")
        if model.state and not isinstance(model, reader.TfliteModel):
            raise UnsupportedError(
                f"{path}: a part that has state can be saved only as .irm or .onnx"
            )
        with replacing(path) as file:
            if isinstance(model, reader.TfliteModel):
                file.write(model.data.data)
            else:
                writer.write(model, file, options.get("progress"))

    def operators(self) -> Iterable[tuple[str, str]]:
        """The builtins."""
        from irimport.formats.tflite import operators

        return [("", name) for name in operators.builtins()]

    def definitions(self, domain: str, op_type: str) -> Sequence[IROpDef]:
        """Every version of a builtin."""
        from irimport.formats.tflite import operators

        return () if domain else operators.builtins().get(op_type, ())

    def newest_version(self, domain: str, op_type: str) -> int | None:
        """Each operator counts its own versions."""
        return len(self.definitions(domain, op_type)) or None

    def oracle(self, model: IRModel) -> Oracle:
        """The model in LiteRT."""
        from irimport.formats.tflite import runtime

        return runtime.Session(model)

    def single_node(
        self,
        operator: str,
        inputs: Sequence[Array | None],
        attributes: Mapping[str, Any],
        *,
        outputs: int,
        version: int,
    ) -> IRModel:
        """A model of one node, whose results have the types that they usually have."""
        from irimport.formats.tflite import single_node

        graph = (
            super()
            .single_node(operator, inputs, attributes, outputs=outputs, version=version)
            .graph
        )
        (node,) = graph.nodes
        assert isinstance(node, Node) and isinstance(graph, Graph)
        single_node.declare_results(node)
        return Model(self.name, attrs.evolve(graph, nodes=[attrs.evolve(node, version=version)]))


def _bundle(data: Array, where: str) -> IRModel | None:
    """MediaPipe pads the start of its archives, to align the members."""
    is_archive = data[:68].tobytes().lstrip(b"\0").startswith(b"PK\3\4")
    if not is_archive or not re.search(rb"\.tflite|\.task|TF_LITE_", data[-(2**16) :].tobytes()):
        return None
    from irimport.formats.tflite import bundles

    return bundles.read_bundle(data, where)


def _read(data: Array, where: str) -> IRModel:
    from irimport.formats.tflite import reader

    return _bundle(data, where) or reader.read_model(data, where)


TFLITE = TfliteFormat()
