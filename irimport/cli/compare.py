"""The command `compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from irimport import api
from irimport.cli.inputs import read_inputs
from irimport.cli.options import Inputs, with_conversion_options
from irimport.cli.terminal import progress_bar, show
from irimport.core.state import as_called
from irimport.ir import GraphValue, IRValue


@with_conversion_options
def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="The model that is taken as right.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="A model of any format.")],
    inputs: Inputs = None,
    tolerance: Annotated[float, typer.Option(min=0, help="Absolute and relative.")] = 1e-3,
    *,
    options: dict[str, Any],
) -> None:
    """Run two models on the same inputs, and name the first inner values that differ.

    The options of converting apply to A, and --rules to both.
    """
    from irimport import testing  # The other commands start sooner without it.

    with progress_bar("Converting") as progress:
        a = api.convert(first, progress=progress, **options)
        b = api.convert(second, progress=progress, rules=options["rules"])
    feeds = read_inputs(inputs, list(map(_as_read, as_called(a).inputs))) if inputs else None
    comparison = testing.compare(a, b, feeds, tolerance=tolerance)
    show(str(comparison))
    if not comparison.passed:
        raise typer.Exit(1)


def _as_read(value: IRValue) -> IRValue:
    """A quantized input also takes the numbers that it stands for."""
    return GraphValue(value.name, None) if value.quantization else value
