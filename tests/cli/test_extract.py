import json
import shutil

import numpy as np
import onnx
import pytest

from irimport.api.partition_folder import read_manifest
from tests.support.commands import command
from tests.support.corpus import unavailable
from tests.support.models import assert_same, oracle, parse

X = np.float32([[1, -2]])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = 'm (float[n, 2] x) => (float[n, 2] y) { a = Relu(x)  "b,c" = Neg(x)  y = Sub(a, "b,c") }'
    onnx.save(parse(text), "m.onnx")
    (tmp_path / "c.json").write_text(json.dumps({"NPU_supported_ops": ["Relu", "Sub"]}))


def test_extract():
    result = command("extract", "m.onnx", "--inputs", "x", "--outputs", "y, a", "-o", "p.onnx")
    assert result == (0, "p.onnx: 3 of 3 nodes\n", "")
    assert_same(oracle("p.onnx", {"x": X}), [np.float32([[2, -2]]), np.float32([[1, 0]])])
    assert (
        command("extract", "m.onnx", "--inputs", "a", "--inputs", "b,c", "-o", "p.onnx").code == 0
    )
    assert_same(oracle("p.onnx", {"a": 3 * X, "b,c": X}), [2 * X])
    result = command("extract", "m.onnx", "--outputs", "nothing", "-o", "p.onnx")
    assert result.code == 1 and 'no value called "nothing"' in result.err


def test_partition(tmp_path):
    result = command("partition", "m.onnx", "--config", "c.json", "--draw", "m.dot", "-o", "out")
    assert result.code == 0 and result.out.startswith("out: 2 parts")
    assert_same(read_manifest(tmp_path / "out").run({"x": X}, oracle), [np.float32([[2, -2]])])
    assert "NPU, part 1" in (tmp_path / "m.dot").read_text()


def test_draw_alone_draws_into_the_folder(tmp_path):
    if shutil.which("dot") is None:
        unavailable("Graphviz is not installed")
    assert command("partition", "--draw", "m.onnx", "--config", "c.json", "-o", "out").code == 0
    assert "CPU, part 0" in (tmp_path / "out/partition.svg").read_text()


def test_a_refused_partition_writes_nothing(tmp_path):
    lists = '"NPU_supported_ops": ["Relu"], "CPU_supported_ops": ["Neg"]'
    (tmp_path / "c.json").write_text(f'{{{lists}, "hardware_limits": {{"max_subgraphs": 0}}}}')
    result = command("partition", "m.onnx", "--config", "c.json", "-o", "out")
    assert result.code == 1 and "Relu" in result.err
    assert not (tmp_path / "out").exists()


def test_what_no_list_names_goes_to_the_cpu_and_an_unknown_name_is_warned_of(tmp_path):
    lists = '"NPU_supported_ops": ["relu", "FusedConv"], "CPU_supported_ops": ["Erf"]'
    (tmp_path / "c.json").write_text(f"{{{lists}}}")
    result = command("partition", "m.onnx", "--config", "c.json", "-o", "out")
    assert result.code == 0 and "out: 1 part" in result.out and "CPU" in result.out
    assert result.err == 'warning: c.json: there is no operator "relu". Did you mean "Relu"?\n'


def test_inspect_draws(tmp_path):
    assert command("inspect", "m.onnx", "--draw", "m.dot").code == 0
    assert (tmp_path / "m.dot").read_text().count("float32[n, 2]") == 5
