"""Opening a model, in whatever format it is."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from irimport import plugins
from irimport.diagnosis import diagnose_folder
from irimport.files import is_folder, map_file, record_input
from irimport.formats.irm import read_irm
from irimport.hub import hub_file
from irimport.ir import IRModel, SourceFormat
from irimport.ir.errors import FileError, InputError, PluginError
from irimport.ir.quotes import listed, quoted

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | IRModel | Any
"""A path, a file's bytes, a format's own object such as an ONNX `ModelProto`, or a model."""

IRM_SUFFIX = ".irm"


def load(
    source: ModelSource, *, format: str | SourceFormat | None = None, signature: str | None = None
) -> IRModel:
    """Open a model without converting it, and without reading its weights.

    Args:
        source: A path, `hf://owner/repo/path`, bytes, or a format's own object such as a
            `ModelProto`, which is viewed, so must not be changed afterwards. A model is
            returned as it is.
        format: The source format, where neither the file's suffix nor its first bytes tell it.
        signature: Which of the file's `signatures` to open, in place of its main graph.
    """
    if signature is not None:
        model = load(source, format=format)
        if signature not in model.signatures:
            known = listed(model.signatures) or "none"
            raise InputError(f"there is no signature {quoted(signature)}: the model has {known}")
        return _opened_by(format_of(model), model.select(signature))
    if format is None or isinstance(source, IRModel):
        return load_among(source, ())
    found = plugins.source_format(format)
    if isinstance(source, str | os.PathLike):
        return _read_as(found, source, local_path(source))
    return _adapted(source, [found])


def load_among(source: ModelSource, brought: Iterable[SourceFormat]) -> IRModel:
    """`load`, with `brought` formats asked before the installed ones."""
    if isinstance(source, IRModel):
        own = next((format for format in brought if format.name == source.format), None)
        return _opened_by(own, source) if own else source
    is_path = isinstance(source, str | os.PathLike)
    if is_path and Path(source).suffix.lower() == IRM_SUFFIX:  # type: ignore[arg-type]
        return read_irm(local_path(source))  # type: ignore[arg-type]
    broken: list[str] = []
    # The default format has no signature, and takes anything that it is offered.
    formats = sorted(
        [*brought, *_installed(broken)], key=lambda format: format.name == plugins.DEFAULT_FORMAT
    )
    try:
        return _read(source, formats) if is_path else _adapted(source, formats)  # type: ignore[arg-type]
    except FileError as error:
        if not broken:
            raise
        raise FileError(". Also, ".join([str(error), *broken])) from error


def format_of(model: IRModel) -> SourceFormat:
    """The format that opened `model` or what it was made from, or else the installed one."""
    return known_format(model) or plugins.source_format(model.format)


def known_format(model: IRModel) -> SourceFormat | None:
    """The format that opened `model` or what it was made from, if any did."""
    found: SourceFormat | None = model._source_format
    if found is not None and found.name == model.format:
        return found
    origins = (each for each in getattr(model, "origins", ()) if each.format == model.format)
    return next(filter(None, map(known_format, origins)), None)


def _opened_by(format: SourceFormat, model: IRModel) -> IRModel:
    object.__setattr__(model, "_source_format", format)  # The model may be frozen.
    return model


def local_path(source: str | os.PathLike[str]) -> Path:
    """The path of a model's file, which is downloaded first if it is on the hub."""
    remote = hub_file(source)
    path = Path(source) if remote is None else remote.download()
    check_not_folder(path)
    record_input(path, is_model=True)
    return path


def check_not_folder(path: Path) -> None:
    """Raise `FileError`, with what the folder holds, if `path` is one."""
    if is_folder(path):
        verdict = diagnose_folder(path) or "this is a folder. Pass the path of a file"
        raise FileError(f"{path}: {verdict}")


def _read_as(format: SourceFormat, source: str | os.PathLike[str], path: Path) -> IRModel:
    model = format.read(path)
    if (remote := hub_file(source)) is not None:
        for location in format.external_files(model):
            remote.beside(location).download()
    return _opened_by(format, model)


def _read(source: str | os.PathLike[str], formats: list[SourceFormat]) -> IRModel:
    path = local_path(source)
    found = next((each for each in formats if path.suffix.lower() in each.suffixes), None)
    if found is None:
        data = map_file(path).data
        found = next((each for each in formats if each.recognizes(data)), None)
    found = found or plugins.source_format(plugins.DEFAULT_FORMAT)
    return _read_as(found, source, path)


def _adapted(source: object, formats: Iterable[SourceFormat]) -> IRModel:
    for format in formats:
        if (model := format.adapt(source)) is not None:
            return _opened_by(format, model)
    raise FileError(f"a {type(source).__name__} is not a model: pass a path, bytes or a proto")


def _installed(broken: list[str]) -> Iterator[SourceFormat]:
    """The source formats that load. Why each of the others does not is added to `broken`."""
    for name in plugins.installed("sources"):
        try:
            yield plugins.source_format(name)
        except PluginError as error:
            broken.append(str(error))
