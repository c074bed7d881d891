"""Batch normalization, scales and biases go into the convolution or product before them."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.support.growth import assert_linear
from tests.support.models import parse, with_weights
from tests.support.simplifying import only, op_types, transformed, weight_names

NORM = {"scale": (6,), "shift": (6,), "mean": (6,), "variance": (6,)}
NORMALIZED = "BatchNormalization(h, scale, shift, mean, variance)"


def folded(body, shape="N, 4, H, W", outputs="y", **weights):
    text = f"g (float[{shape}] x) => ({outputs}) {{ {body} }}"
    return transformed(with_weights(text, **weights), "fold_weights", atol=1e-4)


@pytest.mark.parametrize(
    ("layer", "shape", "weight", "result"),
    [
        ("Conv(x, w)", "N, 4, H, W", (6, 4, 3, 3), "conv"),
        ("Conv<group=2>(x, w, b)", "N, 4, T", (6, 2, 3), "conv"),
        ("ConvTranspose<strides=[2, 2]>(x, w)", "N, 4, H, W", (4, 6, 2, 2), "conv_transpose"),
        ("ConvTranspose<group=2>(x, w, b)", "N, 4, H, W", (4, 3, 2, 2), "conv_transpose"),
        ("MatMul(x, w)", "N, 4", (4, 6), "linear"),
        ("Gemm<transB=1>(x, w, b)", "N, 4", (6, 4), "linear"),
        ("Gemm<alpha=0.5, beta=2.0>(x, w, b)", "N, 4", (4, 6), "linear"),
    ],
)
def test_batch_norm(layer, shape, weight, result):
    model = folded(f"h = {layer}  y = {NORMALIZED}", shape, w=weight, b=(6,), **NORM)
    assert op_types(model) == [result]
    assert weight_names(model) == ["b_folded" if "b)" in layer else "shift_folded", "w_folded"]


@pytest.mark.parametrize("vector", [(6, 1, 1), (1, 6, 1, 1), (1,), ()])
def test_arithmetic_on_each_channel(vector):
    body = """h = Conv(x, w)  a = Mul(u, h)  b = Sub(v, a)  c = Div(b, u)  d = Neg(c)
        e = Sub(d, u)  y = Add(v, e)"""
    model = folded(body, w=(6, 4, 1, 1), u=vector, v=vector)
    assert op_types(model) == ["conv"]
    assert [source.op_type for source in only(model, "conv").sources][:2] == ["Conv", "Mul"]


def test_a_bias_alone_leaves_the_weight_as_it_is():
    model = folded("h = Conv(x, w)  y = Add(h, b)", w=(6, 4, 1, 1), b=(6, 1, 1))
    assert weight_names(model) == ["b_folded", "w"]


def test_channels_are_followed_through_a_transpose():
    body = "h = Conv(x, w)  t = Transpose<perm=[0, 2, 3, 1]>(h)  s = Mul(t, v)  y = Add(s, v)"
    assert op_types(folded(body, w=(6, 4, 3, 3), v=(6,))) == ["conv", "transpose"]


@pytest.mark.parametrize(
    ("rest", "outputs", "left"),
    [
        ("y = Mul(h, along_width)", "y", "mul"),
        ("y = Mul(h, of_rank_five)", "y", "mul"),
        ("y = Div(vector, h)", "y", "div"),
        ("y = Mul(h, vector)", "y, h", "mul"),
        ("z = Constant<value = float {0}>()  y = Div(h, z)", "y", "div"),
    ],
)
def test_what_is_not_folded(rest, outputs, left):
    vectors = {"along_width": (6,), "of_rank_five": (1, 1, 6, 1, 1), "vector": (6, 1, 1)}
    model = folded(f"h = Conv(x, w)  {rest}", "N, 4, 6, 6", outputs, w=(6, 4, 1, 1), **vectors)
    assert op_types(model) == ["conv", left]


def test_a_norm_along_another_axis_of_a_product_stays():
    model = folded(f"h = MatMul(x, w)  y = {NORMALIZED}", "N, 6, 4", w=(4, 6), **NORM)
    assert op_types(model) == ["matmul", "batch_norm"]


def test_a_large_shared_weight_is_copied_for_a_norm_but_not_for_a_scale():
    body = f"h = MatMul(x, w)  y = {NORMALIZED}  e = Exp(x)  p = MatMul(e, w)  z = Mul(p, scale)"
    model = folded(body, "N, 200", "y, z", w=(200, 6), **NORM)
    assert op_types(model) == ["linear", "exp", "matmul", "mul"]


@pytest.mark.parametrize(
    ("weight", "factor", "x", "folds"),
    [(1000, 1000, 1e-3, False), (1e-3, 1e-4, 1e4, False), (2, 3, 1, True)],
)
def test_float16_weights_stay_in_range(weight, factor, x, folds):
    source = parse("g (float16[1, 2] x) => (y) { h = MatMul(x, w)  y = Mul(h, s) }")
    arrays = {"w": np.full((2, 2), weight, np.float16), "s": np.full(2, factor, np.float16)}
    source.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in arrays.items())
    feeds = {"x": np.full((1, 2), x, np.float16)}
    model = transformed(source, "fold_weights", feeds, rtol=2e-3, atol=0)
    assert ("mul" not in op_types(model)) == folds


def test_a_chain_of_biases_takes_linear_work():
    def chain(count):
        steps = "".join(f"h{i + 1} = Add(h{i}, b{i})\n" for i in range(count))
        text = f"g (float[N, 4] x) => (h{count}) {{ h0 = MatMul(x, w)  {steps} }}"
        return with_weights(text, w=(4, 6), **{f"b{i}": (6,) for i in range(count)})

    assert op_types(transformed(chain(100), "fold_weights")) == ["linear"]
    assert_linear(chain, "fold_weights", 200)
