"""No scale or shift is folded where that would change a result by more than rounding."""

import numpy as np
import pytest
from onnx import numpy_helper

import irimport
from tests.support.cases import FAULTS, read_case
from tests.support.models import assert_same, parse, random_array
from tests.support.simplifying import op_types, transformed

ROUNDERS = {np.float16: 1.5 * 2**10, np.float32: 1.5 * 2**23, np.float64: 1.5 * 2**52}
"""Adding one of these and subtracting it again rounds to an integer."""

KINDS = {np.float16: "float16", np.float32: "float", np.float64: "double"}
CONV = "h = Conv(x, w)"
NORM = "h = InstanceNormalization(x, scale, bias)"


def folded(body, x, dtype=np.float32, **arrays):
    """The op types after the pass, which keeps each result to a few units in its last place."""
    x = np.asarray(x, dtype)
    source = parse(f"g ({KINDS[dtype]}{list(x.shape)} x) => (y) {{ {body} }}")
    for name, array in arrays.items():
        source.graph.initializer.append(numpy_helper.from_array(np.asarray(array, dtype), name))
    rtol = 8 * float(np.finfo(dtype).eps)
    model = transformed(source, "fold_weights", {"x": x}, targets=["numpy"], rtol=rtol, atol=0)
    return op_types(model)


def by_channel(*numbers):
    return np.reshape(numbers, (-1, 1))


@pytest.mark.parametrize("name", ["fold_float16_underflow", "fold_rounding_trick"])
def test_faults(name):
    run = irimport.build(FAULTS / name / "model.onnx", passes="fold_weights")
    for inputs, (expected,) in read_case(FAULTS / name).data_sets:
        assert_same(run(*inputs), expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("dtype", "small", "factor", "large", "folds"),
    [
        (np.float16, 2e-4, 1e-3, 6e4, False),
        (np.float16, 2**-12, 2**-8, 6e4, True),
        (np.float16, 0, 1e-3, 6e4, True),
        (np.float32, 1e-25, 1e-21, 1e38, False),
        (np.float32, 1e-5, 1e-21, 1e38, True),
        (np.float64, 1e-200, 1e-200, 1e300, False),
    ],
)
def test_no_weight_underflows(dtype, small, factor, large, folds):
    body = "h = MatMul(x, w)  y = Mul(h, s)"
    left = folded(body, [[0, large]], dtype, w=[[1, 1], [small, small]], s=factor)
    assert ("mul" not in left) == folds


@pytest.mark.parametrize("dtype", ROUNDERS)
@pytest.mark.parametrize(
    "steps",
    [
        "a = Add(h, m)  y = Sub(a, m)",
        "a = Sub(h, m)  y = Add(a, m)",
        "a = Sub(m, h)  y = Sub(m, a)",
        "a = Add(h, m)  y = Sub(a, near)",
        "a = Add(h, first)  y = Sub(a, first)",
        "a = Mul(h, four)  b = Add(a, m)  c = Sub(b, m)  y = Div(c, four)",
        "a = Add(h, m)  b = Mul(a, four)  y = Sub(b, fourfold)",
        "a = Add(h, m)  y = BatchNormalization<epsilon=0.0>(a, ones, ones, mean, ones)",
        "a = Mul(h, least)  y = Div(a, least)",
    ],
)
def test_rounding_on_purpose_is_kept(dtype, steps):
    m, least = ROUNDERS[dtype], np.finfo(dtype).smallest_subnormal
    numbers = {"m": m, "near": m - 5, "four": 4, "fourfold": 4 * m, "least": least}
    vectors = {"first": by_channel(m, 0), "ones": [1, 1], "mean": [m, m]}
    w = [[[1], [3]], [[2], [4]]]
    left = folded(f"{CONV}  {steps}", [[[0.4], [1]]], dtype, w=w, **numbers, **vectors)
    assert len(left) > 1


def test_a_layer_s_own_bias_may_do_the_rounding():
    m = ROUNDERS[np.float32]
    body = "h = Conv(x, w, b)  y = Sub(h, m)"
    assert folded(body, [[[0.4]]], w=[[[3]]], b=[m], m=m) == ["conv", "sub"]


def test_a_bias_that_is_by_chance_the_mean_is_folded():
    body = "h = Conv(x, w, b)  y = BatchNormalization(h, ones, zeros, mean, ones)"
    vectors = {"b": [0.5, 0.25], "mean": [0.5, -1], "ones": [1, 1], "zeros": [0, 0]}
    assert folded(body, [[[1]]], w=[[[3]], [[2]]], **vectors) == ["conv"]


@pytest.mark.parametrize(
    ("dtype", "scale", "bias", "factor", "shift", "folds"),
    [
        (np.float32, 2, 10, 3, 20, True),
        (np.float32, 4, ROUNDERS[np.float32], 1, -ROUNDERS[np.float32], False),
        (np.float16, 1e-3, 0, 1e-3, 0, False),
        (np.float16, 1, 200, 400, 0, False),
    ],
)
def test_after_a_normalization(dtype, scale, bias, factor, shift, folds):
    vectors = {"scale": [scale] * 2, "bias": [bias] * 2}
    vectors |= {"f": by_channel(factor, factor + 1), "s": by_channel(shift, 2 * shift)}
    left = folded(
        f"{NORM}  a = Mul(h, f)  y = Add(a, s)", random_array((1, 2, 5)), dtype, **vectors
    )
    assert (left == ["instance_norm"]) == folds
