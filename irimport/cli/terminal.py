"""Output for people. Nothing that is printed is read as markup, so a model's names stay text."""

from __future__ import annotations

import contextlib
import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from irimport.ir.quotes import printable


def escape_unencodable() -> None:
    """Make output write as escapes what its encoding lacks, such as Chinese in cp1252."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def show(text: str = "") -> None:
    """Print lines of text."""
    _console().out(_lines(text))


def show_wrapped(text: str) -> None:
    """Print a paragraph, broken between words."""
    _console().print(_lines(text), soft_wrap=False)


def show_error(text: str) -> None:
    """Print why a command failed."""
    _console(stderr=True).print(Text.assemble(("error: ", "bold red"), _lines(text)))


def show_warning(text: str) -> None:
    """Print what may be a mistake."""
    _console(stderr=True).print(Text.assemble(("warning: ", "bold yellow"), _lines(text)))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A long cell folds on a terminal, and is never cut."""
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = _console()
    if not console.is_terminal:
        console.width = 10_000
    console.print(table, soft_wrap=False)


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """A function that takes what is done and the total. Only a terminal shows a bar."""
    console = _console(stderr=True)
    if not console.file.isatty():
        yield lambda _done, _total: None
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
