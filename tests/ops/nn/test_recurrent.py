"""The recurrent composites: decompositions against kernels."""

import functools

import numpy as np
import pytest

import irimport
from irimport import OperandError, RunError, ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import random_array

LAYERS = {
    "tanh": (ops.rnn, 1, 1),
    "relu": (functools.partial(ops.rnn, activation="relu"), 1, 1),
    "gru": (ops.gru, 3, 1),
    "lstm": (ops.lstm, 4, 2),
}


def operands(gates, states, steps=6, dtype=np.float32):
    """A batch of 3 with 2 features, and a state of size 5."""
    rows = gates * 5
    shapes = [(steps, 3, 2), (rows, 2), (rows, 5), *[(3, 5)] * states, (rows,), (rows,)]
    return [random_array(shape, dtype, seed) / 2 for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("given", ["no biases", "biases", "lengths"])
def test_decomposition_agrees_with_kernel(name, reverse, given):
    layer, gates, states = LAYERS[name]
    arrays = [*operands(gates, states), np.array([6, 0, 2], np.int32)]
    end = {"no biases": -3, "biases": -1, "lengths": None}[given]
    assert_decomposes(functools.partial(layer, reverse=reverse), *arrays[:end])


@pytest.mark.parametrize("name", LAYERS)
def test_half_precision_rounds_only_the_results(name):
    layer, gates, states = LAYERS[name]
    assert_decomposes(layer, *operands(gates, states, dtype=np.float16), rtol=1e-3)


@pytest.mark.parametrize("target", ["numpy", "primitives"])
def test_no_steps_leave_the_state_alone(target):
    arrays = operands(4, 2, steps=0)
    outputs, hidden, cell = irimport.build(traced(ops.lstm, *arrays), target)(*arrays)
    assert outputs.shape == (0, 3, 5)
    np.testing.assert_array_equal([hidden, cell], arrays[3:5])


def test_weights_for_another_number_of_gates_are_refused():
    with pytest.raises(OperandError, match="15 and 20"):
        traced(ops.lstm, *operands(3, 2))


def test_a_state_for_another_batch_does_not_broadcast():
    arrays = operands(1, 1)
    arrays[3] = random_array((4, 5))
    with pytest.raises(RunError, match="batch size"):
        irimport.build(traced(ops.rnn, *arrays, dynamic=True))(*arrays)
