"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .irm file.")]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="T", help="numpy, primitives, torch, or an installed plug-in."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
