"""The command `partition`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal
from typer.core import TyperCommand

from irimport import api
from irimport.api.draw import SUFFIXES, renderer
from irimport.cli.options import ExternalData, ModelPath, RuleFiles, TargetName
from irimport.cli.terminal import show, show_table
from irimport.files import check_not_input

_PICTURE = "partition.svg"


class PartitionCommand(TyperCommand):
    """Lets `--draw` stand alone, since typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`, with an empty value for a `--draw` that no picture's name follows."""
        filled = [
            "--draw=" if word == "--draw" and not after.lower().endswith(SUFFIXES) else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, filled)


def partition(
    model: ModelPath,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="For the parts and the manifest.")
    ],
    config: Annotated[
        Path | None, typer.Option(metavar="DEVICES.json", help="What the NPU and the CPU take.")
    ] = None,
    target: TargetName = None,
    draw: Annotated[
        str | None,
        typer.Option(
            metavar="[OUT.svg]", help=f"Colour nodes by device; alone, in DIR/{_PICTURE}."
        ),
    ] = None,
    external_data: ExternalData = False,
    rules: RuleFiles = None,
) -> None:
    """Cut a model into parts for an NPU or a target, and a CPU, which run one after another."""
    if (config is None) == (target is None):
        raise typer.BadParameter("give one of the two", param_hint="--config or --target")
    picture = None if draw is None else Path(draw or output / _PICTURE)
    if picture is not None:
        renderer(picture)  # What cannot be drawn is told before anything is written.
    result = api.partition(model, config or (), target=target, rules=rules or ())
    if picture is not None:
        check_not_input(picture)
    result.save(output, external_data=external_data or None)
    if picture is not None:
        result.draw(picture)
    show(f"{output}: {len(result.parts)} part{'s' * (len(result.parts) != 1)}\n")
    rows = [
        (
            i,
            part.device,
            len(part.nodes),
            decimal(part.weight_bytes),
            len(part.inputs),
            len(part.outputs),
        )
        for i, part in enumerate(result.parts)
    ]
    show_table(["Part", "Device", "Nodes", "Weights", "Inputs", "Outputs"], rows)
