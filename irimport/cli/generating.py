"""The command `generate`."""

from pathlib import Path
from typing import Annotated

import typer

from irimport import api
from irimport.cli.options import (
    AsInputs,
    Dims,
    ModelPath,
    Passes,
    RuleFiles,
    Shapes,
    SignatureName,
    SkippedPasses,
    Values,
    conversion_options,
)
from irimport.cli.terminal import progress_bar, show


def generate(
    model: ModelPath,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="DIR", help="For model.py and model.safetensors."),
    ],
    force: Annotated[
        bool, typer.Option("--force", help="Replace files there that were edited, or are not ours.")
    ] = False,
    rules: RuleFiles = None,
    dim: Dims = None,
    shape: Shapes = None,
    skip_pass: SkippedPasses = None,
    passes: Passes = None,
    values: Values = None,
    as_input: AsInputs = None,
    signature: SignatureName = None,
) -> None:
    """Write a model as PyTorch source code and weights, which run without irimport."""
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input, signature)
    with progress_bar("Converting") as progress:
        converted = api.convert(model, "torch.nn", progress=progress, **options)
    from irimport.targets.torch.tree.writing import CODE, write_source  # It imports PyTorch.

    show(f"{output / CODE}: {write_source(converted, output, force=force)} lines")
