"""ONNX as a source format.

Importing `onnx` takes a second, and a model of another format must not wait for it. So each method
imports what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from irimport.formats.onnx.copies import merged_operands
from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.provenance import TorchExport, of_name
from irimport.ir import Array, IRModel, IRNode, IROpDef, IRValue, Provenance, SourceFormat, Type
from irimport.ir.formats import Oracle


class OnnxFormat(SourceFormat):
    """Reads and writes ONNX models, and knows the schemas of the installed `onnx`."""

    name = "onnx"
    suffixes = (".onnx",)
    dtype_codes = {0: None} | {code: dtype for dtype, code in DTYPE_CODES.items()}
    oracle_name = "onnxruntime"

    def read(self, path: Path) -> IRModel:
        """The model in a file."""
        from irimport.formats.onnx import reader

        return reader.read_file(path)

    def adapt(self, source: object) -> IRModel | None:
        """The model in a `ModelProto`, or in its bytes."""
        from irimport.formats.onnx import reader

        return reader.read_object(source)

    def external_files(self, model: IRModel) -> Iterable[str]:
        """The files of the external data."""
        from irimport.formats.onnx import reader

        return reader.external_locations(model)

    def write(self, model: IRModel, path: Path, **options: Any) -> None:
        """Store a model. The options are `external_data` and `progress`."""
        from irimport.formats.onnx import writer

        writer.write_file(model, path, **options)

    def infer_types(self, model: IRModel) -> Mapping[str, Type]:
        """What ONNX's shape inference finds."""
        from irimport.formats.onnx import shape_inference

        return shape_inference.infer_types(model)

    def provenance(self, model: IRModel) -> Callable[[IRValue], Provenance]:
        """What the exporter's names and notes tell."""
        if model.metadata.producer == "pytorch":
            return TorchExport(model)
        return lambda value: of_name(value.name)

    def copies(self, model: IRModel) -> Mapping[IRNode, Mapping[int, Provenance]]:
        """What Identity nodes, and the notes of PyTorch's newer exporter, tell."""
        return merged_operands(model, self.provenance(model))

    def operators(self) -> Iterable[tuple[str, str]]:
        """The domain and op type of every schema."""
        from irimport.formats.onnx import schemas

        return schemas.by_operator().keys()

    def definitions(self, domain: str, op_type: str) -> Sequence[IROpDef]:
        """Every version of an operator's schema."""
        from irimport.formats.onnx import schemas

        return schemas.by_operator().get((domain, op_type), ())

    def newest_opset(self, domain: str) -> int | None:
        """The newest version of `domain` in the installed `onnx`."""
        from irimport.formats.onnx import schemas

        return schemas.newest_opsets().get(domain)

    def oracle(self, model: IRModel) -> Oracle:
        """The model in onnxruntime."""
        from irimport.formats.onnx import runtime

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
        """A model of one node. Its attributes may also be protos, such as a subgraph."""
        from irimport.formats.onnx import single_node

        return single_node.model_of(operator, inputs, attributes, outputs, version)


ONNX = OnnxFormat()
