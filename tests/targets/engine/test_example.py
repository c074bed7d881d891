"""docs/examples/engine: an engine in TOML alone, on real models and in every command."""

import json
from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import queries, testing
from tests.support.commands import command
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.exports import resnet18
from tests.support.models import SAMPLE, SAMPLE_INPUTS, assert_same, oracle, parse, random_array

ENGINE = Path(__file__).parents[3] / "docs" / "examples" / "engine" / "engine.toml"


def own_nodes(model):
    nodes = list(irimport.convert(model, ENGINE).graph.walk())
    assert {node.domain for node in nodes} == {"tiny"}
    return [node.op_type for node in nodes]


def assert_verifies(model, feeds):
    verdict = testing.verify(model, feeds, ENGINE, tolerance=1e-4)
    assert verdict.explanation.startswith("matches"), verdict


@pytest.mark.slow
def test_minilm():
    nodes = own_nodes(corpus_model("minilm"))
    assert len(nodes) <= 200
    assert [nodes.count(name) for name in ("LayerNorm", "Softmax", "Gelu")] == [13, 6, 6]
    assert_verifies(corpus_model("minilm"), corpus_inputs("minilm")[1])


@pytest.mark.slow
def test_resnet18():
    nodes = own_nodes(resnet18(False))
    assert (len(nodes), nodes.count("Conv2D"), nodes.count("AddRelu")) == (32, 20, 8)
    assert_verifies(resnet18(False), {"image": random_array([2, 3, 64, 96])})


def succeeds(*arguments):
    result = command(*arguments, "--target", ENGINE)
    assert (result.code, result.err) == (0, "")
    return result.out


def test_convert_check_run_and_verify(tmp_path):
    succeeds("check", SAMPLE)
    succeeds("convert", SAMPLE, "-o", tmp_path / "m.irm")
    assert {node.domain for node in irimport.load(tmp_path / "m.irm").graph.nodes} == {"tiny"}
    succeeds("run", tmp_path / "m.irm", "--inputs", SAMPLE_INPUTS, "-o", tmp_path / "y.npz")
    expected = oracle(SAMPLE, dict(np.load(SAMPLE_INPUTS)))
    assert_same(list(np.load(tmp_path / "y.npz").values()), expected)
    assert "passed" in succeeds("verify", SAMPLE, "--each-node")


def test_each_node_is_verified_although_some_exist_only_fused():
    model = parse("""g (float[2, 4] x) => (y)
        <float r = {1.4142135}, float o = {1}, float h = {0.5}> {
        a = Div (x, r)  e = Erf (a)  b = Add (e, o)  c = Mul (x, b)  y = Mul (c, h) }""")
    assert testing.verify(model, target=ENGINE, each_node=True).passed


def test_a_model_that_is_converted_already_is_converted_again():
    once = irimport.convert(SAMPLE, ENGINE)
    assert own_nodes(once) == own_nodes(SAMPLE)


def test_partition(tmp_path):
    model = parse("g (float[2] x) => (y) { a = Relu (x)  b = Sin (a)  y = Tanh (b) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    succeeds("partition", tmp_path / "m.onnx", "-o", tmp_path / "parts")
    parts = json.loads((tmp_path / "parts" / "manifest.json").read_text())["parts"]
    assert [part["device"] for part in parts] == ["tiny", "CPU", "tiny"]
    assert command("partition", tmp_path / "m.onnx", "-o", tmp_path / "parts").code == 2


def test_its_reshape_takes_no_memory():
    model = irimport.convert(SAMPLE, ENGINE, dims={"batch": 1})
    assert [value.producer.op_type for value in queries.memory_plan(model).views] == ["Reshape"]


def test_ops_tells_the_conditions():
    assert "where: Softmax: axis=-1, in float32 or int64" in succeeds("ops", "softmax")
    assert "not taken by the target" in succeeds("ops", "sin")
    assert "Conv2D(x, weight, bias)" in succeeds("ops", "Conv2D")


def test_ops_tells_the_conditions_of_a_python_file(tmp_path):
    (tmp_path / "t.py").write_text("""from irimport import Target, ops
def is_image(node):
    "The rank is 4."
target = Target("mine")
target.declare(ops.conv, when=is_image)
""")
    detail = command("ops", "conv", "--target", tmp_path / "t.py").out
    assert "where: channels_last is False and The rank is 4" in detail


@pytest.mark.slow
def test_ops_tells_which_operators_arrive():
    def arrival(name):
        return json.loads(succeeds("ops", name, "--json"))["arrivals"][name]

    conv, add, sine = map(arrival, ["Conv", "Add", "Sin"])
    assert conv["converted"] == conv["tried"] > 0
    assert 0 < add["converted"] < add["tried"]
    assert (sine["converted"], sine["missing"]) == (0, ["sin"])


@pytest.mark.slow
def test_conformance():
    report = json.loads(succeeds("conformance", "--op", "Conv", "--op", "Sin", "--json"))
    assert (report["wrong"], report["operators"]["Sin"]) == (0, {"refused": 2})
    assert report["operators"]["Conv"].keys() == {"passed"}
