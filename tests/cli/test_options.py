import json

import numpy as np
import onnx
import pytest

from tests.support.commands import command
from tests.support.models import assert_same, oracle, parse, random_array

MODEL = parse("""
gate (float[batch, ?, 3] "in=put") => (float[] y) {
    gate = Sigmoid("in=put")
    y = Mul("in=put", gate)
}""")


@pytest.fixture
def model(tmp_path):
    onnx.save(MODEL, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("flags", "shape", "ops"),
    [
        (["--dim", "batch=2"], [2, None, 3], ["silu"]),
        (["--dim", "batch=n", "--shape", "in=put=?, h,3"], ["n", "h", 3], ["silu"]),
        (["--shape", "in=put=1,5,3", "--skip-pass", "fusion"], [1, 5, 3], ["sigmoid", "mul"]),
    ],
)
def test_convert_pins_and_skips(model, flags, shape, ops):
    assert command("convert", model, *flags).code == 0
    summary = json.loads(command("inspect", model.with_suffix(".irm"), "--json").out)
    assert (summary["outputs"][0]["shape"], list(summary["ops"])) == (shape, ops)


def test_run_pins(model, tmp_path):
    feeds = {"in=put": random_array((2, 4, 3))}
    np.savez(tmp_path / "in.npz", **feeds)
    run = ["run", model, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--dim"]
    assert command(*run, "batch=1").code == 1
    assert command(*run, "batch=2").code == 0
    assert_same([np.load(tmp_path / "out.npz")["y"]], oracle(MODEL, feeds))


def test_a_pin_that_contradicts_the_model_is_refused(model):
    result = command("check", model, "--shape", "in=put=1,5,4")
    assert result.code == 1
    assert "[1, 5, 4]" in result.err and "float32[batch, ?, 3]" in result.err


@pytest.mark.parametrize(
    "flags",
    [
        "--dim batch",
        "--dim batch=",
        "--dim =1",
        "--dim batch=-1",
        "--dim batch=1.5",
        "--dim batch=1 --dim batch=2",
        "--shape 1,5,3",
        "--shape in=put=1,,3",
        "--shape in=put=1x5x3",
        "--skip-pass folding",
    ],
)
def test_a_malformed_flag_is_wrong_usage(model, flags):
    result = command("convert", model, *flags.split())
    assert result.code == 2 and flags.split()[0][2:] in result.err
    assert not model.with_suffix(".irm").exists()
