"""The commands `convert` and `check`."""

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
    SkippedPasses,
    TargetName,
    Values,
    conversion_options,
)
from irimport.cli.terminal import progress_bar, show


def convert(
    model: ModelPath,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT.irm", help="By default, beside the model."),
    ] = None,
    target: TargetName = None,
    rules: RuleFiles = None,
    dim: Dims = None,
    shape: Shapes = None,
    skip_pass: SkippedPasses = None,
    passes: Passes = None,
    values: Values = None,
    as_input: AsInputs = None,
) -> None:
    """Convert a model to core ops, or to a target's, and write it as an .irm file."""
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input)
    output = output or model.with_suffix(".irm")
    with progress_bar("Converting") as progress:
        converted = api.convert(model, target, progress=progress, **options)
    with progress_bar("Writing") as progress:
        api.save(converted, output, progress=progress)
    show(f"{output}: {sum(1 for _ in converted.graph.walk())} nodes")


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
) -> None:
    """Tell whether a model can be converted, and list all that stands in the way."""
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input)
    with progress_bar("Checking") as progress:
        api.convert(model, target, progress=progress, **options)
    show(f"{model}: can be imported" + (f' for target "{target}"' if target else ""))
