"""The commands `convert` and `check`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from irimport import api
from irimport.api.saving import in_onnx
from irimport.cli.options import (
    AsInputs,
    Dims,
    ModelPath,
    Passes,
    RuleFiles,
    Shapes,
    SignatureName,
    SkippedPasses,
    TargetName,
    Values,
    conversion_options,
)
from irimport.cli.terminal import progress_bar, show
from irimport.hub import hub_file

Opset = Annotated[
    int | None, typer.Option(metavar="N", min=13, help="The opset of the .onnx that is written.")
]
Exact = Annotated[
    bool, typer.Option("--exact", help="Write a quantized .onnx in exact integers, not as QDQ.")
]
NoValueInfo = Annotated[
    bool, typer.Option("--no-value-info", help="Leave the shapes of inner values out of the .onnx.")
]


def convert(
    model: ModelPath,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT",
            help="An .irm or .onnx file. By default, an .irm beside the model.",
        ),
    ] = None,
    opset: Opset = None,
    exact: Exact = False,
    no_value_info: NoValueInfo = False,
    target: TargetName = None,
    rules: RuleFiles = None,
    dim: Dims = None,
    shape: Shapes = None,
    skip_pass: SkippedPasses = None,
    passes: Passes = None,
    values: Values = None,
    as_input: AsInputs = None,
    signature: SignatureName = None,
) -> None:
    """Convert a model to core ops, or to a target's, and write it as an .irm or .onnx file."""
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input, signature)
    output = output or _default_output(model)
    is_onnx = output.suffix.lower() == ".onnx"
    for flag, given in {
        "--opset": opset,
        "--exact": exact,
        "--no-value-info": no_value_info,
    }.items():
        if given and not is_onnx:
            raise typer.BadParameter("it is only for an .onnx file", param_hint=flag)
    with progress_bar("Converting") as progress:
        converted = api.convert(model, target, progress=progress, **options)
    written = (
        in_onnx(converted, opset, exact=exact, value_info=not no_value_info)
        if is_onnx
        else converted
    )
    with progress_bar("Writing") as progress:
        api.save(written, output, progress=progress)
    show(f"{output}: {sum(1 for _ in written.graph.walk())} nodes")


def _default_output(model: Path) -> Path:
    """An .irm beside the model. Only `-o` may name the model itself."""
    source = Path(model.name) if hub_file(model) else model
    output = source.parent / f"{source.stem}.irm"
    with contextlib.suppress(OSError, ValueError):  # Loading or saving says what is wrong.
        if output.samefile(model):
            problem = "the default output is the model itself. Name a file to write"
            raise typer.BadParameter(problem, param_hint="-o")
    return output


def check(
    model: ModelPath,
    target: TargetName = None,
    rules: RuleFiles = None,
    dim: Dims = None,
    shape: Shapes = None,
    skip_pass: SkippedPasses = None,
    passes: Passes = None,
    values: Values = None,
    as_input: AsInputs = None,
    signature: SignatureName = None,
) -> None:
    """Tell whether a model can be converted, and list all that stands in the way."""
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input, signature)
    with progress_bar("Checking") as progress:
        api.convert(model, target, progress=progress, **options)
    purpose = f' for target "{target}"' if target else ""
    show(f"{hub_file(model) or model}: can be imported{purpose}")
