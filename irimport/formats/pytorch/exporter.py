"""The exporter of PyTorch source code. It imports PyTorch only when it is used."""

from __future__ import annotations

from pathlib import Path

from irimport import plugins
from irimport.core.graph import CoreModel
from irimport.exporter import Exporter
from irimport.targets import Target


class PyTorchExporter(Exporter):
    """It writes a folder, so no suffix finds it."""

    name = "pytorch"

    def target(self) -> Target:
        """The code is what the target "torch.nn" runs."""
        found: Target = plugins.load_plugin("targets", "torch.nn", Target)
        return found

    def write(self, model: CoreModel, path: Path, *, force: bool = False) -> None:
        """Without `force`, no file is replaced that is not as it was written."""
        from irimport.formats.pytorch.folder import write_folder

        write_folder(model, path, force)


PYTORCH_EXPORTER = PyTorchExporter()
