"""Opening a model, in whatever format it is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from irimport import plugins
from irimport.collector import collector_paused
from irimport.ir import IRModel, SourceFormat
from irimport.ir.errors import FileError, PluginError
from irimport.storage import read_irm

Source: TypeAlias = str | os.PathLike[str] | bytes | IRModel | Any
"""A path, a file's bytes, a format's own object such as an ONNX `ModelProto`, or a model."""

IRM_SUFFIX = ".irm"


@collector_paused()
def load(source: Source, *, format: str | SourceFormat | None = None) -> IRModel:
    """Open a model without converting it, and without reading its weights.

    Args:
        source: A path (.onnx, .irm), bytes or a `ModelProto`, which is viewed, so must not be
            changed afterwards. A model is returned as it is.
        format: The source format, where the file's suffix does not tell it.
    """
    if isinstance(source, IRModel):
        return source
    broken: list[str] = []
    formats = _installed(broken) if format is None else iter([plugins.source_format(format)])
    if not isinstance(source, str | os.PathLike):
        for candidate in formats:
            if (model := candidate.adapt(source)) is not None:
                return model
        fault = f"a {type(source).__name__} is not a model: pass a path, bytes or a proto"
        raise FileError("; or mend ".join([fault, *broken]))
    path = Path(source)
    if format is None and path.suffix.lower() == IRM_SUFFIX:
        return read_irm(path)
    for candidate in formats:
        if format is not None or path.suffix.lower() in candidate.suffixes:
            return candidate.read(path)
    try:
        return plugins.source_format("onnx").read(path)
    except FileError as error:
        if not broken:
            raise
        raise FileError("; or mend ".join([str(error), *broken])) from error


def _installed(broken: list[str]) -> Iterator[SourceFormat]:
    """The source formats that load. Why each of the others does not is added to `broken`."""
    for name in plugins.installed("sources"):
        try:
            yield plugins.source_format(name)
        except PluginError as error:
            broken.append(str(error))
