"""The command `run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from irimport.api.runner import ArrayRunner
from irimport.cli.inputs import read_inputs
from irimport.cli.options import (
    Inputs,
    ModelPath,
    TargetName,
    with_conversion_options,
)
from irimport.cli.outputs import check_output_path, write_outputs
from irimport.cli.terminal import progress_bar, show
from irimport.files import check_not_input


@with_conversion_options
def run(
    model: ModelPath,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="OUT.npz", help="The outputs: .npz, .npy or .json."),
    ],
    inputs: Inputs = None,
    target: TargetName = "numpy",
    *,
    options: dict[str, Any],
) -> None:
    """Run a model on arrays."""
    with progress_bar("Running") as progress:
        runner = ArrayRunner(model, target or "numpy", progress=progress, **options)
        formals, names = runner.graph.inputs, [value.name for value in runner.graph.outputs]
        feeds = read_inputs(inputs or (), formals)
        check_not_input(output)
        check_output_path(output, names)
        results = runner(feeds)
    write_outputs(output, zip(names, results, strict=True))
    show(f"{output}: {', '.join(names)}")
