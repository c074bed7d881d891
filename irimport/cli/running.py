"""The command `run`."""

from pathlib import Path
from typing import Annotated

import typer

from irimport.api.running import ArrayRunner
from irimport.cli.arrays import read_inputs, write_outputs
from irimport.cli.options import (
    AsInputs,
    Dims,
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
from irimport.cli.terminal import progress_bar, show
from irimport.ir.errors import FileError


def run(
    model: ModelPath,
    inputs: Annotated[Path, typer.Option(metavar="IN.npz", help="An array for each input.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="OUT.npz", help="An array for each output.")
    ],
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
    if output.exists() and model.exists() and output.samefile(model):
        raise FileError(f"{output}: the outputs would replace the model. Name another file")
    options = conversion_options(rules, dim, shape, skip_pass, passes, values, as_input, signature)
    with progress_bar("Running") as progress:
        runner = ArrayRunner(model, target or "numpy", progress=progress, **options)
        results = runner(read_inputs(inputs, runner.graph.inputs))
    names = [value.name for value in runner.graph.outputs]
    write_outputs(output, zip(names, results, strict=True))
    show(f"{output}: {', '.join(names)}")
