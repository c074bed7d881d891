"""One suite for every implementation of the interfaces: the concrete graph and the ONNX backend."""

import numpy as np
import pytest

import irimport
from irimport import DType, InputError, InvalidModelError, Kind, TensorType, dims
from irimport.ir import Attribute, Graph, GraphValue, Model, Node, Tensor, topological_order
from tests.support.models import parse

TEXT = """
main (float[batch, 2] x, bool flag) => (float[batch, 2] y) <float[2] w = {1.5, 2}> {
    [choose] y = If (flag) <
        then_branch = taken () => (t) { t = Mul (clipped, w) },
        else_branch = other () => (e) { e = Identity (x) }>
    [leak] leaked = LeakyRelu <alpha = 0.25> (x)
    [clip] clipped = Clip (leaked, , )
}
"""


def from_onnx():
    proto = parse(TEXT)
    del proto.graph.node[2].input[1:]
    proto.graph.node[2].input.append("")
    return irimport.load(proto)


def by_hand():
    matrix = TensorType(DType.FLOAT32, [dims.symbol("batch"), 2])
    x, flag = GraphValue("x", matrix), GraphValue("flag", TensorType(DType.BOOL, []))
    data = Tensor(np.array([1.5, 2], np.float32), "w")
    w, y = GraphValue("w", data.type, data), GraphValue("y", matrix)
    leaked, clipped, t, e = map(GraphValue, ["leaked", "clipped", "t", "e"])
    branches = {
        "then_branch": Graph([], [t], [Node("Mul", [clipped, w], [t])], name="taken"),
        "else_branch": Graph([], [e], [Node("Identity", [x], [e])], name="other"),
    }
    graphs = {name: Attribute(name, Kind.GRAPH, graph) for name, graph in branches.items()}
    alpha = {"alpha": Attribute("alpha", Kind.FLOAT, 0.25)}
    nodes = [
        Node("If", [flag], [y], graphs, name="choose"),
        Node("LeakyRelu", [x], [leaked], alpha, name="leak"),
        Node("Clip", [leaked, None], [clipped], name="clip"),
    ]
    return Model("onnx", Graph([x, flag], [y], nodes, [w], "main"), {"": 21})


@pytest.fixture(params=[from_onnx, by_hand])
def model(request):
    return request.param()


def names(items):
    return [item.name for item in items]


def test_model(model):
    assert (model.format, dict(model.opsets), list(model.functions)) == ("onnx", {"": 21}, [])


def test_inputs_and_outputs_have_types(model):
    assert [(v.name, str(v.type)) for v in (*model.graph.inputs, *model.graph.outputs)] == [
        ("x", "float32[batch, 2]"),
        ("flag", "bool[]"),
        ("y", "float32[batch, 2]"),
    ]
    assert model.graph.value("leaked").type is None


def test_initializer(model):
    (w,) = model.graph.initializers
    tensor = w.initializer
    assert (w.producer, tensor.dtype, tensor.shape, tensor.nbytes) == (None, DType.FLOAT32, (2,), 8)
    assert tensor.numpy().tolist() == [1.5, 2]
    assert tensor.packed().tobytes() == b"\0\0\xc0\x3f\0\0\0\x40"


def test_a_value_is_one_object_everywhere(model):
    graph = model.graph
    leaked = graph.value("leaked")
    assert leaked.producer is graph.node("leak")
    assert list(graph.node("clip").inputs) == [leaked, None]


def test_consumers_count_captures(model):
    graph = model.graph
    assert names(graph.consumers(graph.value("x"))) == ["choose", "leak"]
    assert names(graph.consumers(graph.value("y"))) == []
    assert [names(g.captures) for g in graph.node("choose").subgraphs] == [["clipped", "w"], ["x"]]


def test_order(model):
    assert names(model.graph.nodes) == ["choose", "leak", "clip"]
    assert names(topological_order(model.graph)) == ["leak", "clip", "choose"]
    assert [n.op_type for n in model.graph.walk()] == ["If", "Mul", "Identity", "LeakyRelu", "Clip"]


def test_an_attribute_refuses_the_wrong_kind(model):
    alpha = model.graph.node("leak").attributes["alpha"]
    assert (alpha.kind, alpha.as_float()) == (Kind.FLOAT, 0.25)
    with pytest.raises(InvalidModelError, match='"alpha" is float, not int'):
        alpha.as_int()


def test_unknown_names(model):
    with pytest.raises(InputError, match='no value called "t"'):
        model.graph.value("t")
    with pytest.raises(InputError, match='no node called "x"'):
        model.graph.node("x")


def test_text_form(model):
    assert str(model).splitlines() == [
        "graph main(%x: float32[batch, 2], %flag: bool[]) {",
        "  %w = float32[2] [1.5, 2]",
        "  %y: float32[batch, 2] = If(%flag)",
        "    then_branch() {",
        "      %t = Mul(%clipped, %w)",
        "      return %t",
        "    }",
        "    else_branch() {",
        "      %e = Identity(%x)",
        "      return %e",
        "    }",
        "  %leaked = LeakyRelu(%x, alpha=0.25)",
        "  %clipped = Clip(%leaked, _)",
        "  return %y",
        "}",
    ]
