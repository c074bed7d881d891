"""The command `generate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from irimport import api
from irimport.cli.options import (
    ModelPath,
    with_conversion_options,
)
from irimport.cli.terminal import progress_bar, show


@with_conversion_options
def generate(
    model: ModelPath,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="DIR", help="For model.py and model.safetensors."),
    ],
    force: Annotated[
        bool, typer.Option("--force", help="Replace files there that were edited, or are not ours.")
    ] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Write a model as PyTorch source code and weights, which run without irimport."""
    with progress_bar("Converting") as progress:
        api.generate(model, output, force=force, progress=progress, **options)
    lines = (output / "model.py").read_bytes().count(b"\n")
    show(f"{output / 'model.py'}: {lines} lines")
