"""Quantized models keep their integers, by TFLite's quantization specification."""

import numpy as np
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

import irimport
from irimport import DType, Tensor, ops
from tests.mappings.tflite.cases import elementwise, layers, stateful
from tests.support.litert import made_up, operators, run, traced, written
from tests.support.models import SAMPLE, SAMPLE_INPUTS, oracle, random_array, with_weights
from tests.support.quantizing import quantize_statically
from tests.support.tflite_files import assert_close, file_of

IMAGES = np.load(SAMPLE_INPUTS)["image"]
UINT8 = {"activation_type": QuantType.QUInt8}
FORMS = {
    "qdq": ("QDQ", {"per_channel": True}),
    "qoperator": ("QOperator", {"per_channel": True, **UINT8}),
    "uint8": ("QDQ", {"weight_type": QuantType.QUInt8, **UINT8}),
}


@pytest.fixture(scope="module", params=FORMS)
def quantized(request, tmp_path_factory):
    path, (format_, options) = tmp_path_factory.mktemp("int8") / "m.onnx", FORMS[request.param]
    quantize_statically(SAMPLE, path, [{"image": IMAGES}], format_, **options)
    return path


def test_layers_are_int8_with_symmetric_weights(quantized):
    data = written(quantized)
    found = [
        n for n in irimport.load(data).graph.nodes if n.op_type in ("CONV_2D", "FULLY_CONNECTED")
    ]
    assert len(found) > 1
    for node in found:
        x, weight, bias = node.inputs
        assert [v.type.dtype for v in (x, weight, bias)] == [DType.INT8, DType.INT8, DType.INT32]
        assert not any(weight.quantization.zero_points) and weight.initializer.numpy().min() > -128
        assert node.op_type != "CONV_2D" or len(weight.quantization.scales) == weight.type.shape[0]
    expected = irimport.build(quantized)(IMAGES)  # onnxruntime's QLinearConv can saturate.
    for kernels in ("xnnpack", "builtin"):
        assert np.abs(run(data, [[IMAGES]], kernels)[0][0] - expected).max() < 0.03


def test_integer_ends_need_no_conversion(quantized):
    model = irimport.convert(quantized, passes=["quantized:ends=true", "channels_last:ends=true"])
    graph = irimport.load(written(model)).graph
    for ours, theirs in zip(
        (*graph.inputs, *graph.outputs), (*model.graph.inputs, *model.graph.outputs), strict=True
    ):
        assert (ours.type.dtype, ours.quantization) == (theirs.dtype, theirs.quantization)
    assert graph.inputs[0].type.dtype is DType.INT8 and graph.nodes[0].op_type != "QUANTIZE"
    inputs = made_up(model, batch=2)
    assert_close(run(written(model), [inputs])[0], [irimport.build(model)(*inputs)], 4, 0.03)


def test_a_quantized_model_runs_in_micro(quantized):
    data = written(quantized, "micro", dims={"batch": 1})
    (expected,) = oracle(str(quantized), {"image": IMAGES[:1]})
    assert np.abs(run(data, [[IMAGES[:1]]], "micro")[0][0] - expected).max() < 0.03


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
def test_a_dynamically_quantized_model_is_a_dynamic_range_one(weight_type, tmp_path):
    model = with_weights(
        "g(float[n, 5, 32] x) => (float[n, 5, 16] y) { p = MatMul(x, w) y = Add(p, b) }",
        w=(32, 16),
        b=(16,),
    )
    quantize_dynamic(model, tmp_path / "m.onnx", weight_type=weight_type)
    data, x = written(tmp_path / "m.onnx"), random_array((2, 5, 32))
    (node,) = irimport.load(data).graph.nodes
    assert [value.type.dtype for value in node.inputs[:2]] == [DType.FLOAT32, DType.INT8]
    (expected,) = oracle(model, {"x": x})
    assert np.abs(run(data, [[x]])[0][0] - expected).max() < 0.02 * np.abs(expected).max()


def test_a_weight_alone_does_not_round_the_data():
    steps = np.random.default_rng(0).integers(-127, 128, (32, 16)).astype(np.int8)

    def layer(x):
        return x @ ops.dequantize(ops.weight(Tensor(steps), "w"), ops.constant(np.float32(0.01)))

    data, x = written(traced(layer, [2, 32])), random_array((2, 32))
    assert operators(data) == {"DEQUANTIZE": 1, "FULLY_CONNECTED": 1}
    assert np.allclose(run(data, [[x]])[0][0], x @ steps * 0.01, atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_blocks_stay_int4(sign):
    rng = np.random.default_rng(0)
    packed = rng.integers(0, 256, (64, 8, 16)).astype(np.uint8)
    scales = sign * rng.uniform(0.01, 0.02, (64, 8)).astype(np.float32)

    def layer(x):
        stored = (ops.weight(Tensor(each), "w") for each in (packed, scales))
        return ops.block_quantized_linear(x, *stored, bits=4, depth=256)

    model, x = traced(layer, ["n", 256]), random_array((3, 256))
    data, expected = written(model), irimport.build(model)(x)
    assert len(data) < 1.5 * packed.nbytes and (sign < 0 or operators(data).total() == 1)
    assert np.abs(run(data, [[x]])[0][0] - expected).max() < 0.02 * np.abs(expected).max()
    assert np.allclose(irimport.build(data)(x), expected, atol=3e-3)


_KEPT = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "ADD", "SUB", "MUL"),
    *("MEAN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "LOGISTIC", "TANH", "SOFTMAX", "LEAKY_RELU"),
)
INT8_CASES = [
    case
    for case in (*elementwise.CASES, *layers.CASES)
    if case.net.nodes[-1].op_type in _KEPT
    and {x.data.dtype for x in (*case.net.inputs, *case.net.outputs)} == {np.dtype(np.int8)}
    and case.net.outputs[0].scale is not None
]


@pytest.mark.parametrize("case", INT8_CASES, ids=lambda case: case.id)
def test_an_int8_operator_is_written_again_with_the_same_integers(case):
    source, calls = file_of(case.net), [[x.data for x in case.net.inputs]]
    data = written(source)
    assert "DEQUANTIZE" not in operators(data)
    assert_close(run(data, calls, "reference")[0], run(source, calls, "reference")[0])


@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_a_dynamic_range_layer_is_written_again_as_one(name):
    case = next(case for case in layers.CASES if case.id == f"{name}-float32-int8")
    source, calls = file_of(case.net), [[x.data for x in case.net.inputs]]
    assert operators(written(source)).keys() - {"RESHAPE"} == {name}
    assert_close(run(written(source), calls)[0], run(source, calls)[0], tolerance=0.03)


def test_a_table_of_hard_swish_is_that_operator_again():
    hard_swish = next(case for case in elementwise.CASES if case.id == "HARD_SWISH-int8")
    assert operators(written(file_of(hard_swish.net))) == {"HARD_SWISH": 1}


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in stateful.CASES
        if all(x.data.dtype == "f4" for x in case.net.outputs) and "int" not in case.id
    ],
    ids=lambda case: case.id,
)
def test_state_stays_state(case):
    source = file_of(case.net)
    calls = [[np.roll(x.data, shift) for x in case.net.inputs] for shift in range(3)]
    built, data = irimport.build(source), written(source)
    assert len(irimport.load(data).state) == len(irimport.load(source).state)
    for actual, inputs in zip(run(data, calls), calls, strict=True):
        expected = built(*inputs)
        assert_close(actual, expected if isinstance(expected, tuple) else [expected], 0, 1e-4)


def greatest_weight(depth):
    steps = ops.weight(Tensor(np.full((depth, 2), 127, np.int8)), "w")
    return ops.dequantize(steps, ops.constant(np.float32(1)))


@pytest.mark.parametrize(
    ("dtype", "size", "function"),
    [
        (np.int8, "n", lambda x: x @ ops.transpose(x, perm=[1, 0])),
        (np.int8, 200_000, lambda x: x @ ops.transpose(x, perm=[1, 0])),
        (np.int8, 200_000, lambda x: ops.linear(x, greatest_weight(200_000))),
        (np.int16, "n", lambda x: ops.reduce_mean(x, axes=[1])),
        (np.int16, 200_000, lambda x: ops.reduce_mean(x, axes=[1])),
    ],
)
def test_long_sums_do_not_wrap_around(dtype, size, function):
    x = np.full((1, 200_000), np.iinfo(dtype).max, dtype)
    zero = dtype(-128 if dtype is np.int8 else 0)

    def model(x):
        y = function(ops.dequantize(x, ops.constant(np.float32(1)), ops.constant(zero)))
        scale = ops.constant(np.float32(2e8 if dtype is np.int8 else 1))
        return ops.quantize(y, scale, dtype=x.dtype)

    graph = traced(model, irimport.TensorType(DType.from_numpy(x.dtype), [1, size]))
    for kernels in ("xnnpack", "builtin"):
        assert_close(run(written(graph), [[x]], kernels)[0], [irimport.build(graph)(x)], 1)
