"""The command `quantize`."""

import enum
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from irimport import api
from irimport.api.extensions import exporters_of
from irimport.api.save import exported, exporter_for, exporter_options, write
from irimport.cli.options import ModelPath, usage_of, with_conversion_options
from irimport.cli.terminal import progress_bar, show
from irimport.options import split_options

T = TypeVar("T")
Activations = enum.StrEnum("Activations", ["int8", "int16", "float"])
Weights = enum.StrEnum("Weights", ["int8", "int4"])


@with_conversion_options
def quantize(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="OUT", help="A .tflite, .onnx or .irm file.")
    ],
    calibration: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]DATA",
            help="Real inputs: stacked in a file, or a folder of samples or of images.",
        ),
    ] = None,
    activations: Annotated[
        Activations | None,
        typer.Option(help="int8 by default. With float, only the weights are quantized."),
    ] = None,
    weights: Annotated[Weights, typer.Option(help="int4 is in blocks.")] = Weights.int8,
    block_size: Annotated[int, typer.Option(metavar="N", help="For int4.")] = 32,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="A scope that stays in floats.")
    ] = None,
    integer_ends: Annotated[
        bool, typer.Option("--integer-ends", help="Make the inputs and outputs integers too.")
    ] = False,
    mean: Annotated[
        str, typer.Option(metavar="R,G,B", help="Taken off images, which run from 0 to 1.")
    ] = "",
    std: Annotated[str, typer.Option(metavar="R,G,B", help="Images are then divided by it.")] = "",
    image_size: Annotated[
        str, typer.Option(metavar="H,W", help="For images, where the model's size is open.")
    ] = "",
    option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Any option of the exporter.")
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Quantize a float model, and report what its outputs and layers lose."""
    # The other commands start sooner without these.
    from irimport.api.quantize import before_and_after, quantize
    from irimport.cli.calibration import read_samples
    from irimport.cli.images import ImageFormat

    exporter = exporter_for(output, brought=exporters_of(options["rules"]))
    with usage_of("--option"):
        chosen = exporter_options(exporter, split_options(",".join(option or ())))
    size = _numbers(image_size, int, "--image-size")
    if len(size) not in (0, 2) or min(size, default=1) < 1:
        raise typer.BadParameter("write it like 224,224", param_hint="--image-size")
    images = ImageFormat(_numbers(mean, float, "--mean"), _numbers(std, float, "--std"), size)
    options["passes"], after = before_and_after(options["passes"])
    with progress_bar("Converting") as progress:
        floats = api.convert(model, progress=progress, **options)
    reports: list[object] = []
    with progress_bar("Calibrating") as progress:
        result = quantize(
            floats,
            read_samples(calibration, floats, images) if calibration else None,
            activations=activations and activations.value,  # type: ignore[arg-type]
            weights=weights.value,  # type: ignore[arg-type]
            block_size=block_size,
            exclude=exclude or (),
            integer_ends=integer_ends,
            report=reports.append,
            progress=progress,
            passes=after,
        )
    written = exported(exporter, result, chosen)
    with progress_bar("Writing") as progress:
        write(exporter, written, output, chosen, progress)
    show(f"{output}: {sum(1 for _ in written.graph.walk())} nodes\n{reports[0]}")


def _numbers(text: str, kind: Callable[[str], T], flag: str) -> list[T]:
    try:
        return [kind(item) for item in text.split(",")] if text else []
    except ValueError:
        raise typer.BadParameter("it takes numbers between commas", param_hint=flag) from None
