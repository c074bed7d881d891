"""The command `verify`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from irimport import api
from irimport.api.extensions import load_with_rules
from irimport.api.load import IRM_SUFFIX, local_path
from irimport.api.partition_folder import read_manifest
from irimport.cli.inputs import read_inputs
from irimport.cli.options import (
    Inputs,
    TargetName,
    with_conversion_options,
)
from irimport.cli.terminal import progress_bar, show
from irimport.files import is_folder
from irimport.formats.irm import check_weights


@with_conversion_options
def verify(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model, or a folder of parts.")],
    inputs: Inputs = None,
    target: TargetName = None,
    tolerance: Annotated[float, typer.Option(min=0, help="For the outputs.")] = 1e-3,
    each_node: Annotated[
        bool, typer.Option("--each-node", help="Check each node even if the outputs match.")
    ] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Compare a model with its format's own runtime, and name the first node that diverges.

    A folder of parts is compared with its whole model, and an .irm with its checksums.
    """
    if model.suffix.lower() == IRM_SUFFIX and not is_folder(model):
        api.convert(model, target, **options)
        count = check_weights(local_path(model))
        show(f"passed: the graph and {count} tensors match their checksums")
        if inputs or each_node:
            show("Nothing was run: to compare results, verify the source model")
        return
    from irimport import testing  # The other commands start sooner without it.

    whole = read_manifest(model).model if is_folder(model) else model
    feeds = None
    if inputs and whole:
        formals = load_with_rules(whole, options["rules"])[0].graph.inputs
        feeds = read_inputs(inputs, [value for value in formals if value.initializer is None])
    with progress_bar("Verifying") as progress:
        verdict = testing.verify(
            model,
            feeds,
            target,
            tolerance=tolerance,
            each_node=each_node,
            progress=progress,
            **options,
        )
    show(str(verdict))
    if not verdict.passed:
        raise typer.Exit(1)
