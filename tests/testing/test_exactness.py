"""`verify` does not blame a rule where onnxruntime is the one that rounds."""

import numpy as np
import pytest

from irimport import RuleSet, ops
from irimport.testing import verify
from tests.support.models import node_model, random_array

RNG = np.random.default_rng(0)
ONE, STEP = np.float32(1), np.float32(2000)


def codes(dtype, *shape):
    """Large ones, so that the sum of two products passes 16 bits."""
    high = np.iinfo(dtype).max
    return RNG.integers(high - 40, high, shape).astype(dtype)


def products(data):
    a, b, zero, none = codes(data, 3, 16), codes(np.int8, 16, 4), data(3), np.int8(0)
    image, filters = codes(data, 1, 8, 3, 3), codes(np.int8, 4, 8, 2, 2)
    return {
        "MatMulInteger": [a, b],
        "ConvInteger": [image, filters, zero],
        "QLinearMatMul": [a, ONE, zero, b, ONE, none, STEP, zero],
        "QLinearConv": [image, ONE, zero, filters, ONE, none, 2 * STEP, zero],
        "com.microsoft::QGemm": [a, ONE, zero, b, ONE, none, None, STEP, zero],
        "com.microsoft::MatMulIntegerToFloat": [a, b, ONE, np.ones(4, np.float32)],
        "com.microsoft::DynamicQuantizeMatMul": [a.astype(np.float32), b, np.ones(4, np.float32)],
    }


@pytest.mark.parametrize("data", [np.uint8, np.int8])
@pytest.mark.parametrize("operator", products(np.uint8))
def test_signed_weights(operator, data):
    inputs, opset = products(data)[operator], 1 if "::" in operator else 21
    model, feeds = node_model(operator, inputs, opset=opset, constants=range(1, len(inputs)))
    verdict = verify(model, feeds, each_node=True)
    assert verdict.passed and "onnxruntime itself rounds in 1 " in str(verdict)


def n_bits():
    inputs = [random_array((2, 64)), codes(np.uint8, 8, 2, 16), np.ones(16, np.float32)]
    attributes = {"K": 64, "N": 8, "bits": 4, "block_size": 32, "accuracy_level": 4}
    return node_model("com.microsoft::MatMulNBits", inputs, opset=1, constants=[1, 2], **attributes)


def test_an_accuracy_level():
    verdict = verify(*n_bits())
    assert verdict.passed and verdict.errors["y0"] < 1e-4
    assert "rounds in 1 MatMulNBits node (accuracy_level=4" in str(verdict)


def test_a_wrong_rule_is_still_found_there():
    rules = RuleSet()
    rules.after("com.microsoft::MatMulNBits")(lambda node, outputs: [ops.mul(outputs[0], 1.01)])
    assert verify(*n_bits(), rules=rules).divergence.node == "y0"
