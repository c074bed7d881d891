"""The command `conformance`."""

import json
import typing
from typing import Annotated

import typer

from irimport.cli.options import Json, TargetName
from irimport.cli.terminal import progress_bar, show, show_table


def conformance(
    target: TargetName = "numpy",
    op: Annotated[
        list[str] | None, typer.Option(metavar="OPERATOR", help="Only this operator's cases.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Only N cases, always the same ones.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run ONNX's node cases on a target. Exit 1 if any gives a wrong result without an error."""
    from irimport import testing  # The other commands start sooner without it.
    from irimport.testing.cases import Status

    with progress_bar("Running cases") as progress:
        report = testing.conformance(
            target or "numpy", operators=op or (), sample=sample, progress=progress
        )
    groups = {status: report.having(status) for status in typing.get_args(Status)}
    totals = {status: len(outcomes) for status, outcomes in groups.items()}
    failures = {o.case.name: f"{o.status}: {o.detail}" for o in report.outcomes if o.detail}
    if as_json:
        details = {"operators": report.by_operator(), "missing_ops": report.missing_ops()}
        print(json.dumps({**totals, **details, "failures": failures}, indent=2))
    else:
        rows = [(name, *map(n.__getitem__, groups)) for name, n in report.by_operator().items()]
        show_table(["Operator", *map(str.title, groups)], rows)
        if missing := report.missing_ops():
            show()
            show_table(["Missing op", "Unlocks", "Needed by"], missing[:15])
        # A refusal for want of an op is explained by the table; any other is a fault to look at.
        unexplained = [outcome for outcome in groups["refused"] if not outcome.missing]
        for outcome in groups["wrong"] + groups["noise"] + unexplained[:20]:
            show(f"\n{outcome.case} {failures[outcome.case.name]}")
        show("\n" + ", ".join(f"{count} {status}" for status, count in totals.items()))
    if groups["wrong"]:
        raise typer.Exit(1)
