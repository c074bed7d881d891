"""The command `simplify`."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from irimport import api
from irimport.api.extensions import load_with_rules
from irimport.api.simplify import operator_counts
from irimport.cli.convert import Exact, NoValueInfo, Opset
from irimport.cli.inputs import read_inputs
from irimport.cli.options import (
    Inputs,
    ModelPath,
    with_conversion_options,
)
from irimport.cli.terminal import progress_bar, show, show_table
from irimport.ir import IRModel
from irimport.ir.quotes import quoted


@with_conversion_options
def simplify(
    model: ModelPath,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.onnx")],
    opset: Opset = None,
    exact: Exact = False,
    no_value_info: NoValueInfo = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare the two files in onnxruntime.")
    ] = False,
    inputs: Inputs = None,
    tolerance: Annotated[float, typer.Option(min=0, help="For --verify.")] = 1e-3,
    *,
    options: dict[str, Any],
) -> None:
    """Write a model as ONNX with as few nodes as can be found."""
    if output.suffix.lower() != ".onnx":
        raise typer.BadParameter("the name must end in .onnx", param_hint="--output")
    if inputs and not verify:
        raise typer.BadParameter("inputs are only for --verify", param_hint="--inputs")
    source = api.load(
        load_with_rules(model, options["rules"])[0], signature=options.pop("signature")
    )
    with progress_bar("Simplifying") as progress:
        simplified = api.simplify(
            source,
            opset=opset,
            exact=exact,
            value_info=not no_value_info,
            progress=progress,
            **options,
        )
    verdict = None
    if verify:  # Before the writing, since the output may take the place of the source.
        from irimport.testing.verification import verify_simplified

        formals = [value for value in simplified.graph.inputs if value.initializer is None]
        feeds = read_inputs(inputs, formals) if inputs else None
        verdict = verify_simplified(source, simplified, feeds, tolerance, options)
    before, after = operator_counts(source), operator_counts(simplified)
    rows = [(name, before[name], after[name]) for name in sorted({*before, *after})]
    show_table(["operator", "before", "after"], [*rows, ("total", before.total(), after.total())])
    if frozen := _frozen_inputs(source, simplified, options.get("values") or {}):
        show(_about_frozen_inputs(frozen))
    if verdict is not None:
        show(str(verdict))
        if not verdict.passed:
            show(f"{output} is not written")
            raise typer.Exit(1)
    with progress_bar("Writing") as progress:
        api.save(simplified, output, progress=progress)
    show(f"{output}: {after.total()} nodes")


def _frozen_inputs(source: IRModel, simplified: IRModel, set_by_user: Container[str]) -> list[str]:
    """The inputs of `source` that have a default, and that `simplified` no longer takes."""
    left = {value.name for value in simplified.graph.inputs}
    defaulted = (value.name for value in source.graph.inputs if value.initializer is not None)
    return [name for name in defaulted if name not in left and name not in set_by_user]


def _about_frozen_inputs(names: Sequence[str]) -> str:
    listed = ", ".join(map(quoted, names[:3])) + (", ..." if len(names) > 3 else "")
    subject = "1 initializer is" if len(names) == 1 else f"{len(names)} initializers are"
    return f"{subject} no longer among the inputs: {listed}. --as-input NAME keeps one as an input"
