import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import assert_matches_oracle, node_model, random_array
from tests.support.single_nodes import assert_node, assert_node_gives, axes_of, shapes

X = np.float32([[-200, -20, -3, -1, -0.3, -1e-6, 0], [1e-6, 0.3, 0.75, 1, 3, 20, 200]])


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Celu", {"alpha": 2.0}),
        ("Elu", {"alpha": -0.5}),
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("HardSigmoid", {"alpha": -0.4, "beta": 0.3}),
        ("HardSwish", {}),
        ("LeakyRelu", {"alpha": 0.0}),
        ("LeakyRelu", {"alpha": 3.0}),
        ("Mish", {}),
        ("Selu", {"alpha": 2.0, "gamma": -3.0}),
        ("Shrink", {"bias": 1.5, "lambd": 0.75}),
        ("Sigmoid", {}),
        ("Softplus", {}),
        ("Softsign", {}),
        ("Swish", {"alpha": 0.1}),
        ("ThresholdedRelu", {"alpha": 0.75}),
    ],
)
def test_activations_match_onnxruntime(op_type, attributes):
    assert_matches_oracle(*node_model(op_type, [X], opset=24, **attributes))


@given(
    st.data(),
    st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]),
    shapes(1),
    st.sampled_from([11, 13]),
)
def test_the_softmax_family(data, op_type, shape, opset):
    x = np.round(random_array(shape) * 2)
    assert_node(data, op_type, [x], opset=opset, axis=data.draw(axes_of(len(shape))))


@pytest.mark.parametrize(("opset", "expected"), [(6, [[2, 2], [3, 3]]), (7, [[2, 3], [2, 3]])])
def test_slopes_are_per_channel_before_opset_7(opset, expected):
    inputs = [-np.ones((1, 2, 2), np.float32), np.float32([2, 3])]
    assert_node_gives("PRelu", inputs, -np.float32([expected]), opset=opset)
