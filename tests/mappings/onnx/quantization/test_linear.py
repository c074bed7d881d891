import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

SHAPES = st.lists(st.integers(1, 6), max_size=3)


@given(st.data(), SHAPES, st.sampled_from([10, 13, 19, 21, 23]), st.booleans(), st.booleans())
def test_quantizing_and_dequantizing(data, shape, opset, has_zero, dynamic):
    code = data.draw(
        st.sampled_from([np.uint8, np.int8, np.int16, np.uint16][: 2 + opset // 21 * 2])
    )
    options, scale_shape = {}, data.draw(st.sampled_from([(), (1,)]))
    if shape and opset > 10 and data.draw(st.booleans()):
        axis = options["axis"] = data.draw(st.integers(-len(shape), len(shape) - 1))
        scale_shape = [shape[axis]]
        if opset >= 21 and data.draw(st.booleans()):
            block = data.draw(st.integers(1, 4))
            blocks = list(shape)
            blocks[axis] = -(-shape[axis] // block)
            if np.prod(blocks) > 1:
                scale_shape, options["block_size"] = blocks, block
    scale = np.asarray(np.abs(random_array(scale_shape, seed=1)) / 64 + 2**-10, np.float32)
    zero = random_array(scale_shape, code, 2) if has_zero else None
    options |= {"opset": opset, "dynamic": dynamic}
    x, codes = random_array(shape), random_array(shape, code)
    assert_matches_oracle(*node_model("QuantizeLinear", [x, scale, zero], **options))
    assert_matches_oracle(*node_model("DequantizeLinear", [codes, scale, zero], **options))


@pytest.mark.parametrize(
    "x", [random_array((9, 31)), np.float32([1, 7]), np.float32([-3, -2]), np.zeros(3, np.float32)]
)
def test_dynamic_quantization(x):
    model = node_model("DynamicQuantizeLinear", [x], opset=11, outputs=3, dynamic=True)
    assert_matches_oracle(*model, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "code"), [({}, 2048), ({"precision": TensorProto.FLOAT}, 2049)]
)
def test_the_division_has_the_precision_of_the_scale(options, code):
    inputs = [np.float32([2049]), np.float16(1), np.int16(0)]
    assert_gives(*node_model("QuantizeLinear", inputs, opset=23, **options), [np.int16([code])])


def test_scales_that_are_bare_exponents():
    codes = np.array([[1.5, -6, 0.5, 2]], ml_dtypes.float4_e2m1fn)
    scales = np.array([[4, 0.25]], ml_dtypes.float8_e8m0fnu)
    options = {"opset": 24, "block_size": 2, "output_dtype": TensorProto.FLOAT16}
    model = node_model("DequantizeLinear", [codes, scales], **options)
    assert_gives(*model, [np.float16([[6, -24, 0.125, 0.5]])])


def test_a_weight_stays_quantized():
    inputs = [random_array((4, 4), np.int8), np.float32(0.5)]
    model, _ = node_model("DequantizeLinear", inputs, opset=21, constants=[0, 1])
    assert [node.op_type for node in irimport.convert(model).graph.nodes] == ["dequantize"]


@pytest.mark.parametrize(("scale", "options"), [((3,), {}), ((2, 3), {"block_size": 2})])
def test_scales_must_fit(scale, options):
    inputs = [random_array((2, 4)), random_array(scale)]
    with pytest.raises(irimport.OperandError):
        irimport.convert(node_model("QuantizeLinear", inputs, opset=21, **options)[0])
