"""The command `run`."""

from pathlib import Path
from typing import Annotated

import typer

from irimport.api.running import ArrayRunner
from irimport.cli.inputs import read_inputs
from irimport.cli.options import (
    AsInputs,
    Dims,
    Inputs,
    ModelPath,
    Passes,
    RuleFiles,
    Shapes,
    SignatureName,
    SkippedPasses,
    TargetName,
    Values,
    conversion_options,
)
from irimport.cli.outputs import check_output_path, write_outputs
from irimport.cli.terminal import progress_bar, show
from irimport.files import check_not_input


def run(
    model: ModelPath,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="OUT.npz", help="The outputs: .npz, .npy or .json."),
    ],
    inputs: Inputs = None,
    target: TargetName = "numpy",
    rules: RuleFiles = None,
    dim: Dims = None,
    shape: Shapes = None,
    skip_pass: SkippedPasses = None,
    passes: Passes = None,
    values: Values = None,
    as_input: AsInputs = None,
    signature: SignatureName = None,
) -> None:
    """Run a model on arrays."""
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input, signature)
    with progress_bar("Running") as progress:
        runner = ArrayRunner(model, target or "numpy", progress=progress, **options)
        formals, names = runner.graph.inputs, [value.name for value in runner.graph.outputs]
        feeds = read_inputs(inputs or (), formals)
        check_not_input(output)
        check_output_path(output, names)
        results = runner(feeds)
    write_outputs(output, zip(names, results, strict=True))
    show(f"{output}: {', '.join(names)}")
