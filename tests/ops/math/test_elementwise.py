"""Each elementwise composite against its kernel, on the values where formulas break down."""

import functools

import ml_dtypes
import numpy as np
import pytest

import irimport
from irimport import DType, ops
from tests.support.graphs import traced
from tests.support.models import assert_same

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int64, np.uint64]
EXACT = ["neg", "absolute", "sign", "ceil", "round_even", "relu", "is_nan"]
ODD = ["tan", "asin", "atan", "sinh", "asinh", "atanh"]
SMOOTH = ["acos", "cosh", "acosh", "sigmoid", "silu", "softplus"]
BINARY = ["mod", "maximum", "minimum", "less_equal"]


def corners(dtype):
    if dtype in INTEGERS:
        low, high = DType.from_numpy(dtype).finite_range
        numbers = [low, low + 1, -7, -2, -1, 0, 1, 2, 7, high - 1, high]
        return np.array([number for number in numbers if number >= low], dtype)
    info = ml_dtypes.finfo(dtype)
    eps, most = float(info.eps), float(info.max)
    sizes = [0, float(info.tiny), 1e-4, 0.5 - eps / 4, 0.5, 1 - eps, 1, 1 + eps, 1.5, 2.5, 7, 30]
    sizes += [1 / eps - 0.5, 1 / eps + 1, np.log(most) + 0.5, most**0.5 * 2, most, np.inf]
    return np.array([*sizes, *np.negative(np.array(sizes, float)), np.nan], dtype)


def both_ways(function, *arrays):
    model = traced(function, *arrays)
    return [irimport.build(model, target)(*arrays) for target in ("primitives", "numpy")]


def assert_close(actual, expected, dtype):
    """Within a few roundings, for all values but those near which the working type underflows."""
    tiny = float(np.finfo(DType.from_numpy(dtype).widened.numpy).tiny)
    assert_same(actual, expected, rtol=4 * float(ml_dtypes.finfo(dtype).eps), atol=1e3 * tiny)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions(name, dtype):
    assert_same(*both_ways(getattr(ops, name), corners(dtype)), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ODD + SMOOTH)
def test_smooth_functions(name, dtype):
    assert_close(*both_ways(getattr(ops, name), corners(dtype)), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "params"),
    [
        (ops.leaky_relu, {"slope": 0.1}),
        (ops.leaky_relu, {"slope": -2}),
        (ops.elu, {"alpha": 1.5}),
        (ops.gelu, {"approximate": False}),
        (ops.gelu, {"approximate": True}),
    ],
)
def test_activations_with_parameters(op, params, dtype):
    eps = float(ml_dtypes.finfo(dtype).eps)
    assert_same(*both_ways(functools.partial(op, **params), corners(dtype)), rtol=4 * eps, atol=eps)


@pytest.mark.parametrize("name", ["neg", "absolute", "ceil", "round_even", *ODD])
def test_the_sign_of_a_zero(name):
    actual, expected = both_ways(getattr(ops, name), np.float32([0, -0.0, 0.3, -0.3, -0.5]))
    assert np.signbit(actual).tolist() == np.signbit(expected).tolist()


def test_a_zero_modulus_has_the_sign_of_the_divisor():
    for result in both_ways(ops.mod, np.float32([4, -4, 0, -0.0]), np.float32([-2, 2, -np.inf, 2])):
        assert np.signbit(result).tolist() == [True, False, True, False]


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@pytest.mark.parametrize("name", BINARY)
def test_every_pair(name, dtype):
    x = corners(dtype)
    y = x[x != 0] if name == "mod" and dtype in INTEGERS else x
    assert_same(*both_ways(getattr(ops, name), x[:, None], y), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, *INTEGERS])
def test_clip_on_every_triple(dtype):
    x = corners(dtype)
    assert_same(*both_ways(ops.clip, x[:, None, None], x[:, None], x), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["neg", "absolute", "sign", "relu", "bit_not"])
def test_integer_extremes(name, dtype):
    assert_same(*both_ways(getattr(ops, name), corners(dtype)))


@pytest.mark.parametrize("name", ["bit_or", "maximum", "minimum", "less_equal"])
def test_truth_tables(name):
    x = np.bool_([False, True])
    assert_same(*both_ways(getattr(ops, name), x[:, None], x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", [ops.softmax, ops.log_softmax])
def test_softmax_of_every_pair(op, dtype):
    x = np.stack(np.meshgrid(corners(dtype), corners(dtype)))
    eps = float(ml_dtypes.finfo(dtype).eps)
    assert_same(*both_ways(functools.partial(op, axis=0), x), rtol=4 * eps, atol=eps)
