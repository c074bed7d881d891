import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.support.commands import command
from tests.support.models import SAMPLE, SAMPLE_INPUTS, parse


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(text, **domains):
    onnx.save(parse(text, **domains), "m.onnx")
    return "m.onnx"


def test_convert_then_run():
    assert command("convert", SAMPLE, "-o", "d.irm") == (0, "d.irm: 8 nodes\n", "")
    assert command("run", "d.irm", "--inputs", SAMPLE_INPUTS, "-o", "out.npz").code == 0
    assert np.load("out.npz")["probabilities"].argmax(1).tolist() == list(range(10))


def test_run_writes_each_output_in_order():
    save("g (string[1] s, float[1] x) => (z, file, s) { z = Neg (x)  file = Abs (x) }")
    np.savez("in.npz", ["text"], np.float32([-2]))
    command("run", "m.onnx", "--inputs", "in.npz", "-o", "out")
    outputs = [(name, array.tolist()) for name, array in np.load("out").items()]
    assert outputs == [("z", [2]), ("file", [2]), ("s", ["text"])]


def test_inspect_json():
    save("""g (float[n, ?, 2] x, bool c, float[1] w) => (float[] y) <float[1] w = {1}> {
        y = If (c) <then_branch = t () => (a) { a = Mul (x, w) },
                    else_branch = e () => (b) { b = Mul (x, x) }> }""")
    command("convert", "m.onnx")
    source, core = (json.loads(command("inspect", f"m.{s}", "--json").out) for s in ("onnx", "irm"))
    assert (source["nodes"], source["ops"]) == (3, {"Mul": 2, "If": 1})
    assert (core["nodes"], core["ops"]) == (3, {"mul": 2, "if": 1})
    for summary in (source, core):
        inputs = [(v["name"], v["dtype"], v["shape"]) for v in summary["inputs"]]
        assert inputs == [("x", "float32", ["n", None, 2]), ("c", "bool", [])]
    assert [s["outputs"][0]["shape"] for s in (source, core)] == [None, ["n", None, 2]]


@pytest.mark.parametrize("arguments", [["inspect"], ["inspect", "--graph"], ["check"]])
def test_names_stay_text(arguments):
    model = parse("g (float[n] x) => (y) { y = com.acme.Op (x) }", com_acme=1)
    name = "[bold]:smile:\x1b[2J[/oops]"
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[0].name = name
    onnx.save(model, "m.onnx")
    result = command(*arguments, "m.onnx")
    assert "[bold]:smile:\\x1b[2J[/oops]" in result.out + result.err


@pytest.mark.parametrize("verb", ["convert", "check"])
def test_a_refused_model_exits_1_and_writes_nothing(verb, tmp_path):
    save("g (float x) => (y) { a = com.acme.A (x)  y = com.acme.B (a) }", com_acme=1)
    result = command(verb, "m.onnx")
    assert result.code == 1
    assert result.err.startswith("error: m.onnx: 2 operators cannot be imported\n  com.acme::A")
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_rules_from_a_file(tmp_path):
    save("g (float x) => (y) { y = com.acme.A (x) }", com_acme=1)
    (tmp_path / "r.toml").write_text('[[rule]]\noperator = "com.acme::A"\nto = "neg"')
    assert command("check", "m.onnx", "--rules", "r.toml").code == 0
    assert "rule neg at r.toml, rule 1" in command("ops", "com.acme::A", "--rules", "r.toml").out


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["convert"], 2, "MODEL"),
        (["inspect", "absent.onnx"], 1, "no such file"),
        (["check", SAMPLE, "--target", "nope"], 1, '"nope" is not among the installed targets'),
        (["convert", SAMPLE, "-o", "absent/m.irm"], 1, "cannot be written"),
        (["convert", SAMPLE, "-o", "m.pb.txt"], 1, "must end in .irm, .onnx or .tflite"),
        (["run", SAMPLE, "--inputs", SAMPLE, "-o", "o.npz"], 1, "not an .npz file"),
        (["ops", "Convv"], 1, "Did you mean Conv?"),
    ],
)
def test_exit_codes(arguments, code, message):
    result = command(*arguments)
    assert (result.code, result.out) == (code, "")
    assert message in result.err


def test_ops():
    listed = json.loads(command("ops", "--json").out)
    assert len(listed["primitives"]) <= 50
    assert "conv" in listed["composites"]
    assert listed["operators"]["Softmax"] == {"1": "rule", "11": "rule", "13": "rule"}
    assert json.loads(command("ops", "--json", "--target", "primitives").out)["composites"] == []
    detail = command("ops", "Conv").out
    assert "Conv(X, W, B?), version 22: rule conv at " in detail
    assert "    group: int = 1\n" in detail


def test_help_and_inspect_import_nothing_heavy():
    command("convert", SAMPLE, "-o", "d.irm")
    for arguments in (["--help"], ["inspect", "d.irm"]):
        run = [sys.executable, "-X", "importtime", "-m", "irimport", *arguments]
        report = subprocess.run(run, capture_output=True, text=True, check=True).stderr
        imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        assert imported & {"numpy", "onnx", "torch", "irimport_mappings", "ml_dtypes"} == {"numpy"}


def test_a_terminal_shows_progress():
    reader, terminal = pty.openpty()
    run = [sys.executable, "-m", "irimport", "convert", SAMPLE, "-o", "d.irm"]
    subprocess.run(run, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    assert b"Converting" in os.read(reader, 65536)


def test_outputs_never_replace_the_model():
    command("convert", SAMPLE, "-o", "d.irm")
    assert command("run", "d.irm", "--inputs", SAMPLE_INPUTS, "-o", "./d.irm").code == 1
    assert command("verify", "d.irm").code == 0
