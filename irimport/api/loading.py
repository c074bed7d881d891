"""Opening a model, in whatever format it is."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from irimport import plugins
from irimport.ir import IRModel, SourceFormat
from irimport.ir.errors import FileError, PluginError
from irimport.storage import read_irm

Source: TypeAlias = str | os.PathLike[str] | bytes | IRModel | Any
"""A path, a file's bytes, a format's own object such as an ONNX `ModelProto`, or a model."""

IRM_SUFFIX = ".irm"


def load(source: Source, *, format: str | SourceFormat | None = None) -> IRModel:
    """Open a model without converting it, and without reading its weights.

    Args:
        source: A path (.onnx, .irm), bytes or a `ModelProto`. A model is returned as it is.
        format: The source format, where the file's suffix does not tell it.
    """
    if isinstance(source, IRModel):
        return source
    formats = installed_formats() if format is None else iter([plugins.source_format(format)])
    if not isinstance(source, str | os.PathLike):
        for candidate in formats:
            if (model := candidate.adapt(source)) is not None:
                return model
        raise FileError(f"a {type(source).__name__} is not a model: pass a path, bytes or a proto")
    path = Path(source)
    if format is None and path.suffix.lower() == IRM_SUFFIX:
        return read_irm(path)
    claiming = (f for f in formats if format is not None or path.suffix.lower() in f.suffixes)
    return (next(claiming, None) or plugins.source_format("onnx")).read(path)


def installed_formats() -> Iterator[SourceFormat]:
    """The source formats that load. A broken one is reported when it is asked for by name."""
    for name in plugins.installed("sources"):
        try:
            yield plugins.source_format(name)
        except PluginError:
            continue
