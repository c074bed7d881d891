"""The exporter of ONNX. Like the format, it imports `onnx` only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from irimport.core.graph import CoreModel
from irimport.exporter import Exporter
from irimport.formats.onnx.format import ONNX
from irimport.ir import IRModel
from irimport.passes.pipeline import CLEANUP, default_passes, run_passes, simplify
from irimport.passes.training import for_inference


class OnnxExporter(Exporter):
    """Its ops depend on the opset, which may depend on the model. So `translate` legalizes."""

    name, suffixes = ONNX.name, ONNX.suffixes
    _folds = False

    def translate(
        self,
        model: CoreModel,
        *,
        opset: int | None = None,
        exact: bool = False,
        value_info: bool = True,
    ) -> IRModel:
        """`model` in ONNX's operators."""
        from irimport.formats.onnx.export.model import as_onnx, check_opset
        from irimport.formats.onnx.export.quantized_models import quantization_passes

        check_opset(opset)
        if (plain := for_inference(model)) is not model:
            model = simplify(plain, default_passes())
        prepared = run_passes(model, quantization_passes(exact, opset), CLEANUP)
        return as_onnx(prepared, opset, value_info=value_info, folds=self._folds)

    def writes_as_is(self, model: IRModel, options: Mapping[str, Any]) -> bool:
        """A loaded ONNX model stays as it is at its own opset. `exact` changes nothing in it."""
        is_same = options.get("opset") in (None, model.opsets.get(""))
        return model.format == self.name and is_same and options.get("value_info", True)

    def write(
        self,
        model: IRModel,
        path: Path,
        *,
        external_data: bool | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Store a model whose operators are ONNX's."""
        ONNX.write(model, path, external_data=external_data, progress=progress)


class _FoldingExporter(OnnxExporter):
    """That of `simplify`, where a weight need not stay as it is."""

    _folds = True


ONNX_EXPORTER, FOLDING_EXPORTER = OnnxExporter(), _FoldingExporter()
