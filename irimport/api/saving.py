"""Writing a model, in the format that the file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from irimport.api.converting import as_core, convert
from irimport.api.loading import IRM_SUFFIX, format_of, load
from irimport.core.graph import CORE
from irimport.ir import IRModel
from irimport.ir.errors import FileError
from irimport.storage import write_irm


def save(
    model: IRModel,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write a model as .irm, converting it first if need be, or in its own format (.onnx).

    The earlier file at `path` stays whole until the new one is, and so does its external data.

    Args:
        model: A loaded or converted model.
        path: The file. Its suffix decides the format.
        external_data: Whether the weights of an .onnx go to a file beside it. By default they do
            if they came from one, or if the model is above 2 GB.
        progress: Told how many bytes of weights are written, out of how many.
    """
    model, path = load(model), Path(path)
    suffix = path.suffix.lower()
    if suffix == IRM_SUFFIX:
        if external_data:
            raise FileError(f"{path}: an .irm file holds its weights, and has no external data")
        write_irm(as_core(model) or convert(model), path, progress)
    elif model.format == CORE:
        raise FileError(f"{path}: a converted model is made of core ops, and saves only as .irm")
    else:
        format = format_of(model)
        if suffix not in format.suffixes:
            raise FileError(
                f"{path}: the name must end in {' or '.join([IRM_SUFFIX, *format.suffixes[:1]])}"
            )
        options = {"external_data": external_data, "progress": progress}
        format.write(model, path, **{k: v for k, v in options.items() if v is not None})
