"""Optimizer steps and Gradient. Expected values are worked out from the specification."""

import numpy as np
import pytest

import irimport
from irimport import InvalidModelError, UnsupportedError
from tests.support.control import assert_runs
from tests.support.models import assert_gives, node_model, parse, random_array

DOMAIN = "ai.onnx.preview.training"
A, B = random_array((2, 3), seed=1), random_array((2, 3), seed=2)


def step(op_type, count, *tensors, **attributes):
    inputs = [np.float32(0.5), np.int64(count), *(np.float64([x]) for x in tensors)]
    outputs = len(tensors) - 1
    return node_model(f"{DOMAIN}::{op_type}", inputs, opset=1, outputs=outputs, **attributes)


def test_adagrad_decays_its_rate():
    model = step("Adagrad", 2, 2, 3, 9, decay_factor=0.5, epsilon=3.0, norm_coefficient=0.5)
    assert_gives(*model, [np.array([2 - 0.25 * 4 / (5 + 3)]), np.array([25.0])])


@pytest.mark.parametrize(("count", "rate"), [(0, 0.5), (2, 0.5 * 0.4375**0.5 / 0.75)])
def test_adam_corrects_its_bias_after_the_first_step(count, rate):
    attributes = {"alpha": 0.5, "beta": 0.75, "epsilon": 1.0, "norm_coefficient_post": 0.25}
    expected = [0.75 * (1 - rate * 3 / (2 + 1)), 3.0, 4.0]
    assert_gives(*step("Adam", count, 1, 2, 4, 4, **attributes), [np.array([x]) for x in expected])


@pytest.mark.parametrize(
    ("mode", "count", "x", "v"),
    [("standard", 0, -2.0, 6.0), ("standard", 1, -0.5, 3.0), ("nesterov", 1, -1.75, 3.0)],
)
def test_momentum(mode, count, x, v):
    model = step("Momentum", count, 1, 3, 4, alpha=0.5, beta=0.25, mode=mode, norm_coefficient=1.0)
    assert_gives(*model, [np.array([x]), np.array([v])])


def with_gradient(text):
    return parse(text.replace("Gradient", f"{DOMAIN}.Gradient"), ai_onnx_preview_training=1)


def test_gradient_at_another_point_and_of_an_intermediate_value():
    model = with_gradient("""g (float[n, 3] a, float[n, 3] b) => (float[] da, float[] dh) {
        da = Gradient<xs=["a"], zs=["b"], y="y">(b, a)
        dh = Gradient<xs=["h"], zs=["a"], y="y">(h, a)
        h = Mul(a, b)  y = Mul(h, a)
    }""")
    assert_runs(model, [A, B], expected=[[2 * A * B, A]])


def test_gradient_is_not_hidden_by_aliases_or_constants():
    model = with_gradient("""g (float[2, 3] a) => (float[] da, float[] dk) <float k = {3}> {
        same = Identity(a)  square = Mul(k, k)  t = Mul(same, a)  y = Mul(t, square)
        da, dk = Gradient<xs=["same", "k"], zs=["a"], y="y">(same, k, a)
    }""")
    assert_runs(model, [A], expected=[[9 * A, 6 * (A * A).sum()]])


def test_second_order_gradient_with_a_skipped_output():
    model = with_gradient("""g (float[2, 3] a, float[2, 3] b) => (float[] mixed) {
        s = Sin(a)  y = Mul(s, b)
        da, db = Gradient<xs=["a", "b"], y="y">(a, b)
        "", mixed = Gradient<xs=["a", "b"], y="da">(a, b)
    }""")
    assert_runs(model, [A, B], expected=[[np.cos(A)]])


def test_gradient_where_only_the_run_tells_what_broadcasts():
    model = with_gradient("""g (float[n, 3] a, float[m, 3] b) => (float[] da) {
        y = Mul(a, b)  da = Gradient<xs=["a"], zs=["b"], y="y">(a, b)
    }""")
    expected = [[B], [B.sum(0, keepdims=True)], [B[[0, 0]]]]
    assert_runs(model, [A, B], [A[:1], B], [A, B[:1]], expected=expected)


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("y = ReduceProd(a)", UnsupportedError, "no gradient through reduce_prod"),
        ("z = Neg(a)", InvalidModelError, "not in its graph"),
        ("y = Neg(da)", InvalidModelError, "depends on a node that refers to it"),
    ],
)
def test_gradient_refusals(nodes, error, message):
    text = f'g (float[3] a) => (float[] da) {{ da = Gradient<xs=["a"], y="y">(a)  {nodes} }}'
    with pytest.raises(error, match=message):
        irimport.convert(with_gradient(text))
