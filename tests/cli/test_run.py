"""`run` takes inputs as people save them, and writes what the name of its output says."""

import json
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.commands import command
from tests.support.models import parse

X, N = np.float32([0.5, 2]), np.int64([3, -1])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[2] x, int64[2] n) => (y) { f = Cast <to = 1> (n)  y = Sub (x, f) }"
    onnx.save(parse(text), "m.onnx")
    np.save("x.npy", X.astype(np.float64))
    np.save("n=1.npy", N.astype(np.int32))
    np.savez("in.npz", n=N.astype(np.int8), x=X)
    Path("in.json").write_text('{"n": [3.0, -1], "x": [0.5, 2]}', encoding="utf-8-sig")
    Path("n.json").write_text("[3, -1]")
    Path("null.json").write_text("[0.5, null]")
    Path("set").mkdir()
    for index, array in enumerate([X, N]):
        onnx.save_tensor(numpy_helper.from_array(array), f"set/input_{index}.pb")
    onnx.save_tensor(numpy_helper.from_array(N, "n"), "named.pb")


def run(*inputs, output="out.npy", model="m.onnx"):
    return command("run", model, "-o", output, *(f"--inputs={each}" for each in inputs))


@pytest.mark.parametrize(
    "inputs",
    [
        "in.npz",
        "in.json",
        "set",
        "x.npy n=n=1.npy",
        "n.json x=x.npy",
        "named.pb set/input_0.pb",
        "x=in.npz n=set/input_1.pb",
    ],
)
def test_inputs(inputs):
    assert run(*inputs.split()).err == ""
    np.testing.assert_array_equal(np.load("out.npy"), np.float32([-2.5, 3]), strict=True)


@pytest.mark.parametrize(
    ("name", "array"),
    [("x", [1e60, 0]), ("x", ["1", "2"]), ("n", [0.5, 0]), ("n", np.uint64([2**63, 0]))],
)
def test_a_cast_that_loses_more_than_rounding_is_refused(name, array):
    np.savez("bad.npz", **{"x": X, "n": N, name: array})
    assert f'input "{name}" is not ' in run("bad.npz").err


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ("in.pt", "o.npz", "a PyTorch file"),
        ("in.npz x=x.npy", "o.npz", 'input "x" was given twice'),
        ("z=x.npy", "o.npz", 'no input "z"'),
        ("x.npy n.json n.json", "o.npz", "more arrays than the 2 inputs"),
        ("null.json n.json", "o.npz", 'input "x" holds a null'),
        (".", "o.npz", "has no input_0.pb"),
        ("in.npz", "./in.npz", "would replace a file that this command reads"),
        ("in.npz", "o.pt", "written as .npz, .npy or .json"),
    ],
)
def test_refusals(inputs, output, message):
    with zipfile.ZipFile("in.pt", "w") as archive:
        archive.writestr("in/data.pkl", b"\x80\x02")
    result = run(*inputs.split(), output=output)
    assert result.code == 1 and message in result.err
    assert set(np.load("in.npz")) == {"x", "n"}


def test_several_outputs_go_to_json_and_not_to_npy():
    text = "g (float[2] x) => (s, y) { s = SequenceConstruct (x)  y = Cast <to = 16> (x) }"
    onnx.save(parse(text), "two.onnx")
    assert "holds one array" in run("x.npy", model="two.onnx").err
    assert run("x.npy", model="two.onnx", output="out.json").code == 0
    assert json.loads(Path("out.json").read_text()) == {"s": [[0.5, 2]], "y": [0.5, 2]}


def test_version():
    assert command("--version") == (0, f"irimport {metadata.version('irimport')}\n", "")
