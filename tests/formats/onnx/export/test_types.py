"""No operator is written on a type for which onnxruntime has no kernel."""

import numpy as np
import pytest

import irimport
from irimport import DType, ops
from tests.support.cases import FAULTS, read_case
from tests.support.models import random_array
from tests.support.writing import assert_runs, assert_writes, checked, counts

SHAPE = (2, 4, 2, 6)
STEPS = {"strides": [1, 1], "dilations": [1, 1], "before": [0, 1], "after": [1, 0]}


def filters(x):
    return ops.constant(random_array((4, 4, 2, 2), x.dtype.numpy, 1))


def vector(x):
    return ops.constant(np.arange(1, 5), x.dtype)


def recurrent(op, gates, states=1):
    def function(x):
        weight = ops.constant(random_array((6 * gates, 6), x.dtype.numpy) / 4)
        first = [ops.constant(np.zeros((2, 6)), x.dtype)] * states
        return op(ops.reshape(x, shape=(8, 2, 6)), weight, weight, *first)

    return function


ON_ANY_TYPE = {
    "depth_to_space": lambda x: ops.depth_to_space(x, block=2),
    "space_to_depth": lambda x: ops.space_to_depth(x, block=2),
    "resize": lambda x: ops.resize(x, axes=[3], sizes=[12], mode="floor", coordinates="asymmetric"),
    "tile": lambda x: ops.tile(x, axes=[1], repeats=[2]),
    "broadcast": lambda x: ops.broadcast(x, shape=(2, *SHAPE)),
    "pad": lambda x: ops.pad(x, before=[0, 0, 1, 0], after=[0, 0, 0, 1]),
}
ON_NUMBERS = {
    **{op.name: op for op in (ops.relu, ops.absolute, ops.sign)},
    "clip": lambda x: ops.clip(x, 1, 5),
    "minimum": lambda x: ops.minimum(x, 3),
    "power": lambda x: ops.power(x, 2),
    "reduce_sum": lambda x: ops.reduce_sum(x, axes=[1]),
    "max_pool": lambda x: ops.max_pool(x, window=[2, 2], **STEPS),
}
ON_FLOATS = {
    **{
        op.name: op
        for op in (
            *(ops.softsign, ops.softplus, ops.mish, ops.silu, ops.hard_swish, ops.hard_sigmoid),
            *(ops.sigmoid, ops.tan, ops.sinh, ops.cosh, ops.asinh, ops.expm1, ops.round_even),
        )
    },
    "linear": lambda x: ops.linear(*[ops.reshape(x, shape=(16, 6))] * 2, transposed=True),
    "elu": lambda x: ops.elu(x, alpha=0.5),
    "leaky_relu": lambda x: ops.leaky_relu(x, slope=0.25),
    "prelu": lambda x: ops.prelu(x, ops.reshape(vector(x), shape=(4, 1, 1))),
    "gelu": lambda x: ops.gelu(x, approximate=True),
    "glu": lambda x: ops.glu(x, x, activation="silu"),
    "softmax": lambda x: [ops.softmax(x, axis=1), ops.log_softmax(x, axis=1)],
    "mean": lambda x: ops.reduce_mean(x, axes=[2, 3], keep=True),
    "layer_norm": lambda x: ops.layer_norm(x, axis=3, epsilon=1e-3),
    "rms_norm": lambda x: ops.rms_norm(x, axis=3, epsilon=1e-3),
    "group_norm": lambda x: ops.group_norm(x, vector(x), groups=2, epsilon=1e-3),
    "instance_norm": lambda x: ops.instance_norm(x, vector(x), epsilon=1e-3),
    "batch_norm": lambda x: ops.batch_norm(x, *[vector(x)] * 4, epsilon=1e-3),
    "lrn": lambda x: ops.local_response_norm(x, size=3, alpha=0.5, beta=0.75, bias=1.0),
    "attention": lambda x: ops.attention(x, x, x, scale=0.3, causal=True),
    "average_pool": lambda x: ops.average_pool(x, window=[2, 2], count_padding=False, **STEPS),
    "conv": lambda x: ops.conv(x, filters(x), **STEPS),
    "conv_transpose": lambda x: ops.conv_transpose(x, filters(x), **STEPS),
    "grid_sample": lambda x: ops.grid_sample(x, ops.narrow(x, 3, 0, 2)),
    "det": lambda x: ops.det(ops.narrow(x, 3, 0, 2)),
    "rnn": recurrent(ops.rnn, 1),
    "gru": recurrent(ops.gru, 3),
    "lstm": recurrent(ops.lstm, 4, states=2),
}
FUNCTIONS = ON_ANY_TYPE | ON_NUMBERS | ON_FLOATS
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64"]


@pytest.mark.parametrize("opset", [13, 18, 24])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_float64(name, opset):
    assert_writes(FUNCTIONS[name], random_array(SHAPE, "float64"), opset=opset)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float16(name):
    assert_writes(FUNCTIONS[name], random_array(SHAPE, "float16"), opset=24, rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ON_ANY_TYPE | ON_NUMBERS)
def test_integers(name, dtype):
    assert_writes(FUNCTIONS[name], random_array(SHAPE, dtype) // 4, opset=18)


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.BFLOAT16])
@pytest.mark.parametrize("name", ON_ANY_TYPE)
def test_types_that_are_only_moved(name, dtype):
    def function(x):
        return ops.cast(FUNCTIONS[name](ops.cast(x, dtype=dtype)), dtype=DType.FLOAT32)

    assert_writes(function, random_array(SHAPE, "bool").astype(np.float32), opset=18)


@pytest.mark.parametrize("write", [irimport.convert, irimport.simplify])
def test_a_fused_activation_in_float64_is_taken_apart_again(write):
    case = read_case(FAULTS / "float64_fused_activation")
    proto = checked(write(case.model))
    assert counts(proto) == {"Abs": 1, "Add": 1, "Div": 1}
    for (x,), expected in case.data_sets:
        assert_runs(proto, {"x": x}, expected)
