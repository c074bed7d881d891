import numpy as np
import pytest

from irimport import ops
from tests.support.models import random_array
from tests.support.simplifying import only, op_types, simplified

X, ANGLES = random_array((2, 3, 8)), random_array((3, 4), seed=1)


def join(first, second, interleaved):
    if not interleaved:
        return ops.concat(first, second, axis=-1)
    return ops.reshape(ops.stack([first, second], -1), shape=[*first.shape[:-1], 8])


def halves(x, interleaved):
    return (
        [ops.narrow(x, -1, i, 4, 2) for i in (0, 1)] if interleaved else ops.pieces(x, -1, [4, 4])
    )


def by_features(x, angles, interleaved):
    first, second = halves(x, interleaved)
    return x * ops.cos(angles) + join(-second, first, interleaved) * ops.sin(angles)


def by_pairs(x, angles, interleaved):
    (a, b), cos, sin = halves(x, interleaved), ops.cos(angles), ops.sin(angles)
    return join(a * cos - b * sin, b * cos + a * sin, interleaved)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    "spelling",
    [
        by_pairs,
        lambda x, angles, flag: by_features(x, ops.unsqueeze(join(angles, angles, flag), 0), flag),
        lambda x, angles, flag: by_features(x, join(*[ops.constant(ANGLES)] * 2, flag), flag),
    ],
)
def test_rotary(spelling, interleaved):
    model = simplified(lambda x, angles: spelling(x, angles, interleaved), X, ANGLES)
    assert only(model, "rotary").params["interleaved"] == interleaved
    assert "mul" not in op_types(model)


def test_rotary_takes_each_angle_before_it_is_doubled():
    def function(x, angles):
        first, second = halves(x, False)
        twice = join(angles, angles, False)
        cos, sin = (ops.unsqueeze(f(twice) * 1.5, 0) for f in (ops.cos, ops.sin))
        return x * cos + join(-second, first, False) * sin

    assert {*op_types(simplified(function, X, ANGLES))} == {
        "cos",
        "sin",
        "mul",
        "reshape",
        "rotary",
    }


def test_features_that_are_not_turned_pass_through():
    def function(x, angles):
        turned, rest = ops.pieces(x, 2, [8, 3])
        return ops.concat(by_pairs(turned, angles, False), rest, axis=2)

    model = simplified(function, random_array((2, 3, 11)), ANGLES)
    assert op_types(model) == ["cos", "sin", "rotary"]


def swapped(x, angles):
    first, second = halves(x, False)
    twice = join(angles, angles, False)
    return x * ops.cos(twice) + join(-first, second, False) * ops.sin(twice)


@pytest.mark.parametrize(
    "near_miss",
    [
        swapped,
        lambda x, angles: by_features(x, join(angles, angles * 2, False), False),
        lambda x, angles: by_features(x, join(angles, angles, True), False),
        lambda x, angles: by_features(x, join(angles, angles, False), True),
        lambda x, angles: by_features(x, ops.constant(np.tile(ANGLES, 2)), True),
        lambda x, angles: by_features(x, ops.flip(join(angles, angles, False), 1) + x, False),
        lambda x, angles: by_pairs(x, ops.narrow(angles, 1, 0, 1), False),
    ],
)
def test_what_is_not_rotary(near_miss):
    assert "rotary" not in op_types(simplified(near_miss, X, ANGLES))


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        ("silu", lambda x: x * ops.sigmoid(x)),
        ("gelu", ops.gelu),
        ("gelu_tanh", lambda x: ops.gelu(x, approximate=True)),
        ("sigmoid", ops.sigmoid),
    ],
)
def test_gated_activations(activation, function):
    model = simplified(lambda gate, x: x * function(gate), X, X[::-1], dynamic=True)
    assert op_types(model) == ["glu"]
    assert only(model, "glu").params == {"activation": activation}


def test_a_gate_for_whole_channels_is_a_plain_product():
    model = simplified(lambda gate, x: x * ops.sigmoid(gate), X[..., :1], X)
    assert op_types(model) == ["sigmoid", "mul"]
