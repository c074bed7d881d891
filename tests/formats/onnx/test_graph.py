import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irimport
from irimport import DType, InvalidModelError, Kind, OperandDef, TensorType
from irimport.formats.onnx.format import ONNX
from tests.support.models import parse


def attribute_of(proto):
    model = parse("g () => (y) { y = com.acme.Op () }", com_acme=1)
    model.graph.node[0].attribute.append(proto)
    return irimport.load(model).graph.nodes[0].attributes["a"]


def tensor(*items):
    return numpy_helper.from_array(np.array(items))


SPARSE = helper.make_sparse_tensor(tensor(7), tensor(1), [3])
GRAPH = helper.make_graph([], "inner", [], [])
TYPE = helper.make_tensor_type_proto(onnx.TensorProto.INT8, [2, None])


def plain(value):
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if isinstance(value, irimport.IRTensor):
        return value.numpy().tolist()
    return value.name if isinstance(value, irimport.IRGraph) else value


KINDS = [
    (Kind.FLOAT, 0.5, 0.5),
    (Kind.INT, -(2**63), -(2**63)),
    (Kind.STRING, "né", "né"),
    (Kind.TENSOR, tensor(1, 2), [1, 2]),
    (Kind.SPARSE_TENSOR, SPARSE, [0, 7, 0]),
    (Kind.GRAPH, GRAPH, "inner"),
    (Kind.TYPE, TYPE, TensorType(DType.INT8, [2, None])),
]


@pytest.mark.parametrize(("kind", "given", "expected"), KINDS)
def test_all_fourteen_attribute_kinds(kind, given, expected):
    one = attribute_of(helper.make_attribute("a", given))
    many = attribute_of(helper.make_attribute("a", [given, given]))
    assert (one.kind, plain(one.value)) == (kind, expected)
    assert (many.kind, plain(many.value)) == (Kind(f"{kind}s"), [expected, expected])
    with pytest.raises(InvalidModelError, match=f"is {kind}s, not {kind}"):
        many.expect(kind)


def test_bytes_that_are_not_utf8_survive():
    assert attribute_of(helper.make_attribute("a", b"\xff\0\xc3")).as_bytes() == b"\xff\0\xc3"


def test_an_unknown_kind_is_reported_by_its_number():
    field_20_is_99 = b"\xa0\x01\x63"
    proto = onnx.AttributeProto.FromString(b"\x0a\x01a" + field_20_is_99)
    with pytest.raises(InvalidModelError, match='"a" has unknown kind 99'):
        attribute_of(proto)


def test_types():
    graph = irimport.load(
        parse("""g (float[] a, float b, float[n, ?, 0] c, seq(int64[2]) d, optional(seq(bool)) e,
                    map(string, double) f, sparse_tensor(float[2]) s) => (a) {}""")
    ).graph
    assert [str(value.type) for value in graph.inputs] == [
        "float32[...]",
        "float32[]",
        "float32[n, ?, 0]",
        "sequence<int64[2]>",
        "optional<sequence<bool[]>>",
        "map<string, float64[]>",
        "sparse<float32[2]>",
    ]


@pytest.mark.parametrize("name", ["?", "*", "None", "unk", "Dynamic"])
def test_dimensions_without_a_real_name_are_unrelated(name):
    model = parse("g (float[a, b, c] x) => (y) { y = Relu (x) }")
    first, second, third = model.graph.input[0].type.tensor_type.shape.dim
    first.dim_param = second.dim_param = name
    third.dim_value = -1
    assert irimport.build(model)(np.ones((1, 2, 3), np.float32)).shape == (1, 2, 3)


def test_functions_and_metadata():
    proto = parse(
        """g (float x) => (y) { y = local.F (x) }
        <domain: "local", opset_import: ["": 13]>
        F <slope: float = 0.5, other> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""",
        local=1,
    )
    proto.producer_name, proto.doc_string = "maker", "about"
    helper.set_model_props(proto, {"key": "value"})
    model = irimport.load(proto)
    (function,) = model.functions
    assert (function.domain, function.name, function.opsets) == ("local", "F", {"": 13})
    assert function.attributes["slope"].as_float() == 0.5
    assert function.attributes["other"] is None
    assert function.body.nodes[0].attributes["alpha"].reference == "slope"
    metadata = model.metadata
    assert (metadata.producer, metadata.doc) == ("maker", "about")
    assert metadata.properties == {"key": "value"}


def test_an_opset_declared_twice_counts_at_its_highest():
    model = parse("g (float[2, 2, 2] x) => (y) { y = Softmax (x) }", opset=13, com_unused=7)
    model.opset_import.append(helper.make_opsetid("ai.onnx", 11))
    assert (irimport.build(model)(np.zeros((2, 2, 2), np.float32)) == 0.5).all()


def test_schemas():
    assert [d.version for d in ONNX.definitions("", "Softmax")] == [1, 11, 13]
    gemm = ONNX.definition("", "Gemm", 12)
    assert (gemm.version, gemm.inputs[2]) == (11, OperandDef("C", optional=True))
    assert (gemm.attributes["alpha"].kind, gemm.attributes["alpha"].default) == (Kind.FLOAT, 1.0)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Relu (y)  y = Relu (a)", 'cycle: "a" -> "y" -> "a"'),
        ("y = Relu (y)", 'cycle: "y" -> "y"'),
        ('y = Clip (x, "", y)', 'cycle: "y" -> "y"'),
        (
            "y = If (x) <then_branch = t () => (y) {}, else_branch = e () => (x) {}>",
            'cycle: "y" -> "y"',
        ),
        ("y = Add (x, z)", 'node "y" reads the undefined value "z"'),
        ("a = Relu (x)", 'the graph returns the undefined value "y"'),
        ("y = Relu (x)  y = Neg (x)", 'value "y" is defined twice'),
        ("y = Elu <alpha = 1.0, alpha = 2.0> (x)", "sets an attribute twice"),
    ],
)
def test_an_unsound_graph_is_refused_on_loading(nodes, message):
    with pytest.raises(InvalidModelError, match=message):
        irimport.load(parse(f"g (float x) => (y) {{ {nodes} }}"))


def test_nodes_share_attributes_only_if_they_are_the_very_same():
    slopes = [0.0, -0.0, 0.0]
    nodes = [
        onnx.helper.make_node("LeakyRelu", ["x"], [f"y{index}"], alpha=slope)
        for index, slope in enumerate(slopes)
    ]
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    model = onnx.helper.make_model(onnx.helper.make_graph(nodes, "slopes", [x], []))
    loaded = irimport.load(model).graph.nodes
    assert [repr(node.attributes["alpha"].value) for node in loaded] == ["0.0", "-0.0", "0.0"]
    assert loaded[0].attributes is loaded[2].attributes


def test_subgraphs_that_nest_too_deeply():
    model = parse("g (bool c) => (c) {}")
    graph = model.graph
    for _ in range(400):
        graph = graph.node.add(op_type="If", input=["c"]).attribute.add(name="a", type=5).g
    for source in (model, model.SerializeToString()):
        with pytest.raises(irimport.LimitError, match="subgraphs nest"):
            irimport.load(source)
