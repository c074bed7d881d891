"""Gradients, against central differences."""

import numpy as np
import pytest

import irimport
from irimport import DType, UnsupportedError, ops
from tests.support.graphs import traced
from tests.support.models import assert_same, random_array

FUNCTIONS = {
    "arithmetic": (lambda a, b: (a * b - b) / (a * a + 1) + -a, [(2, 1, 3), (4, 1)]),
    "power": (lambda a, b: ops.power(ops.absolute(a), b) + ops.power(a, 3), [(2, 3), (3,)]),
    "roots": (lambda a: ops.sqrt(ops.exp(a)) + ops.log(a * a) + ops.expm1(a), [(3,)]),
    "waves": (lambda a: ops.sin(a) * ops.cos(a) + ops.tanh(a) + ops.floor(a), [(3,)]),
    "activations": (lambda a: ops.gelu(a) + ops.relu(a) + ops.softplus(a) + ops.silu(a), [(5,)]),
    "extremes": (lambda a, b: ops.maximum(a, b) * ops.reduce_min(a, axes=[0]), [(2, 3), (3,)]),
    "softmax": (lambda a: ops.softmax(a, axis=0) + ops.log_softmax(a, axis=1), [(2, 3)]),
    "norm": (lambda *xs: ops.layer_norm(*xs, axis=1, epsilon=0.1), [(2, 3), (3,), (3,)]),
    "sums": (lambda a: ops.reduce_mean(ops.cumsum(a, axis=1), axes=[2, 0]), [(2, 3, 4)]),
    "batched product": (ops.matmul, [(2, 1, 3, 4), (5, 4, 2)]),
    "vector and matrix": (ops.matmul, [(3,), (2, 3, 4)]),
    "matrix and vector": (ops.matmul, [(2, 3), (3,)]),
    "dot": (lambda a: a @ a, [(3,)]),
    "linear": (lambda *xs: ops.linear(*xs, transposed=True), [(2, 3), (4, 3), (4,)]),
    "transpose": (lambda a: ops.transpose(a, perm=[1, 2, 0]), [(2, 3, 4)]),
    "broadcast": (lambda a: ops.broadcast(ops.unsqueeze(a, 1), shape=[2, a.size, 4]), [(3,)]),
    "concat": (lambda a, b: ops.concat(a, b, a, axis=1), [(2, 3), (2, 4)]),
    "slices": (lambda a: ops.narrow(ops.flip(a, 0, 1), 1, 1, 2, 2), [(2, 5)]),
    "gather": (lambda a: ops.gather(a, ops.constant([[0, -1], [0, 1]]), axis=1), [(2, 3, 4)]),
    "unused": (lambda a, _: a, [(2,), (3,)]),
}


def differences(function, arrays, step=1e-6):
    program, slopes = irimport.build(traced(function, *arrays)), []
    for position, array in enumerate(arrays):
        nudges = step * np.eye(array.size).reshape(-1, *array.shape)
        before, after = arrays[:position], arrays[position + 1 :]
        up, down = (
            np.array([program(*before, array + sign * nudge, *after).sum() for nudge in nudges])
            for sign in (1, -1)
        )
        slopes.append(((up - down) / (2 * step)).reshape(array.shape))
    return slopes


def gradients(function, arrays, dynamic=False):
    model = traced(lambda *xs: ops.gradients(function, *xs), *arrays, dynamic=dynamic)
    return list(irimport.backend.prepare(model).run(arrays))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_matches_central_differences(name):
    function, shapes = FUNCTIONS[name]
    arrays = [random_array(shape, np.float64, seed) for seed, shape in enumerate(shapes)]

    def weighted(*xs):
        """Each element counts differently, so that one in the wrong place shows."""
        y = function(*xs)
        return y * ops.reshape(ops.cast(ops.iota(size=y.size) + 1, dtype=y.dtype), shape=y.shape)

    expected = differences(weighted, arrays)
    for dynamic in (False, True):
        assert_same(gradients(weighted, arrays, dynamic), expected, rtol=1e-5, atol=1e-5)


def test_a_cast_passes_it_on_only_between_floats():
    def function(x):
        whole = ops.cast(ops.cast(x, dtype=DType.INT64), dtype=DType.FLOAT64)
        return ops.cast(x, dtype=DType.FLOAT64) * 3 + whole

    assert_same(gradients(function, [np.float32([1.5])]), [np.float32([3])])


def test_an_op_without_a_rule_is_named():
    with pytest.raises(UnsupportedError, match="no gradient through while"):
        gradients(lambda x: ops.loop(3, [x], lambda _, y: [y * x])[0], [np.float32([2])])
