"""The command line. Exit 0 on success, 1 for a refused model or a mismatch, 2 for wrong usage."""

from __future__ import annotations

import sys

import typer

from irimport.cli import conforming, converting, cutting, inspecting, operators, running, verifying
from irimport.cli.collector import collector_paused
from irimport.cli.terminal import show_error
from irimport.ir.errors import IRImportError

app = typer.Typer(
    help="Import ONNX models into any deep-learning framework.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(collector_paused()(converting.convert))
app.command()(collector_paused()(inspecting.inspect))
app.command()(collector_paused()(converting.check))
app.command()(running.run)
app.command()(verifying.verify)
app.command()(operators.ops)
app.command()(conforming.conformance)
app.command()(collector_paused()(cutting.extract))
app.command(cls=cutting.PartitionCommand)(collector_paused()(cutting.partition))


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit."""
    try:
        app(arguments, prog_name="irimport")
    except IRImportError as error:
        show_error(str(error))
        sys.exit(1)
    except MemoryError:
        show_error("there is not enough memory for this model")
        sys.exit(1)
