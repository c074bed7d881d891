"""The command `extract`."""

from pathlib import Path
from typing import Annotated

import typer

from irimport import api
from irimport.api.extensions import load_with_rules
from irimport.cli.options import ExternalData, ModelPath, RuleFiles, SignatureName
from irimport.cli.terminal import show
from irimport.ir import IRGraph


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
