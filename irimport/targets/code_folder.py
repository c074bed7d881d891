"""Replacing a Python file together with the weights that it loads.

Several files cannot be replaced at once, and code that loads another model's weights may well run.
So the earlier code first gives way to a file that only raises, and the new code comes last.
"""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from irimport.files import check_not_input
from irimport.ir.errors import FileError

_UNFINISHED = b'raise ImportError("irimport was stopped as it wrote this folder. Write it again")\n'


@contextlib.contextmanager
def replacing_code(code: Path) -> Iterator[Path]:
    """An empty hidden folder, in which to write a file named like `code`, and the files it needs.

    When the block ends, they take the place of `code` and of the files beside it. If the process
    is killed, the next write removes the hidden folder.
    """
    folder = code.parent
    stage = folder / f".{code.name}.{secrets.token_hex(8)}.partial"
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for left in folder.iterdir():
            if re.fullmatch(rf"\.{re.escape(code.name)}\.[0-9a-f]{{16}}\.partial", left.name):
                shutil.rmtree(left, ignore_errors=True)  # It follows no link.
        stage.mkdir()
        yield stage
        _commit(stage, code)
    except OSError as error:
        raise FileError(f"{folder}: cannot be written: {error.strerror or error}") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        with contextlib.suppress(OSError):
            for path in created:
                path.rmdir()  # It fails if the folder holds anything.


def is_unfinished(code: Path) -> bool:
    """Whether a write of `code` was stopped midway. The files beside it are then that write's."""
    return code.is_file() and code.read_bytes() == _UNFINISHED


def _commit(stage: Path, code: Path) -> None:
    files = sorted(stage.iterdir(), key=lambda path: path.name == code.name)
    for path in files:
        target = code.with_name(path.name)
        check_not_input(target)
        if target.is_dir():
            raise FileError(f"{target}: cannot be written: it is a folder, not a file")
    unfinished = stage / f"{code.name}.unfinished"
    unfinished.write_bytes(_UNFINISHED)
    for path in (unfinished, *files):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    unfinished.replace(code)
    # Python takes bytecode for current if the source has the same size and the same second.
    for compiled in code.with_name("__pycache__").glob(f"{code.stem}.*.pyc"):
        compiled.unlink(missing_ok=True)
    for path in files:
        path.replace(code.with_name(path.name))
