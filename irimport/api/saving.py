"""Writing a model, in the format that the file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from irimport import plugins
from irimport.api.converting import as_core, convert
from irimport.api.loading import IRM_SUFFIX
from irimport.ir import IRModel
from irimport.ir.errors import FileError
from irimport.ops.core.graph import CORE
from irimport.storage import write_irm


def save(
    model: IRModel,
    path: str | os.PathLike[str],
    *,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write a model as .irm, converting it first if need be, or in its own format (.onnx).

    The earlier file at `path` stays whole until the new one is.

    Args:
        model: A loaded or converted model.
        path: The file. Its suffix decides the format.
        progress: Told how many bytes of weights are written, out of how many.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix == IRM_SUFFIX:
        write_irm(as_core(model) or convert(model), path, progress)
    elif model.format == CORE:
        raise FileError(f"{path}: a converted model is made of core ops, and saves only as .irm")
    else:
        format = plugins.source_format(model.format)
        if suffix not in format.suffixes:
            raise FileError(f"{path}: the name must end in .irm or {format.suffixes[0]}")
        format.write(model, path)
