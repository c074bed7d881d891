"""Writing a model, in the format that the file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from irimport.api.converting import as_core, convert
from irimport.api.loading import IRM_SUFFIX, format_of, load
from irimport.core.graph import CORE
from irimport.ir import IRModel
from irimport.ir.errors import FileError, InputError
from irimport.passes.pipeline import CLEANUP, run_passes
from irimport.sources.onnx.format import ONNX
from irimport.storage import write_irm


def save(
    model: IRModel,
    path: str | os.PathLike[str],
    *,
    opset: int | None = None,
    exact: bool = False,
    value_info: bool = True,
    external_data: bool | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write a model as .irm, as .onnx or in its own format, converting it first if need be.

    The earlier file at `path` stays whole until the new one is, and so does its external data.

    Args:
        model: A loaded or converted model.
        path: The file. Its suffix decides the format.
        opset: That of an .onnx, from 13 on. By default a loaded ONNX model stays as it is, and any
            other is written at 18, or at the oldest opset after it that can express the model.
        exact: Whether an .onnx computes a quantized model's integers step for step. By default it
            has QDQ form, which is small and fast, and may round a layer's result the other way.
        value_info: Whether an .onnx has the types and shapes of its inner values. False converts a
            loaded ONNX model and writes it anew.
        external_data: Whether the weights of an .onnx go to a file beside it. By default they do
            if they came from one, or if the model is above 2 GB.
        progress: Told how many bytes of weights are written, out of how many.

    Raises:
        UnsupportedError: Listing every operator that ONNX cannot express at `opset`.
    """
    model, path = load(model), Path(path)
    suffix = path.suffix.lower()
    if suffix in ONNX.suffixes:
        model = in_onnx(model, opset, exact=exact, value_info=value_info)
    elif opset is not None:
        raise FileError(f"{path}: only an .onnx file has an opset")
    elif exact or not value_info:
        raise FileError(f"{path}: exact and value_info are only for an .onnx file")
    if suffix == IRM_SUFFIX:
        if external_data:
            raise FileError(f"{path}: an .irm file holds its weights, and has no external data")
        write_irm(as_core(model) or convert(model), path, progress)
        return
    format = ONNX if model.format == CORE else format_of(model)
    if suffix not in format.suffixes:
        endings = dict.fromkeys([IRM_SUFFIX, *ONNX.suffixes, *format.suffixes[:1]])
        raise FileError(f"{path}: the name must end in {' or '.join(endings)}")
    options = {"external_data": external_data, "progress": progress}
    format.write(model, path, **{k: v for k, v in options.items() if v is not None})


def to_onnx(
    model: IRModel, *, opset: int | None = None, exact: bool = False, value_info: bool = True
) -> Any:
    """A model as a `ModelProto`, with a copy of all its weights inside. See `save` for options."""
    if not isinstance(model, IRModel):
        raise InputError(
            f"this {type(model).__name__} is not a model of irimport's: "
            "pass what load or convert returns"
        )
    from irimport.sources.onnx.encoding import model_proto  # It imports onnx.

    return model_proto(in_onnx(model, opset, exact=exact, value_info=value_info))


def in_onnx(
    model: IRModel, opset: int | None, *, exact: bool = False, value_info: bool = True
) -> IRModel:
    """`model` in ONNX's operators, at `opset` if that is given."""
    if model.format == ONNX.name and opset in (None, model.opsets.get("")) and value_info:
        return model
    from irimport.targets.onnx import quantized_models, target  # They import onnx.

    target.check_opset(opset)
    passes = quantized_models.quantization_passes(exact)
    prepared = run_passes(as_core(model) or convert(model), passes, CLEANUP)
    return target.as_onnx(prepared, opset, value_info=value_info)
