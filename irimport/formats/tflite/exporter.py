"""The exporter of .tflite files. Like the format, it imports the schema only when it is used."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from irimport.core.graph import CoreModel
from irimport.exporter import Exporter
from irimport.formats.tflite.format import TFLITE
from irimport.ir import IRModel
from irimport.ir.quotes import quoted
from irimport.targets.target import Target

_RESOLVER_NAMES = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
}


class TFLiteExporter(Exporter):
    """Passes come between its steps of lowering, so `translate` legalizes."""

    name, suffixes = TFLITE.name, TFLITE.suffixes

    def target_for_own(self, model: IRModel) -> Target | None:
        """One that keeps the model's custom operators."""
        from irimport.formats.tflite.export.custom_operators import keeping_custom_operators

        return keeping_custom_operators(model)

    def translate(
        self, model: CoreModel, *, profile: Literal["litert", "micro"] = "litert"
    ) -> IRModel:
        """`model` in the builtin operators of LiteRT, or of TensorFlow Lite Micro."""
        from irimport.formats.tflite.export.model import as_tflite

        return as_tflite(model, profile)

    def writes_as_is(self, model: IRModel, options: Mapping[str, Any]) -> bool:
        """A loaded TFLite model stays as it is, unless it is to suit another runtime."""
        return model.format == self.name and options.get("profile") != "micro"

    def remark(self, model: IRModel) -> str:
        """For Micro, the lines of C++ that register the model's operators."""
        if getattr(model, "profile", None) != "micro":
            return ""
        used = sorted({node.op_type for node in model.graph.walk()})
        added = (f"resolver.{_registration(name)};  // {quoted(name)[1:-1]}" for name in used)
        return "\n".join([f"tflite::MicroMutableOpResolver<{len(used)}> resolver;", *added])

    def write(
        self, model: IRModel, path: Path, *, progress: Callable[[int, int], None] | None = None
    ) -> None:
        """Store a model whose operators are TFLite's."""
        TFLITE.write(model, path, progress=progress)


def _registration(name: str) -> str:
    from irimport.formats.tflite.operators import builtins

    if name not in builtins() and name not in _RESOLVER_NAMES:
        return f"AddCustom({quoted(name)}, &registration)"
    return f"Add{_RESOLVER_NAMES.get(name) or name.title().replace('_', '')}()"


TFLITE_EXPORTER = TFLiteExporter()
