"""What `inspect` counts."""

import json

import numpy as np
import onnx
import pytest

import irimport
from irimport import queries
from tests.support.commands import command
from tests.support.float_networks import blocks, images, network
from tests.support.models import parse

PARAMETERS = 216 + 8 + 72 + 64 + 64 + 80 + 5
MULTIPLY_ADDS = 64 * (216 + 72 + 64) + 64 + 80


def inspect(model, folder, *more):
    onnx.save(model, folder / "m.onnx")
    return command("inspect", folder / "m.onnx", *more).out


def test_totals_and_modules(tmp_path):
    found = json.loads(inspect(blocks(), tmp_path, "--json", "--shape", "x=?,3,8,8"))
    assert (found["parameters"], found["multiply_adds"]) == (PARAMETERS, MULTIPLY_ADDS)
    assert found["peak_bytes"] == 4 * 64 * (8 + 8 + 16)  # While the two branches are joined.
    stem = {"parameters": 224, "multiply_adds": 64 * 216, "peak_bytes": 4 * 64 * 16}
    assert found["modules"]["stem"] == stem and found["modules"]["block"]["parameters"] == 200
    rows = [line.split() for line in inspect(blocks(), tmp_path, "--depth", "1").splitlines()]
    assert "block 200 136 * h * w + 64 ?" in map(" ".join, rows)
    assert not any(row[:1] == ["block.gate"] for row in rows)


def test_a_quantized_model_has_as_many():
    model = irimport.convert(blocks(), shapes={"x": [1, 3, 8, 8]})
    for result in (
        irimport.quantize(model, images(4)),
        irimport.quantize(model, activations="float"),
    ):
        cost = queries.costs(result)[""]
        assert cost.multiply_adds == MULTIPLY_ADDS
        assert PARAMETERS <= cost.parameters <= PARAMETERS + 3 * 8  # A layer may gain a bias.


@pytest.mark.parametrize(
    ("nodes", "count"),
    [
        ("t = Transpose <perm = [0, 2, 1]> (x) y = MatMul (x, t)", 2 * 5 * 5 * 4),
        ('y = Einsum <equation = "bik,bjk->bij"> (x, x)', 2 * 5 * 5 * 4),
        ("y = LSTM <hidden_size = 3> (x, w, r)", 2 * 5 * 12 * (4 + 3)),
        ("y = ConvTranspose (x, k)", 2 * 4 * 5 * 6 * 3),
    ],
)
def test_multiply_adds(nodes, count):
    weights = {"w": (1, 12, 4), "r": (1, 12, 3), "k": (5, 6, 3)}
    model = network(f"g (float[2, 5, 4] x) => (y) {{ {nodes} }}", **weights)
    assert queries.costs(irimport.load(model))[""].multiply_adds == count


def test_weights_in_constant_nodes_count(tmp_path):
    model = parse(
        "g (float[1, 32] x) => (y) { w = Constant <value_float = 0.0> () y = MatMul (x, w) }"
    )
    tensor = onnx.numpy_helper.from_array(np.ones((32, 32), np.float32))
    model.graph.node[0].attribute[0].CopyFrom(onnx.helper.make_attribute("value", tensor))
    text = inspect(model, tmp_path)
    assert "1 constant (4.1 kB)" in text and "initializer" not in text and "1,024" in text


def test_the_graph_has_names_and_inferred_shapes(tmp_path):
    line = "%b: float32[n, 8, h, w] = Relu(%a)  # "
    (found,) = (
        each for each in inspect(blocks(), tmp_path, "--graph").splitlines() if line in each
    )
    assert "/stem/Relu" in found


def test_a_model_that_cannot_be_converted_is_still_shown(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = com.acme.Scale (x) }", com_acme=1)
    assert "Nothing is counted" in inspect(model, tmp_path)
    assert json.loads(inspect(model, tmp_path, "--json"))["parameters"] is None
