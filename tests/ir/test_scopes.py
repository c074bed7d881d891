"""Nodes know the modules that they came from, through every pass and in an .irm."""

import onnx.parser

import irimport
from irimport import Scope
from tests.support.models import parse


def paths(model):
    return ["/".join(level.name for level in node.scope) for node in model.graph.walk()]


def test_scopes_from_names_survive_fusion_decomposition_and_a_file(tmp_path):
    source = parse("""g (float[2] x) => (y) <float[2] "head.0.bias" = {1, 2}> {
        ["/stage/stage.1/act/Sigmoid"] s = Sigmoid (x)
        ["/stage/stage.1/act/Mul"] m = Mul (x, s)
        y = Add (m, "head.0.bias")
    }""")
    assert paths(irimport.convert(source)) == ["stage/1/act", "head/0"]
    decomposed = irimport.convert(source, "primitives")
    irimport.save(decomposed, tmp_path / "m.irm")
    found = paths(irimport.load(tmp_path / "m.irm"))
    assert len(found) > 4
    assert found == ["stage/1/act"] * (len(found) - 1) + ["head/0"]


def test_pytorchs_notes_give_names_and_classes():
    source = parse("g (float[2] x) => (y) { y = Relu (x) }")
    note = ": m.Net/block: m.Block/block.act: torch.nn.ReLU/relu: aten.relu.default"
    source.graph.node[0].metadata_props.add(key="namespace", value=note)
    assert irimport.load(source).graph.nodes[0].metadata == {"namespace": note}
    (node,) = irimport.convert(irimport.extract(source)).graph.nodes
    assert node.scope == (Scope("block", "m.Block"), Scope("act", "torch.nn.ReLU"))


def test_calls_of_one_function_are_told_apart():
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "f": 1]>
    g (float[2] x) => (y) { a = f.Twice (x)  y = f.Twice (a) }
    <domain: "f", opset_import: ["": 21, "f": 1]>
    Twice (x) => (y) { ["one"] a = f.Once (x)  ["one"] y = f.Once (a) }
    <domain: "f", opset_import: ["": 21]> Once (x) => (y) { y = Sin (x) }""")
    model = irimport.convert(source)
    assert paths(model) == ["Twice/one", "Twice/one_1", "Twice_1/one", "Twice_1/one_1"]
    assert [level.class_name for level in model.graph.nodes[0].scope] == ["Twice", "Once"]


def test_a_branch_is_in_the_scope_of_its_node():
    source = parse("""g (float[2] x, bool c) => (y) {
        ["/gate/If"] y = If (c) <
            then_branch = t () => (a) { a = Exp (x) },
            else_branch = e () => (b) { ["/gate/other/Neg"] b = Neg (x) }>
    }""")
    assert paths(irimport.convert(source)) == ["gate", "gate", "gate/other"]
