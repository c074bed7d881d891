import pytest

import irimport
from irimport import ops
from tests.support.models import assert_matches_oracle, parse, random_array
from tests.support.simplifying import only, op_types, simplified

X, SCALE, BIAS = random_array((4, 4, 4)) + 1, random_array(4, seed=1), random_array(4, seed=2)
EPSILON = 0.125


def mean(x, *axes, keep=True):
    return ops.reduce_mean(x, axes=axes or [-1], keep=keep)


def variance(x, *axes):
    return mean(ops.power(x - mean(x, *axes), 2), *axes)


def deviation(x, *axes):
    return ops.sqrt(variance(x, *axes) + EPSILON)


def as_tensorflow_does(x, scale, bias):
    gain = 1 / deviation(x) * scale
    return x * gain + (bias - mean(x) * gain)


def as_flax_does(x, scale, bias):
    first, second = (ops.reduce_sum(v, axes=[2]) * 0.25 for v in (x, x * x))
    spread = ops.unsqueeze(ops.maximum(0, second - first * first), 2)
    return (x - ops.unsqueeze(first, 2)) * (1 / ops.sqrt(spread + EPSILON) * scale) + bias


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x, s, b: (x - mean(x)) / deviation(x) * s + b,
        lambda x, s, b: b + s * (x - mean(x)) / deviation(x),
        lambda x, s, b: (x - mean(x)) * ops.power(variance(x) + EPSILON, -0.5) * s + b,
        lambda x, s, b: (x - mean(x)) / deviation(x) * ops.unsqueeze(s, 0) + ops.unsqueeze(b, 0),
        as_tensorflow_does,
        as_flax_does,
    ],
)
def test_layer_norm(spelling):
    model = simplified(spelling, X, SCALE, BIAS)
    assert op_types(model) == ["layer_norm"]
    assert only(model, "layer_norm").params == {"axis": 2, "epsilon": EPSILON}


def test_layer_norm_as_paddle_writes_it():
    model = parse(
        """
        norm (float[n, 3, 2] x) => (float[] y) <float[2] gamma = {2, 3}, float[2] beta = {4, 5}> {
            two = Constant<value = float[1] {2}>()
            epsilon = Constant<value = float[1] {1e-5}>()
            shape = Constant<value = int64[1] {2}>()
            mean = ReduceMean<axes = [2]>(x)
            centred = Sub(x, mean)
            square = Pow(centred, two)
            variance = ReduceMean<axes = [2]>(square)
            padded = Add(variance, epsilon)
            deviation = Sqrt(padded)
            normal = Div(centred, deviation)
            scale = Reshape(gamma, shape)
            bias = Reshape(beta, shape)
            scaled = Mul(normal, scale)
            y = Add(scaled, bias)
        }""",
        opset=12,
    )
    (node,) = irimport.convert(model).graph.nodes
    assert [value.name for value in node.inputs] == ["x", "gamma", "beta"]
    assert len(node.sources) == 9
    assert_matches_oracle(model, {"x": random_array((5, 3, 2))})


@pytest.mark.parametrize(
    ("axes", "left"),
    [
        ((2, 1), ["layer_norm"]),
        ((1,), ["transpose", "layer_norm", "transpose"]),
        ((0,), ["transpose", "layer_norm", "transpose"]),
        ((0, 2), ["transpose", "layer_norm", "transpose"]),
    ],
)
def test_other_axes_are_moved_to_the_end(axes, left):
    model = simplified(lambda x: (x - mean(x, *axes)) / deviation(x, *axes), X, dynamic=True)
    assert op_types(model) == left


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda x: (x - mean(x, 1)) / deviation(x, 2),
        lambda x: (x - mean(x, keep=False)) / deviation(x),
        lambda x: (x - mean(x)) / ops.sqrt(ops.unsqueeze(ops.squeeze(variance(x), 2), 1) + 1),
        lambda x: (x - mean(x)) / (ops.sqrt(variance(x)) + EPSILON),
        lambda x: (x - mean(x)) / ops.sqrt(variance(x) * (4 / 3) + EPSILON),
        lambda x: (x - mean(x)) / ops.sqrt(mean(ops.power(x - mean(x), 4)) + EPSILON),
        lambda x: (x - mean(x)) / ops.sqrt(mean(x * x) + EPSILON),
        lambda x: (x - mean(x)) * deviation(x),
        lambda x: (x - mean(x)) / deviation(-x),
        lambda x: x / deviation(x),
        lambda x: [(x - (centre := mean(x))) / deviation(x), centre],
        lambda x: [(x - mean(x)) / (spread := deviation(x)), spread],
    ],
)
def test_what_is_not_layer_norm(near_miss):
    assert "layer_norm" not in op_types(simplified(near_miss, X))


@pytest.mark.parametrize("shape", [(4, 1), (4, 4, 4), (2, 1, 1, 4)])
def test_a_scale_or_bias_along_other_axes_stays_outside(shape):
    model = simplified(lambda x, s: (x - mean(x)) / deviation(x) * s + s, X, random_array(shape))
    assert op_types(model) == ["layer_norm", "mul", "add"]


def test_a_scale_after_the_bias_stays_outside():
    model = simplified(lambda x, s, b: ((x - mean(x)) / deviation(x) + b) * s, X, SCALE, BIAS)
    assert op_types(model) == ["layer_norm", "mul"]


@pytest.mark.parametrize(
    ("spelling", "fuses"),
    [
        (lambda x, s: s * (x * (1 / ops.sqrt(mean(ops.power(x, 2)) + EPSILON))), True),
        (lambda x, s: x / ops.sqrt(EPSILON + mean(x * x)) * s, True),
        (lambda x, s: x * s * ops.power(mean(x * x) + EPSILON, -0.5), True),
        (lambda x, s: x / ops.sqrt(ops.reduce_sum(x * x, axes=[2], keep=True) / 4 + 1), True),
        (lambda x, s: x / ops.sqrt(ops.reduce_sum(x * x, axes=[2], keep=True) / 3 + 1), False),
        (lambda x, s: x / ops.sqrt(mean(x * x, keep=False) + EPSILON), False),
        (lambda x, s: x / ops.sqrt(mean(x * x) + s * s), False),
        (lambda x, s: x * ops.power(mean(x * x) + EPSILON, -1), False),
    ],
)
def test_rms_norm(spelling, fuses):
    left = op_types(simplified(spelling, X, SCALE))
    assert left == ["rms_norm"] if fuses else "rms_norm" not in left
