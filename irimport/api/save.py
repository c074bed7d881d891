"""Writing a model, with the exporter that the file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from irimport import plugins
from irimport.api.convert import as_core, convert
from irimport.api.load import ModelSource, format_of, load
from irimport.api.training import report_on
from irimport.exporter import Exporter
from irimport.formats.onnx.exporter import ONNX_EXPORTER
from irimport.ir import IRModel, SourceFormat
from irimport.ir.errors import FileError, InputError, PluginError
from irimport.ir.quotes import quoted
from irimport.options import checked_options, option_names
from irimport.rules.importer import Progress

if TYPE_CHECKING:
    from irimport.modules import WeightReport


def save(
    model: IRModel,
    path: str | os.PathLike[str],
    *,
    exporter: str | Exporter | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> None:
    """Write a model, converting it first if need be.

    The earlier file at `path` stays whole until the new one is, and so does its external data.

    Args:
        model: A loaded or converted model. A loaded one stays as it is in its own format.
        path: The file. Its suffix chooses the exporter.
        exporter: An exporter, or the name of an installed one, to use whatever the suffix.
        progress: Told how many bytes of weights are written, out of how many.
        **options: The exporter's, such as `opset` for .onnx. None is the default of any.

    Raises:
        UnsupportedError: Listing every operator that the file cannot express.
    """
    model, path = load(model), Path(path)
    options = {name: value for name, value in options.items() if value is not None}
    format = None if as_core(model) else format_of(model)
    is_own = format and _can_write(format) and path.suffix.lower() in format.suffixes
    found = exporter_for(path, exporter, required=not is_own)
    if found is not None and not (is_own and format and not (exporter or options)):
        write(found, exported(found, model, options), path, options, progress)
    elif format is not None:
        format.write(model, path, **options, **{"progress": progress} if progress else {})


def _can_write(format: SourceFormat) -> bool:
    return type(format).write is not SourceFormat.write


def exporter_for(
    path: Path,
    given: str | Exporter | None = None,
    brought: Iterable[Exporter] = (),
    *,
    required: bool = True,
) -> Any:
    """The exporter that is `given`, or else one for the suffix. Those `brought` come first."""
    if isinstance(given, Exporter):
        return given
    known, broken = list(brought), []
    if given is not None:
        named = (each for each in known if each.name == given)
        return next(named, None) or plugins.load_plugin("exporters", given, Exporter)
    suffix = path.suffix.lower()
    # One that is named after the suffix spares loading the others.
    for name in sorted(plugins.installed("exporters"), key=lambda name: name != suffix[1:]):
        if any(suffix in each.suffixes for each in known):
            break
        try:
            known.append(plugins.load_plugin("exporters", name, Exporter))
        except PluginError as error:
            broken.append(str(error))
    found = next((each for each in known if suffix in each.suffixes), None)
    if found is None and required:
        *others, last = sorted({suffix for each in known for suffix in each.suffixes[:1]})
        problem = f"{path}: the name must end in {', '.join(others)} or {last}"
        raise FileError(". Also, ".join([problem, *broken]))
    return found


def exporter_options(exporter: Exporter, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, checked. Text is read as the annotations say."""
    methods = exporter.target, exporter.translate, exporter.write
    return checked_options(given, f"the exporter {quoted(exporter.name)}", *methods)


def _call(method: Callable[..., Any], options: Mapping[str, Any], *arguments: Any) -> Any:
    return method(
        *arguments, **{name: options[name] for name in option_names(method) if name in options}
    )


def exported(
    exporter: Exporter, source: ModelSource, options: Mapping[str, Any], **conversion: Any
) -> IRModel:
    """A model as `exporter.write` takes it. `conversion` has the keywords of `convert`."""
    options = exporter_options(exporter, options)
    if not conversion and isinstance(source, IRModel) and exporter.writes_as_is(source, options):
        return source
    own = _in_own_format(exporter, source, conversion.get("signature"))
    target = (own and exporter.target_for_own(own)) or _call(exporter.target, options)
    is_done = isinstance(source, IRModel) and as_core(source) and not (target or conversion)
    converted = source if is_done else convert(source, target, **conversion)
    translated: IRModel = _call(exporter.translate, options, converted)
    return translated


def _in_own_format(exporter: Exporter, source: ModelSource, signature: Any) -> IRModel | None:
    """The loaded model, if the exporter cares that it is one of its own format."""
    if type(exporter).target_for_own is Exporter.target_for_own:
        return None
    if isinstance(source, str | os.PathLike):
        is_own = Path(source).suffix.lower() in exporter.suffixes
    else:
        is_own = isinstance(source, IRModel) and source.format == exporter.name
    return load(source, signature=signature) if is_own else None


def write(
    exporter: Exporter,
    model: IRModel,
    path: Path,
    options: Mapping[str, Any],
    progress: Progress | None = None,
) -> None:
    """Store what `exported` gave."""
    given = exporter_options(exporter, options) | ({"progress": progress} if progress else {})
    try:
        _call(exporter.write, given, model, path)
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror or error}") from error


def generate(
    source: ModelSource, folder: str | os.PathLike[str], *, force: bool = False, **options: Any
) -> WeightReport:
    """Write a model as PyTorch source code and weights, which run without irimport.

    It returns what `weight_report` does.

    Args:
        source: What `load` takes, or a loaded or converted model.
        folder: For `model.py` and `model.safetensors`.
        force: Whether to replace files there that were edited, or that irimport did not write.
        **options: Those of `convert`, but for the target.
    """
    exporter = exporter_for(Path(folder), "pytorch")
    model: Any = exported(exporter, source, {}, **options)
    write(exporter, model, Path(folder), {"force": force})
    return report_on(model)


def to_onnx(
    model: IRModel, *, opset: int | None = None, exact: bool = False, value_info: bool = True
) -> Any:
    """A model as a `ModelProto`, with a copy of all its weights inside. See `save` for options."""
    if not isinstance(model, IRModel):
        raise InputError(
            f"this {type(model).__name__} is not a model of irimport's: "
            "pass what load or convert returns"
        )
    from irimport.formats.onnx.encoder import model_proto  # It imports onnx.

    options = {"opset": opset, "exact": exact, "value_info": value_info}
    return model_proto(exported(ONNX_EXPORTER, model, options))
