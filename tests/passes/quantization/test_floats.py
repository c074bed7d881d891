"""The pass `dequantize`."""

import numpy as np
import pytest

import irimport
from irimport import DType
from tests.support.codes import CASES, codes
from tests.support.graphs import traced
from tests.support.models import node_model, parse, random_array
from tests.support.quantizing import assert_within_a_code, op_types, qdq_model, with_arrays
from tests.support.simplifying import transformed, weight_names


def has_float_weights(model):
    weights = [value for value in model.graph.initializers if value.is_weight]
    return bool(weights) and all(value.dtype is DType.FLOAT32 for value in weights)


@pytest.mark.parametrize("before", [[], ["quantized"], ["quantized", "channels_last"]])
@pytest.mark.parametrize(
    ("body", "layer"),
    [
        ("c = Conv(x, w, b)\n y = Relu(c)", "conv"),
        ("y = ConvTranspose(x, w_turned, b)", "conv_transpose"),
        ("p = MatMul(x, m)\n y = Add(p, b)", "linear"),
    ],
)
def test_layers_get_float_weights(body, layer, before):
    after = assert_within_a_code(qdq_model(body), [*before, "dequantize"])
    assert op_types(after).count("dequantize") == 1 and layer in op_types(after)
    assert has_float_weights(after)


@pytest.mark.parametrize("name", ["conv", "depthwise", "conv_transpose", "matmul"])
def test_zero_points_for_each_channel(name):
    emit, inputs = CASES[name](np.int8, "fixed32")
    model = traced(emit, *inputs)
    after = irimport.convert(model, passes=["dequantize"])
    assert not any(kind.startswith("quantized") for kind in op_types(after))
    expected, actual = (irimport.build(each)(*inputs).astype(int) for each in (model, after))
    assert np.abs(actual - expected).max() <= 1


@pytest.mark.parametrize(
    ("op_type", "weights", "options"),
    [
        ("MatMulNBits", [(5, 2, 8), 10], {"block_size": 16}),
        ("MatMulBnb4", [80, 10], {"block_size": 16, "quant_type": 1}),
    ],
)
def test_packed_weights_become_one_float_weight(op_type, weights, options):
    inputs = [random_array((2, 32)), codes(weights[0], np.uint8), random_array(weights[1])]
    model, _ = node_model(
        f"com.microsoft::{op_type}", inputs, opset=1, constants=[1, 2], K=32, N=5, **options
    )
    after = transformed(model, ["dequantize"])
    assert op_types(after) == ["linear"] and weight_names(after) == ["x1_folded"]


@pytest.mark.parametrize(
    ("product", "shape", "layer"),
    [("MatMulInteger", (4, 3), "matmul"), ("ConvInteger", (3, 2, 2), "conv")],
)
def test_dynamically_quantized_layers(product, shape, layer):
    model = parse(f"""g(float[N, 2, 4] x) => (float y)
        <float scale = {{0.01}}, uint8 zero = {{99}}> {{
        q, x_scale, x_zero = DynamicQuantizeLinear(x)
        sums = {product}(q, w, x_zero, zero)
        reals = Cast <to = 1> (sums)
        both = Mul(x_scale, scale)
        y = Mul(reals, both)
    }}""")
    after = transformed(with_arrays(model, w=codes(shape, np.uint8)), ["dequantize"])
    assert op_types(after)[-1] in (layer, "linear") and has_float_weights(after)


def test_an_embedding_becomes_a_float_table():
    model = parse("""g(int64[N] ids) => (float y) <float scale = {0.01}> {
        rows = Gather(table, ids)
        y = DequantizeLinear(rows, scale)
    }""")
    after = transformed(with_arrays(model, table=codes((20, 3), np.int8)), ["dequantize"])
    assert op_types(after) == ["gather"] and has_float_weights(after)


@pytest.mark.parametrize(("length", "has_zeros"), [(32, False), (48, True), (40, True)])
def test_an_embedding_in_packed_blocks_becomes_a_float_table(length, has_zeros):
    blocks, ids = -(-length // 16), np.int64([[3, -1], [0, 99]])
    inputs = [codes((9, length // 2), np.uint8), ids, random_array((9, blocks))]
    inputs.append(codes((9, -(-blocks // 2)), np.uint8, 1) if has_zeros else None)
    model, feeds = node_model(
        "com.microsoft::GatherBlockQuantized", inputs, opset=1, constants=[0, 2, 3], block_size=16
    )
    after = transformed(model, ["dequantize"], feeds)
    assert "dequantize" not in op_types(after) and has_float_weights(after)


def test_other_ops_on_weights_stay():
    model = with_arrays(parse("g() => (float y) { y = Neg(w) }"), w=random_array(3))
    assert op_types(irimport.convert(model, passes=["dequantize"])) == ["neg"]
