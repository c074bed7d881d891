"""Running the command line in this process."""

import contextlib
import io
from typing import NamedTuple

import pytest

from irimport.cli import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    redirected = contextlib.redirect_stdout(out), contextlib.redirect_stderr(err)
    with redirected[0], redirected[1], pytest.raises(SystemExit) as exit_:
        main([str(argument) for argument in arguments])
    return Result(exit_.value.code, out.getvalue(), err.getvalue())
