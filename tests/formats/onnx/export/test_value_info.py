"""Leaving the types of inner values out of a written model."""

import numpy as np
import onnx
import pytest

import irimport
from tests.support.commands import command
from tests.support.models import SAMPLE, parse, random_array
from tests.support.writing import assert_alike

BRANCHES = parse("""g (float[n] x, bool c) => (float[n] y) {
    a = Sin(x)
    y = If(c) <
        then_branch = t () => (float[n] p) { u = Cos(a) p = Abs(u) },
        else_branch = e () => (float[n] q) { v = Exp(a) q = Neg(v) }>
}""")


def declared(proto):
    graphs = [proto.graph, *(a.g for node in proto.graph.node for a in node.attribute)]
    return sum(len(graph.value_info) for graph in graphs)


@pytest.mark.parametrize("read", [irimport.load, irimport.convert])
def test_only_inputs_and_outputs_keep_their_types(read):
    assert declared(irimport.to_onnx(irimport.convert(BRANCHES))) == 3
    proto = irimport.to_onnx(read(BRANCHES), value_info=False)
    onnx.checker.check_model(proto, full_check=True)
    assert declared(proto) == 0
    assert_alike(BRANCHES, proto, {"x": random_array(3), "c": np.array(True)})


def test_the_command(tmp_path):
    assert command("convert", SAMPLE, "-o", tmp_path / "m.onnx", "--no-value-info").code == 0
    assert declared(onnx.load(tmp_path / "m.onnx")) == 0
    assert command("convert", SAMPLE, "-o", tmp_path / "m.irm", "--no-value-info").code == 2
