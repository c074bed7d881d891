import math

import numpy as np
import pytest

from irimport import ops
from tests.support.models import random_array
from tests.support.simplifying import only, op_types, simplified

X = random_array((3, 3)) * 3
ROOT2, SLOPE, CUBIC = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("spelling", "approximate"),
    [
        (lambda x: x * (ops.erf(x / ROOT2) + 1) * 0.5, False),
        (lambda x: (x * 0.5) * (1 + ops.erf(x * (1 / ROOT2))), False),
        (lambda x: x * ((1 + ops.erf(x / ROOT2)) / 2), False),
        (lambda x: x * (0.5 + 0.5 * ops.erf(x / ROOT2)), False),
        (lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + CUBIC * ops.power(x, 3)))), True),
        (lambda x: x * (0.5 * (1 + ops.tanh(SLOPE * (x + x * (x * (CUBIC * x)))))), True),
        (lambda x: 0.5 * x * (1 + ops.tanh(x * SLOPE * (1 + CUBIC * x * x))), True),
        (lambda x: x / 2 * (ops.tanh(SLOPE * x + SLOPE * CUBIC * x * ops.power(x, 2)) + 1), True),
    ],
)
def test_gelu(spelling, approximate, dtype):
    tolerance = 8 * np.finfo(dtype).eps
    model = simplified(lambda x: spelling(x * 0.75), X.astype(dtype), rtol=0, atol=tolerance)
    assert op_types(model) == ["mul", "gelu"]
    assert only(model, "gelu").params == {"approximate": approximate}


@pytest.mark.parametrize(
    "near_miss",
    [
        lambda x: x * (ops.erf(x / 1.414) + 1) * 0.5,
        lambda x: x * (ops.erf(x * ROOT2) + 1) * 0.5,
        lambda x: x * (ops.erf(x / -ROOT2) + 1) * 0.5,
        lambda x: x * (ops.erf(x / ROOT2) + 1) * 0.51,
        lambda x: x * (ops.erf(x / ROOT2) + 2) * 0.5,
        lambda x: x * (ops.erf(x / ROOT2) + 1),
        lambda x: -x * (ops.erf(x / ROOT2) + 1) * 0.5,
        lambda x: x / (ops.erf(x / ROOT2) + 1) * 0.5,
        lambda x: x * (ops.tanh(x / ROOT2) + 1) * 0.5,
        lambda x: x * (ops.erf(x / ROOT2) + 1) * ops.constant([0.5, 0.5, 1], x.dtype),
        lambda x: x * (ops.erf(x / ROOT2) + ops.constant([[[1]]], x.dtype)) * 0.5,
        lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + 0.0447 * ops.power(x, 3)))),
        lambda x: 0.5 * x * (1 + ops.tanh(SLOPE * (x + CUBIC * ops.power(x, 2)))),
        lambda x: 0.5 * x * (1 + ops.erf(SLOPE * (x + CUBIC * ops.power(x, 3)))),
        lambda x: [x * ((step := ops.erf(x / ROOT2)) + 1) * 0.5, step],
        lambda x: x * ops.sigmoid(x * 1.702),
        lambda x: [x * (gate := ops.sigmoid(x)), gate],
    ],
)
def test_what_is_not_gelu_or_silu(near_miss):
    assert {"gelu", "silu"}.isdisjoint(op_types(simplified(near_miss, X)))


def test_silu():
    assert op_types(simplified(lambda x: ops.sigmoid(x) * x, X)) == ["silu"]


def spelt_out(x, top_axes, sum_axes, *, log, keep=True):
    def reduced(op, value, axes):
        result = op(value, axes=axes, keep=keep is True)
        return ops.unsqueeze(result, *axes) if keep == "reshape" else result

    shifted = x - reduced(ops.reduce_max, x, top_axes)
    total = reduced(ops.reduce_sum, ops.exp(shifted), sum_axes)
    return shifted - ops.log(total) if log else ops.exp(shifted) / total


@pytest.mark.parametrize("keep", [True, "reshape"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op_type", ["softmax", "log_softmax"])
def test_softmax(op_type, axis, keep):
    def function(x):
        return spelt_out(x, [axis], [axis], log=op_type == "log_softmax", keep=keep)

    model = simplified(function, X, dynamic=True)
    assert (op_types(model), only(model, op_type).params) == ([op_type], {"axis": axis})


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("top_axes", "sum_axes", "keep"), [([0], [1], True), ([0, 1], [0, 1], True), ([1], [1], False)]
)
def test_what_is_not_softmax(top_axes, sum_axes, keep, log):
    model = simplified(lambda x: spelt_out(x, top_axes, sum_axes, log=log, keep=keep), X)
    assert "exp" in op_types(model)


def test_exponentials_that_overflow_still_do():
    def function(x):
        return ops.exp(x) / ops.reduce_sum(ops.exp(x), axes=[1], keep=True)

    assert "softmax" not in op_types(simplified(function, X * 100))
