import numpy as np
import onnx
import pytest

import irimport
from irimport import DType, InvalidModelError, OnnxBuilder, SequenceType, TensorType
from tests.support.models import assert_gives, assert_same, run_written

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


def started(**options):
    builder = OnnxBuilder(**options)
    return builder, builder.input("x", "float32", ["batch", 3], doc="rows")


def assert_builds(builder, feeds, expected):
    proto = irimport.to_onnx(builder.model())
    onnx.checker.check_model(proto, full_check=True)
    assert_same(run_written(proto, feeds), expected)
    assert_gives(builder.model(), feeds, expected, targets=["numpy"])
    return proto


def test_a_model_has_its_names_types_and_doc_strings():
    builder, x = started(name="net", doc="a layer")
    array = np.arange(3000, dtype=np.float32).reshape(3, 1000)
    w = builder.initializer(array, "w", doc="weights")
    y = builder.node("MatMul", x, w, name="product", doc="x w")
    assert str(y.type) == "float32[batch, 1000]"
    assert np.shares_memory(w.initializer.numpy(), array)
    builder.output(builder.node("LeakyRelu", y, alpha=2), "y", doc="result")
    product = X @ array
    graph = assert_builds(builder, {"x": X}, [np.where(product < 0, 2 * product, product)]).graph
    described = [graph, graph.input[0], graph.value_info[0], graph.node[0], graph.output[0]]
    assert [(proto.name, proto.doc_string) for proto in described] == [
        ("net", "a layer"),
        ("x", "rows"),
        ("w", "weights"),
        ("product", "x w"),
        ("y", "result"),
    ]


def test_operands_and_attributes_are_written_as_python_has_them():
    builder, x = started()
    clipped = builder.node("Clip", x, None, np.float32(2))
    left, right = builder.node("Split", clipped, [1, 2], axis=1, outputs=["left", "right"])
    shape = builder.node("Constant", value=[-1])
    flat = builder.node("Reshape", builder.node("Cast", right, to=np.int32), shape)
    builder.output(builder.node("Transpose", left, perm=np.array([1, 0])))
    builder.output(flat, "flat")
    builder.output(builder.node("GreaterOrEqual", left, left), "same")
    builder.output(x, "copy")
    builder.output(flat, "again")
    flat = np.int32([-2, 2, 2, -6])
    assert_builds(builder, {"x": X}, [np.float32([[1, -4]]), flat, np.ones((2, 1), bool), X, flat])


def test_subgraphs_capture_outer_values():
    builder, x = started()
    positive = builder.input("positive", bool, [])
    body = builder.subgraph()
    body.input("i", "int64", [])
    body.output(body.input("go", "bool", []))
    total = body.input("total", "float32", ["batch", 3])
    then, otherwise = body.subgraph(), body.subgraph()
    then.output(x)
    otherwise.output(otherwise.node("Neg", x))
    step = body.node("If", positive, then_branch=then, else_branch=otherwise)
    body.output(body.node("Add", total, step))
    builder.output(builder.node("Loop", 3, None, x, body=body), "y", shape=["batch", 3])
    assert_builds(builder, {"x": X, "positive": np.array(True)}, [4 * X])
    assert_builds(builder, {"x": X, "positive": np.array(False)}, [-2 * X])


def test_sequences_and_other_domains():
    builder = OnnxBuilder(domains={"com.microsoft": 1})
    items = builder.input("items", SequenceType(TensorType(DType.FLOAT32, [2, 3])))
    custom = builder.node(
        "com.microsoft::QuickGelu", builder.node("SequenceAt", items, 1), alpha=0.0
    )
    assert custom.type is None
    builder.output(builder.node("Neg", builder.declare(custom, "float32", [2, 3])), "y")
    assert_builds(builder, {"items": [X, 2 * X]}, [-X])


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda b, x: b.node("Rleu", x), "Rleu node: opset 21 has no such operator"),
        (lambda b, x: b.node("Attention", x, x, x), "opset 21 has no such operator"),
        (lambda b, x: b.node("Add", x, name="sum"), 'Add node "sum": .*input size 1'),
        (lambda b, x: b.node("Relu", x, outputs=2), "output size 2"),
        (lambda b, x: b.node("Add", x, None), "marked single"),
        (lambda b, x: b.node("Add", x, np.int64([1])), "inconsistent type"),
        (lambda b, x: b.node("Not", x), "unsupported type"),
        (lambda b, x: b.node("MatMul", x, np.ones((4, 2), "f")), "Incompatible dimensions"),
        (lambda b, x: b.node("Elu", x, alfa=1), 'unknown attribute "alfa"; it has alpha'),
        (lambda b, x: b.node("Softmax", x, axis=1.5), 'attribute "axis" must be int, not 1.5'),
        (lambda b, x: b.node("Softmax", x, axis=2**70), "out of range"),
        (lambda b, x: b.node("Cast", x), "'to' is missing"),
        (lambda b, x: b.node("com.acme::Op", x), 'give domain "com.acme" a version'),
        (lambda b, x: b.node("Relu", x, outputs="x"), 'value called "x" already'),
        (lambda b, x: b.node("Relu", started()[1]), "belongs to another graph"),
        (lambda b, x: b.node("Add", x, [x]), "a list is not a tensor"),
        (lambda b, x: b.input("x", "float32", []), 'value called "x" already'),
        (lambda b, x: b.input("z", "float33", []), "not a dtype"),
        (lambda b, x: b.input("z", "float32", [-1]), "not a dimension"),
    ],
)
def test_a_wrong_addition_is_refused_and_changes_nothing(add, message):
    builder, x = started()
    with pytest.raises(InvalidModelError, match=message):
        add(builder, x)
    builder.output(builder.node("Neg", x), "y")
    graph = assert_builds(builder, {"x": X}, [-X]).graph
    assert (len(graph.node), len(graph.initializer)) == (1, 0)


def test_outputs_need_a_type_that_fits():
    builder, x = started()
    with pytest.raises(InvalidModelError, match="has no output"):
        builder.model()
    with pytest.raises(InvalidModelError, match=r"is float32\[batch, 3\], not float32\[2, 4\]"):
        builder.output(builder.node("Relu", x), shape=[2, 4])
    builder.output(builder.node("Reshape", x, builder.input("shape", "int64", [None])), "y")
    with pytest.raises(InvalidModelError, match='the rank of "y"'):
        builder.model()
