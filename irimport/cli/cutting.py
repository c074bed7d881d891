"""The commands `extract` and `partition`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal
from typer.core import TyperCommand

from irimport import api
from irimport.api.drawing import SUFFIXES, renderer
from irimport.api.extensions import load_with_rules
from irimport.cli.options import ModelPath, RuleFiles, SignatureName
from irimport.cli.terminal import show, show_table
from irimport.files import check_not_input
from irimport.ir import IRGraph

ExternalData = Annotated[
    bool, typer.Option("--external-data", help="Put the weights in a file beside the model.")
]
_PICTURE = "partition.svg"


def extract(
    model: ModelPath,
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="OUT", help="The part: .onnx, .irm, or as the model."
        ),
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Values or nodes. By default, the model's own."),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(metavar="C,D", help="Values or nodes. By default, the model's own."),
    ] = None,
    external_data: ExternalData = False,
    rules: RuleFiles = None,
    signature: SignatureName = None,
) -> None:
    """Write the part of a model that lies between named values or nodes."""
    whole, sets = load_with_rules(model, rules or ())
    whole = api.load(whole, signature=signature)
    ends = _names(inputs, whole.graph), _names(outputs, whole.graph)
    part = api.extract(whole, *ends, rules=sets)
    api.save(part, output, external_data=external_data or None)
    show(f"{output}: {len(part.graph.nodes)} of {len(whole.graph.nodes)} nodes")


def _names(texts: list[str] | None, graph: IRGraph) -> list[str] | None:
    """Lists are split at commas, but a value's own name may hold one, or a space."""
    known = {*graph.values, *(node.name for node in graph.nodes)}

    def split(text: str) -> list[str]:
        names = [text] if text in known else text.split(",")
        return [name if name in known else name.strip() for name in names if name.strip()]

    return [name for text in texts for name in split(text)] if texts else None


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
    config: Annotated[
        Path, typer.Option(metavar="DEVICES.json", help="What the NPU and the CPU take.")
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="For the parts and the manifest.")
    ],
    draw: Annotated[
        str | None,
        typer.Option(
            metavar="[OUT.svg]", help=f"Colour nodes by device; alone, in DIR/{_PICTURE}."
        ),
    ] = None,
    external_data: ExternalData = False,
    rules: RuleFiles = None,
) -> None:
    """Cut a model into parts for an NPU and a CPU, which run one after another."""
    picture = None if draw is None else Path(draw or output / _PICTURE)
    if picture is not None:
        renderer(picture)  # What cannot be drawn is told before anything is written.
    result = api.partition(model, config, rules=rules or ())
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
