"""Code never loads the weights of another write."""

import os
import py_compile
import runpy
import subprocess
import sys

import pytest

from irimport import FileError, UnsupportedError
from irimport.files import map_file, protected_inputs
from irimport.targets.code_folder import is_unfinished, replacing_code


def write(folder, number):
    with replacing_code(folder / "model.py") as stage:
        (stage / "model.py").write_text(f"number = {number}")
        (stage / "weights").write_text(str(number))


def numbers(folder):
    return runpy.run_path(folder / "model.py")["number"], int((folder / "weights").read_text())


KILLED = """
import os, pathlib, sys
from irimport.targets.code_folder import replacing_code

steps, replace = iter(range(9)), pathlib.Path.replace
pathlib.Path.replace = lambda *a: os._exit(9) if next(steps) == int(sys.argv[2]) else replace(*a)
with replacing_code(pathlib.Path(sys.argv[1], "model.py")) as stage:
    (stage / "model.py").write_text("number = 2")
    (stage / "weights").write_text("2")
"""


@pytest.mark.parametrize("step", range(3))
def test_a_kill_before_any_rename(step, tmp_path):
    write(tmp_path, 1)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(step)]).returncode == 9
    assert is_unfinished(tmp_path / "model.py") == (step > 0)
    if step == 0:
        assert numbers(tmp_path) == (1, 1)
    else:
        with pytest.raises(ImportError, match="Write it again"):
            numbers(tmp_path)
    write(tmp_path, 3)
    assert numbers(tmp_path) == (3, 3)
    assert {path.name for path in tmp_path.iterdir()} == {"model.py", "weights"}


def test_a_failure_leaves_nothing_behind(tmp_path):
    with pytest.raises(FileError, match="No space"), replacing_code(tmp_path / "a/b/model.py"):
        raise OSError(28, "No space left")
    assert not list(tmp_path.iterdir())


def test_the_earlier_bytecode_is_not_used(tmp_path):
    write(tmp_path, 1)
    py_compile.compile(code := tmp_path / "model.py")
    time = code.stat().st_mtime
    write(tmp_path, 2)
    os.utime(code, (time, time))
    script = "import model; print(model.number)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"2"


def test_a_file_that_the_command_reads_is_not_replaced(tmp_path):
    write(tmp_path, 1)
    with protected_inputs(), pytest.raises(FileError, match="would replace"):
        map_file(tmp_path / "weights")
        write(tmp_path, 2)
    assert numbers(tmp_path) == (1, 1)


def test_weights_that_safetensors_cannot_store(tmp_path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    from irimport.formats.pytorch.weights_file import write_weights

    write_weights({"w": torch.ones(2)}, path := tmp_path / "weights")
    (tmp_path / "plain").touch()
    assert load_file(path)["w"].tolist() == [1, 1]
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    with pytest.raises(UnsupportedError, match='"w" is complex128'):
        write_weights({"w": torch.ones(2, dtype=torch.complex128)}, tmp_path / "other")
