import numpy as np
import pytest
from onnx import helper

from tests.support.models import assert_matches_oracle, node_model, random_array

OVERHANGING = {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1}


@pytest.fixture(params=[np.uint8, np.int8])
def codes(request):
    """Makes codes, a scale and a zero point. The scales are such that no result is a tie."""
    rng = np.random.default_rng(0)

    def make(*shape):
        x = rng.integers(0, 256, shape).astype(request.param)
        zero = np.array(rng.integers(-9, 9) + np.iinfo(request.param).min + 128, request.param)
        return [x, np.float32(rng.uniform(0.02, 0.05)), zero]

    return make


def check(op_type, inputs, **options):
    scalars = [index for index, x in enumerate(inputs) if x is not None and x.ndim == 0]
    model = node_model(f"com.microsoft::{op_type}", inputs, opset=1, constants=scalars, **options)
    assert_matches_oracle(*model)


@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_arithmetic(op_type, codes):
    check(op_type, [*codes(2, 3, 4), *codes(3, 1), *codes()[1:]], dynamic=True)


def test_ties_in_a_sum_go_to_even_codes():
    step = np.float32(2 / 255)
    a = [np.arange(-128, 128).astype(np.int8), step, np.int8(0)]
    check("QLinearAdd", [*a, np.int8(127), step / 2, np.int8(-128), step, np.int8(-127)])


@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 3], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "channels_last": 1}),
        ("QLinearAveragePool", OVERHANGING),
        ("QLinearAveragePool", OVERHANGING | {"pads": [1, 0, 1, 1], "channels_last": 1}),
    ],
)
def test_one_operand(op_type, options, codes):
    check(op_type, [*codes(2, 3, 4, 5), *codes()[1:]], dynamic=True, **options)


@pytest.mark.parametrize("opset", [12, 13])
def test_softmax(opset, codes):
    x = codes(2, 3, 4)
    result = [np.float32(1 / 256), np.array(np.iinfo(x[0].dtype).min, x[0].dtype)]
    model, feeds = node_model(
        "com.microsoft::QLinearSoftmax", [*x, *result], opset=1, constants=range(1, 5), axis=1
    )
    model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    assert_matches_oracle(model, feeds)


def test_selecting_and_joining(codes):
    flags = random_array((2, 3), np.bool_)
    check("QLinearWhere", [flags, *codes(2, 3), *codes(3), *codes()[1:]])
    check("QLinearConcat", [*codes()[1:], *codes(2, 3), *codes(2, 1)], axis=-1)


@pytest.mark.parametrize("stays_real", [False, True])
def test_gemm(stays_real, codes):
    b = [random_array((5, 4), np.int8), np.abs(random_array(5)), random_array(5, np.int8)]
    inputs = [*codes(4, 3), *b, random_array(5, np.int32), *([] if stays_real else codes()[1:])]
    check("QGemm", inputs, alpha=0.1, transA=1, transB=1)
