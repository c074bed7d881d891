"""The command line. Exit 0 on success, 1 for a refused model or a mismatch, 2 for wrong usage."""

from __future__ import annotations

import atexit
import gc
import sys
import warnings
from importlib import metadata
from typing import Annotated

import typer

from irimport.cli import (
    compare,
    conformance,
    convert,
    extract,
    generate,
    inspect,
    ops,
    partition,
    quantize,
    run,
    simplify,
    verify,
)
from irimport.cli.terminal import escape_unencodable, show_error, show_warning
from irimport.files import protected_inputs
from irimport.ir.errors import IRImportError
from irimport.plugins import missing_extra

app = typer.Typer(
    help="Take ONNX, TFLite and PyTorch models to a framework, an engine, or another format.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"irimport {metadata.version('irimport')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


app.command()(convert.convert)
app.command()(simplify.simplify)
app.command()(quantize.quantize)
app.command()(inspect.inspect)
app.command()(convert.check)
app.command()(generate.generate)
app.command()(run.run)
app.command()(verify.verify)
app.command()(compare.compare)
app.command()(ops.ops)
app.command()(conformance.conformance)
app.command()(extract.extract)
app.command(cls=partition.PartitionCommand)(partition.partition)


_RUN_MODELS = {"compare", "conformance", "quantize", "run", "verify"}
"""These commands make garbage as they go, and need the collector."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit. Without `arguments` it is that of this process."""
    if arguments is None and not _RUN_MODELS.intersection(sys.argv[1:2]):
        # A growing graph is all alive, so searching it for garbage is wasted, at the end too.
        gc.disable()
        atexit.register(gc.freeze)
    escape_unencodable()
    try:
        with warnings.catch_warnings(), protected_inputs():
            warnings.showwarning = lambda message, *_, **__: show_warning(str(message))
            app(arguments, prog_name="irimport")
    except IRImportError as error:
        show_error(str(error))
        sys.exit(1)
    except ImportError as error:
        if (advice := missing_extra(error, metadata.distribution("irimport"))) is None:
            raise
        show_error(f"this command {advice}")
        sys.exit(1)
    except OSError as error:
        if error.filename is None:
            raise
        show_error(f"{error.filename}: {error.strerror}")
        sys.exit(1)
    except MemoryError:
        show_error("there is not enough memory for this model")
        sys.exit(1)
