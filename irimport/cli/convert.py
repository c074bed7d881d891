"""The commands `convert` and `check`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

from irimport import api
from irimport.api.extensions import exporters_of
from irimport.api.save import exported, exporter_for, exporter_options, write
from irimport.cli.inputs import read_inputs
from irimport.cli.options import (
    Inputs,
    ModelPath,
    TargetName,
    usage_of,
    with_conversion_options,
)
from irimport.cli.terminal import progress_bar, show
from irimport.core.graph import CoreModel
from irimport.core.state import as_called
from irimport.hub import hub_file
from irimport.ir import IRModel
from irimport.options import split_options

Opset = Annotated[
    int | None, typer.Option(metavar="N", min=11, help="The opset of the .onnx that is written.")
]
Exact = Annotated[
    bool, typer.Option("--exact", help="Write a quantized .onnx in exact integers, not as QDQ.")
]
NoValueInfo = Annotated[
    bool, typer.Option("--no-value-info", help="Leave the shapes of inner values out of the .onnx.")
]


@with_conversion_options
def convert(
    model: ModelPath,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT",
            help="A file that an exporter writes. By default, an .irm beside the model.",
        ),
    ] = None,
    opset: Opset = None,
    exact: Exact = False,
    no_value_info: NoValueInfo = False,
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Any option of the exporter.")
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(metavar="micro", help="Write a .tflite for TensorFlow Lite Micro."),
    ] = None,
    target: TargetName = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="First run the result in LiteRT or onnxruntime.")
    ] = False,
    inputs: Inputs = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help="For --verify.")] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Convert a model to core ops, or to a target's, and write it as the suffix says."""
    output = output or _default_output(model)
    exporter = exporter_for(output, brought=exporters_of(options["rules"]))
    flags: dict[str, Any] = {
        "--opset": opset and {"opset": opset},
        "--exact": exact and {"exact": True},
    }
    flags["--no-value-info"] = no_value_info and {"value_info": False}
    flags["--profile"] = profile and {"profile": profile}
    if not verify and (inputs or tolerance is not None):
        raise typer.BadParameter("it is only for --verify", param_hint="--inputs or --tolerance")
    with usage_of("--option"):
        chosen = exporter_options(exporter, split_options(",".join(option or ())))
    for flag, given in flags.items():
        with usage_of(flag):
            chosen |= exporter_options(exporter, given or {})
    with progress_bar("Converting") as progress:
        if target is None:
            written = exported(exporter, model, chosen, progress=progress, **options)
        else:
            written = exported(
                exporter, api.convert(model, target, progress=progress, **options), chosen
            )
    if verify:  # Before the writing, since the output may take the place of the source.
        _verify(api.convert(model, **options), written, inputs, tolerance, output)
    with progress_bar("Writing") as progress:
        write(exporter, written, output, chosen, progress)
    show(f"{output}: {sum(1 for _ in written.graph.walk())} nodes")
    if remark := exporter.remark(written):
        show(remark)


def _verify(
    converted: CoreModel,
    written: IRModel,
    inputs: list[str] | None,
    tolerance: float | None,
    output: Path,
) -> None:
    from irimport.testing.written import verify_written  # Other runs start sooner without it.

    if written.format == converted.format:
        raise typer.BadParameter(f"no runtime reads {output}", param_hint="--verify")
    feeds = read_inputs(inputs, as_called(converted).inputs) if inputs else None
    verdict = verify_written(converted, written, feeds, tolerance)
    show(str(verdict))
    if not verdict.passed:
        show(f"{output} is not written")
        raise typer.Exit(1)


def _default_output(model: Path) -> Path:
    """An .irm beside the model. Only `-o` may name the model itself."""
    source = Path(model.name) if hub_file(model) else model
    output = source.parent / f"{source.stem}.irm"
    with contextlib.suppress(OSError, ValueError):  # Loading or saving says what is wrong.
        if output.samefile(model):
            problem = "the default output is the model itself. Name a file to write"
            raise typer.BadParameter(problem, param_hint="-o")
    return output


@with_conversion_options
def check(
    model: ModelPath,
    target: TargetName = None,
    *,
    options: dict[str, Any],
) -> None:
    """Tell whether a model can be converted, and list all that stands in the way."""
    with progress_bar("Checking") as progress:
        api.convert(model, target, progress=progress, **options)
    purpose = f' for target "{target}"' if target else ""
    show(f"{hub_file(model) or model}: can be imported{purpose}")
