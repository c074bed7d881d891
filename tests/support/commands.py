"""Running the command line in this process."""

import contextlib
import io
from typing import NamedTuple

import numpy as np
import pytest

from irimport.cli import main
from tests.support.models import assert_same, oracle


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


def assert_converts_and_runs(model, feeds_list, folder, target="numpy"):
    """`convert` once, then `run` on each set of inputs, gives onnxruntime's outputs within 1e-3."""
    converted, given, results = folder / "m.irm", folder / "in.npz", folder / "out.npz"
    assert command("convert", model, "-o", converted).err == ""
    for feeds in feeds_list:
        np.savez(given, **feeds)
        assert (
            command("run", converted, "--inputs", given, "-o", results, "--target", target).err
            == ""
        )
        assert_same(list(np.load(results).values()), oracle(model, feeds), rtol=0, atol=1e-3)
