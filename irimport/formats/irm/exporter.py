"""The exporter of .irm files."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from irimport.core.graph import CoreModel
from irimport.exporter import Exporter
from irimport.formats.irm.writer import write_irm
from irimport.ir.errors import FileError


class IrmExporter(Exporter):
    """It takes every op."""

    name, suffixes = "irm", (".irm",)

    def write(
        self,
        model: CoreModel,
        path: Path,
        *,
        external_data: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> None:
        """Store a converted model."""
        if external_data:
            raise FileError(f"{path}: an .irm file holds its weights, and has no external data")
        write_irm(model, path, progress)


IRM_EXPORTER = IrmExporter()
