"""The pass `quantized`."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

import irimport
from irimport import ops
from tests.support.codes import codes
from tests.support.graphs import traced
from tests.support.models import node_model, random_array
from tests.support.quantizing import assert_within_a_code, op_types, qdq_model
from tests.support.simplifying import transformed

CONV = "Conv <pads = [1, 1, 1, 1]> (x, w, b)"
ROUNDED = "q = QuantizeLinear(c, y_scale, y_zero)\n r = DequantizeLinear(q, y_scale, y_zero)\n"


@pytest.mark.parametrize("before", [[], ["channels_last"], ["fold_weights"]])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"y = {CONV}", ["quantized_conv"]),
        (f"c = {CONV}\n r = Relu(c)\n y = Clip(r, , one)", ["quantized_conv"]),
        (f"c = {CONV}\n{ROUNDED} y = Relu(r)", ["quantized_conv"]),
        ("y = Conv(x, w, float_b)", ["quantized_conv"]),
        ("y = ConvTranspose <strides = [2, 1]> (x, w_turned, b)", ["quantized_conv_transpose"]),
        ("y = MatMul(x, m)", ["quantized_matmul"]),
        ("p = MatMul(x, m)\n y = Add(p, float_b)", ["quantized_matmul"]),
        ("t = Transpose(m_turned)\n y = MatMul(x, t)", ["quantized_matmul"]),
        ("y = MatMul(x, x)", ["quantized_matmul"]),
        ("y = Add(x, x)", ["quantized_add"]),
        ("y = Sub(one, x)", ["quantized_sub"]),
        ("y = Mul(x, x)", ["quantized_mul"]),
        ("three = Constant <value_float = -3.0> ()\n y = Div(x, three)", ["quantized_mul"]),
        ("y = AveragePool <kernel_shape = [2, 3]> (x)", ["quantized_average_pool"]),
        ("y = GlobalAveragePool(x)", ["quantized_mean"]),
        ("y = MaxPool <kernel_shape = [2, 2]> (x)", ["requantize", "max_pool"]),
        ("a = Add(x, x)\n y = Concat <axis = 1> (a, x)", ["quantized_add", "requantize", "concat"]),
        ("y = Pad(x, pads, one)", ["requantize", "pad"]),
        ("y = Resize(x, , twice)", ["requantize", "resize"]),
        ("y = Relu(x)", ["requantize"]),
    ],
)  # fmt: skip
def test_floats_between_codes_become_integer_ops(body, expected, before):
    after = assert_within_a_code(qdq_model(body), [*before, "quantized"])
    assert [name for name in op_types(after) if name not in ("transpose", "reshape")] == expected


@pytest.mark.parametrize(
    ("body", "stays"),
    [
        ("y = Sigmoid(x)", "sigmoid"),
        ("y = Div(one, x)", "div"),
        ("y = Conv(x, w_turned)", "conv"),  # Its scales lie along the input channels.
        ("y = MatMul(x, m_turned)", "matmul"),
        ("y = Add(x, float_b)", "add"),
        (f"c = {CONV}\n s = Sigmoid(c)\n y = Concat <axis = 0> (c, s)", "conv"),
        ('y = Resize <mode = "linear"> (x, , twice)', "resize"),
    ],
)
def test_what_has_no_integer_form_stays(body, stays):
    converted = irimport.convert(qdq_model(body))
    assert op_types(irimport.convert(converted, passes=["quantized"])) == op_types(converted)
    assert stays in op_types(converted)


def test_equal_scales_leave_only_the_move():
    model = qdq_model("y = Transpose(x)", y_scale=0.02, y_zero=3)
    assert op_types(assert_within_a_code(model, ["quantized"], codes_off=0)) == ["transpose"]


def test_a_bias_that_the_sums_cannot_resolve_stays_a_float():
    model = qdq_model("y = Conv(x, w, float_b)", y_scale=1e-6)
    assert "conv" in op_types(irimport.convert(model, passes=["quantized"]))


def test_sums_that_could_wrap_stay_floats():
    def emit(x, weight):
        scale = ops.constant(np.float32(1))
        product = ops.dequantize(x, scale) @ ops.dequantize(weight, scale)
        return ops.quantize(product, scale, dtype=x.dtype)

    for depth, kept in ((30_000, "quantized_matmul"), (40_000, "matmul")):
        model = traced(emit, np.zeros((1, depth), np.uint8), np.zeros((depth, 1), np.uint8))
        assert kept in op_types(irimport.convert(model, passes=["quantized"]))


def test_it_works_inside_a_branch():
    body = f"""
        greatest = ReduceMax <keepdims = 0> (x)
        holds = Greater(greatest, one)
        y = If(holds) <then_branch = a() => (float r) {{ c = Conv(x, w, b)\n{ROUNDED} }},
                       else_branch = b() => (float s) {{ s = Conv(x, w) }}>
    """
    then, otherwise = assert_within_a_code(qdq_model(body), ["quantized"]).graph.nodes[-2].subgraphs
    assert [node.op_type for node in then.nodes] == ["quantized_conv", "dequantize"]
    assert [node.op_type for node in otherwise.nodes] == ["conv"]


def test_a_fused_node_is_named_after_its_layer():
    model = qdq_model(f"[layer] c = {CONV}\n [activation] y = Relu(c)")
    (node,) = irimport.convert(model, passes=["quantized"]).graph.nodes
    assert node.name == "layer"
    assert {source.op_type for source in node.sources} == {
        *("DequantizeLinear", "Conv", "Relu", "QuantizeLinear")
    }


STEPS = [
    "Relu({})",
    "Clip({}, minus_one, one)",
    "Clip({}, one, minus_one)",
    "Min(one, {})",
    "Max({}, minus_one)",
    "Transpose <perm = [0, 1, 3, 2]> ({})",
    "MaxPool <kernel_shape = [2, 2], pads = [2, 0, 0, 1]> ({})",
    "Pad({}, pads)",
    "Concat <axis = 0> ({0}, {0})",
    "ReduceMin <keepdims = 1> ({})",
    "Neg({})",
]


@settings(max_examples=40)
@given(
    first=st.sampled_from(["Identity(x)", CONV, "Add(x, x)", "Mul(x, minus_one)"]),
    steps=st.lists(st.sampled_from(STEPS), max_size=4),
    y_zero=st.sampled_from([-128, 0, 100]),
    dtype=st.sampled_from([np.int8, np.int16]),
)
def test_generated_chains_keep_their_codes(first, steps, y_zero, dtype):
    lines = [f"v{index + 1} = {step.format(f'v{index}')}" for index, step in enumerate(steps)]
    body = "\n".join([f"v0 = {first}", *lines, f"y = Identity(v{len(steps)})"])
    assert_within_a_code(qdq_model(body, y_zero=y_zero, dtype=dtype), ["quantized"])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_weight_in_blocks_is_packed(transposed, dtype, has_zeros):
    def turned(x):
        return x.T.copy() if transposed else x

    arrays = [codes((48, 5), dtype), random_array((3, 5)) / 9, codes((3, 5), dtype, 1)]
    inputs = [*map(turned, arrays[: 2 + has_zeros])]
    options = {"axis": int(transposed), "block_size": 16}
    model, _ = node_model("DequantizeLinear", inputs, opset=21, constants=range(3), **options)
    model.graph.node.append(helper.make_node("Gemm", ["a", "y0"], ["y"], transB=transposed))
    model.graph.input.append(helper.make_tensor_value_info("a", 1, ["n", 48]))
    model.graph.output[0].name = "y"
    assert op_types(transformed(model, ["quantized"], atol=1e-4)) == ["block_quantized_linear"]
