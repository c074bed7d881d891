"""The pass `float16`."""

import numpy as np
import pytest

import irimport
from irimport import DType
from irimport.core.graph import all_nodes
from tests.support import zoo
from tests.support.corpus import corpus_inputs, corpus_model, needs
from tests.support.models import default_session, parse, random_array, with_weights
from tests.support.sixteen_bits import MODELS, error_of, holding

pytestmark = pytest.mark.filterwarnings("ignore:pass .float16. found nothing")


def halved(model, options=""):
    return irimport.convert(model, passes=[f"float16{options}"])


def types_of(model, op_type):
    return [node.outputs[0].dtype for node in all_nodes(model.graph) if node.op_type == op_type]


def in_onnxruntime(model, inputs):
    feeds = dict(zip((value.name for value in model.graph.inputs), inputs, strict=True))
    return default_session(irimport.to_onnx(model), feeds)


def perceptron():
    return with_weights(
        """net (float[n, 8] x) => (y) {
            h = Gemm (x, first, bias)
            a = Relu (h)
            y = MatMul (a, second)
        }""",
        first=(8, 8),
        bias=(8,),
        second=(8, 2),
    )


def test_weights_and_arithmetic_are_halved_and_the_ends_are_not():
    graph = halved(perceptron()).graph
    assert {v.name: v.dtype for v in graph.initializers} == dict.fromkeys(
        ["first", "bias", "second"], DType.FLOAT16
    )
    assert [(v.name, v.dtype) for v in (*graph.inputs, *graph.outputs)] == [
        ("x", DType.FLOAT32),
        ("y", DType.FLOAT32),
    ]
    assert [node.op_type for node in graph.nodes] == ["cast", "linear", "relu", "matmul", "cast"]


@pytest.mark.parametrize("suffix", [".irm", ".onnx", ".tflite"])
def test_each_file_holds_the_halved_weights(suffix, tmp_path):
    model = with_weights("net (float[1, 256] x) => (y) { y = MatMul (x, w) }", w=(256, 256))
    x, path = random_array((1, 256)), tmp_path / f"half{suffix}"
    irimport.save(halved(model), path)
    assert path.stat().st_size < 256 * 256 * 2.1
    assert error_of(irimport.build(path)(x), irimport.build(model)(x)) < 2e-3


@pytest.mark.parametrize("make", MODELS)
def test_what_16_bits_cannot_hold_stays_in_float32(make):
    model, inputs = make()
    expected, converted = irimport.build(model)(*inputs), halved(model)
    for target in ("numpy", "primitives"):
        assert error_of(irimport.build(converted, target)(*inputs), expected) < 3e-3
    assert error_of(in_onnxruntime(converted, inputs)[0], expected) < 3e-3


@pytest.mark.parametrize(
    ("body", "x"),
    [
        ("eps = Constant <value_float = 1e-12> () n = Abs (h) d = Max (n, eps) y = Div (h, d)", 0),
        ("eps = Constant <value_float = 1e-9> () s = Add (h, eps) y = Log (s)", 0),
        ("e = Exp (h) s = ReduceSum (e) y = Div (e, s)", 20),
        ("three = Constant <value_float = 3.0> () p = Pow (h, three) y = Sqrt (p)", 100),
        ("y = BatchNormalization (h, ones, ones, ones, variance)", 3000),
        ("y = MatMul (h, tiny)", 1000),
    ],
)
def test_a_result_that_would_leave_the_range_is_float32(body, x):
    model = holding(
        f"net (float[1, 2] x) => (y) {{ h = MatMul (x, w) {body} }}",
        w=np.eye(2, dtype=np.float32),
        ones=np.ones(2, np.float32),
        variance=np.float32([1e6, 2]),
        tiny=np.full((2, 2), 1e-8, np.float32),
    )
    x, converted = np.float32([[x, 1]]), halved(model)
    assert types_of(converted, "matmul")[0] is DType.FLOAT16
    assert error_of(irimport.build(converted)(x), irimport.build(model)(x)) < 1e-3


def test_an_additive_mask_that_is_an_input_keeps_its_range():
    text = "net (float[1, 1, 2, 4] x, float[2, 2] mask) => (y) { y = Attention (x, x, x, mask) }"
    model = parse(text, 23)
    inputs = random_array((1, 1, 2, 4)), np.float32([[0, -3e38], [-3e38, -3e38]])
    assert error_of(irimport.build(halved(model))(*inputs), irimport.build(model)(*inputs)) < 2e-3


def test_keep_holds_a_layer_and_its_residual_stream_in_float32():
    text = """net (float[1, 2] x) => (y) {
        ["/up/MatMul"] h = MatMul (x, up)
        ["/ffn/down/MatMul"] large = MatMul (h, down)
        ["/Add"] stream = Add (h, large)
        ["/norm/Norm"] normal = LayerNormalization (stream, ones)
        ["/head/MatMul"] y = MatMul (normal, head)
    }"""
    scaled = {name: np.diag(np.float32([900, 1])) for name in ("up", "down", "head")}
    model, x = holding(text, ones=np.ones(2, np.float32), **scaled), np.ones((1, 2), np.float32)
    assert np.isnan(irimport.build(halved(model))(x)).all()
    kept = halved(model, ":keep=*.down")
    assert types_of(kept, "matmul") == [DType.FLOAT16, DType.FLOAT32, DType.FLOAT16]
    assert error_of(irimport.build(kept)(x), irimport.build(model)(x)) < 1e-3
    with pytest.raises(irimport.InputError, match='no module or node is called "dwon"'):
        halved(model, ":keep=dwon")


def test_onnxruntime_loads_a_product_of_a_transposed_batch():
    model = with_weights(
        """net (float[n, 16] x) => (y) {
            shape = Constant <value_ints = [-1, 4, 4]> ()
            a = Tanh (x)
            steps = Reshape (a, shape)
            batch_first = Transpose <perm = [1, 0, 2]> (steps)
            y = MatMul (batch_first, w)
        }""",
        w=(4, 4),
    )
    x = random_array((3, 16))
    assert error_of(in_onnxruntime(halved(model), [x])[0], irimport.build(model)(x)) < 2e-3


def test_sequences_and_a_loop_that_never_starts():
    model = with_weights(
        """net (seq(float[2]) s, float[0, 2] none) => (y, rows) {
            x = ConcatFromSequence <axis = 0, new_axis = 1> (s)
            y = MatMul (x, w)
            scanned = Scan (none) <num_scan_inputs = 1, body = b (r) => (o) { o = MatMul (r, w) }>
            rows = Mul (scanned, w0)
        }""",
        w=(2, 2),
        w0=(2,),
    )
    inputs = [np.ones(2, np.float32)], np.zeros((0, 2), np.float32)
    y, rows = irimport.build(halved(model))(*inputs)
    assert error_of(y, irimport.build(model)(*inputs)[0]) < 1e-3
    assert (rows.dtype, rows.shape) == (np.float32, (0, 2))


@pytest.mark.parametrize(
    "model",
    [
        parse("net (int64[2] x) => (y) { y = Neg (x) }"),
        parse("net (double x) => (y) { y = Neg (x) }"),
    ],
)
def test_it_says_when_there_is_nothing_to_halve(model):
    with pytest.warns(UserWarning, match="it needs a model that computes in float32"):
        halved(model)


def test_a_second_time_finds_nothing_to_do():
    with pytest.warns(UserWarning, match="found nothing to do"):
        halved(halved(perceptron()))


@pytest.mark.slow
def test_minilm_with_a_padded_batch():
    path, feeds = corpus_model("minilm"), corpus_inputs("minilm")[-1]
    feeds["attention_mask"][0, 3:] = 0
    converted = halved(path)
    assert set(types_of(converted, "linear")) == {DType.FLOAT16}
    inputs, expected = [feeds[v.name] for v in converted.graph.inputs], default_session(path, feeds)
    for y in (irimport.build(converted)(*inputs), in_onnxruntime(converted, inputs)[0]):
        np.testing.assert_allclose(y, expected[0], rtol=0, atol=0.05)


@pytest.mark.parametrize("name", zoo.ZOO)
def test_the_zoo(name):
    needs("torch")
    converted = halved(zoo.zoo_model(name))
    weights = [v for v in converted.graph.initializers if v.in_checkpoint and v.dtype.is_float]
    assert sum(v.size * v.dtype.bits for v in weights) < 16.5 * sum(v.size for v in weights)
    # VITS rounds its durations up. One of the second set is 0.9999, which its own `.half()` flips.
    inputs, expected = zoo.zoo_case(name).data_sets[name != "vits"]
    results = irimport.build(converted)(*inputs)
    for ys in (results if len(expected) > 1 else [results], in_onnxruntime(converted, inputs)):
        assert max(map(error_of, ys, expected)) < 0.01
