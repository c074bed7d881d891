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
from irimport.ir.errors import FileError

_WRITTEN = ("model.safetensors", "constants.safetensors")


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
    upgrade: Annotated[
        Path | None,
        typer.Option(
            "--upgrade", metavar="FILE", help="Take the weights that an earlier release has saved."
        ),
    ] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Write a model as PyTorch source code and weights, which run without irimport."""
    with progress_bar("Converting") as progress:
        if upgrade is None:
            report = api.generate(model, output, force=force, progress=progress, **options)
        else:
            if output.resolve() == upgrade.resolve().parent and upgrade.name in _WRITTEN:
                raise FileError(f"{upgrade}: this file would be replaced. Choose another folder")
            upgraded = api.upgrade(model, upgrade, progress=progress, **options)
            report = api.generate(upgraded, output, force=force)
    lines = (output / "model.py").read_bytes().count(b"\n")
    show(f"{output / 'model.py'}: {lines} lines")
    if summary := str(report):
        show(summary)
