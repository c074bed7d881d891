"""The command `run`."""

from pathlib import Path
from typing import Annotated

import typer

from irimport.api.running import ArrayRunner
from irimport.cli.inputs import input_paths, read_inputs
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
from irimport.ir.errors import FileError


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
        _check_not_replaced(output, model, [path for _, path in input_paths(inputs or (), formals)])
        check_output_path(output, names)
        results = runner(read_inputs(inputs or (), formals))
    write_outputs(output, zip(names, results, strict=True))
    show(f"{output}: {', '.join(names)}")


def _check_not_replaced(output: Path, model: Path, inputs: list[Path]) -> None:
    for path in (model, *inputs):
        if output.exists() and path.exists() and output.samefile(path):
            what = "model" if path is model else "inputs"
            raise FileError(f"{output}: the outputs would replace the {what}. Name another file")
