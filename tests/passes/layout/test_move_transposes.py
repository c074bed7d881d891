"""Transposes pass what they can, cancel, and never become more."""

import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.graphs import traced
from tests.support.models import random_array
from tests.support.simplifying import only, op_types, transformed

X, WEIGHT = random_array((2, 5, 6, 4)), random_array((4, 4, 1, 1))
FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def moved(function, *arrays, dynamic=True):
    model = traced(function, *arrays, dynamic=dynamic)
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    return transformed(model, "move_transposes", feeds)


def layer(x, weight):
    """A convolution of channels last, as a source spells it."""
    window = {"strides": (1, 1), "dilations": (1, 1), "before": (0, 0), "after": (0, 0)}
    return ops.transpose(ops.conv(ops.transpose(x, perm=FIRST), weight, **window), perm=LAST)


def test_transposes_remain_only_at_the_ends():
    def network(x, weight):
        a = ops.relu(layer(x * 2, weight))
        mean = ops.reshape(ops.reduce_mean(a, axes=[1, 2]), shape=[a.shape[0], 1, 1, a.shape[3]])
        b = layer(a * ops.sigmoid(layer(mean, weight)), weight) + a
        padded = ops.pad(b, before=[0, 1, 0, 0], after=[0, 0, 2, 0])
        return ops.softmax(layer(padded, weight) * ops.constant(X[0, 0, 0]), axis=3)

    model = moved(network, X, WEIGHT)
    kinds = op_types(model)
    assert kinds[0] == kinds[-1] == "transpose"
    assert kinds.count("transpose") == 2
    assert not any(node.params.get("channels_last") for node in model.graph.nodes)
    assert "transpose" not in op_types(irimport.convert(model, passes="channels_last"))


def test_one_transpose_after_a_sum_takes_the_place_of_two_before_it():
    model = moved(lambda a, b: ops.transpose(a, perm=LAST) + ops.transpose(b, perm=LAST), X, X)
    assert op_types(model) == ["add", "transpose"]


def test_a_reduction_can_use_a_transpose_up():
    model = moved(lambda x: ops.reduce_sum(ops.transpose(x, perm=FIRST), axes=[2, 3]), X)
    assert op_types(model) == ["reduce_sum"]
    assert only(model, "reduce_sum").params["axes"] == (1, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + ops.transpose(x, perm=(1, 0)),
        lambda x: ops.relu(ops.transpose(x, perm=(1, 0))),
        lambda x: ops.transpose(
            ops.layer_norm(ops.transpose(x, perm=(1, 0)), axis=1, epsilon=0.1), perm=(1, 0)
        ),
    ],
)
def test_nothing_moves_without_a_gain(function):
    model = traced(function, X[0, :4, :4, 0])
    assert irimport.convert(model, passes="move_transposes") is model


def test_a_transpose_of_axes_of_size_one_is_a_reshape():
    assert op_types(moved(lambda x: ops.transpose(x, perm=FIRST), X[..., :1])) == ["reshape"]


@pytest.mark.parametrize(("traits", "left"), [(ops.Traits(axiswise=True), 0), (ops.Traits(), 2)])
def test_an_op_of_one_s_own_takes_part_by_its_traits(traits, left):
    @ops.define("test", traits=traits)
    def roll(x: irimport.Value, *, axis: ops.Axis) -> irimport.TensorType:
        return x.tensor_type

    roll.kernel(lambda x, *, axis: np.roll(x, 1, axis))
    model = moved(lambda x: ops.transpose(roll(ops.transpose(x, perm=FIRST), axis=2), perm=LAST), X)
    assert op_types(model).count("transpose") == left
