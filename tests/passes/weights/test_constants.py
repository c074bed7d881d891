"""Ops on weights are worked out, unless the model would grow or lose its quantization."""

import tracemalloc

import numpy as np
import pytest
from onnx import numpy_helper

import irimport
from irimport.ir.errors import InvalidModelError
from tests.support.growth import assert_linear
from tests.support.models import parse, random_array, with_weights
from tests.support.simplifying import op_types, transformed, weight_names

BIG = (40, 40)


def folded(model):
    return transformed(model, "fold_weights")


def holding(text, **arrays):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


def stored_bytes(model):
    return sum(value.initializer.nbytes for value in model.graph.initializers)


@pytest.mark.parametrize("shape", [(4, 4), BIG])
def test_a_chain_becomes_one_weight_that_is_named_after_the_largest(shape):
    text = f"""g (float[N, {shape[0]}] x) => (y) {{
        a = Mul(gain, w)  b = Transpose(a)  c = Tanh(b)  y = MatMul(x, c) }}"""
    model = folded(with_weights(text, gain=shape[:1], w=shape))
    assert op_types(model) == ["matmul"]
    assert weight_names(model) == ["w_folded"]


def test_a_model_with_nothing_to_fold_is_returned_as_it_is():
    model = irimport.convert(with_weights("g (float[N, 40] x) => (y) { y = MatMul(x, w) }", w=BIG))
    assert irimport.convert(model, passes="fold_weights") is model


def test_pieces_of_one_weight_are_stored_apart():
    text = """g (float[N, 40] x) => (y) {
        a, b = Split<axis=0, num_outputs=2>(w)  h = MatMul(x, a)  y = MatMul(h, b) }"""
    model = folded(with_weights(text, w=(80, 40)))
    assert op_types(model) == ["matmul", "matmul"]
    assert stored_bytes(model) == 80 * 40 * 4


def test_a_weight_that_is_an_output_keeps_the_output_s_name():
    assert op_types(folded(with_weights("g () => (y) { y = Exp(w) }", w=BIG))) == ["identity"]


def test_weights_are_folded_inside_branches_and_loops():
    text = """g (float[N, 40] x, bool flag) => (y) {
        y = If(flag) <
            then_branch = t () => (a) { e = Sqrt(w)  a = MatMul(x, e) },
            else_branch = f () => (b) {
                n = Constant<value = int64 {2}>()
                b = Loop(n, , x) <body = l (int64 i, bool c, s) => (c, next) {
                    e = Tanh(v)  next = MatMul(s, e) }> }> }"""
    feeds = [{"x": random_array((2, 40)), "flag": np.array(flag)} for flag in (True, False)]
    model = transformed(with_weights(text, w=BIG, v=BIG), "fold_weights", *feeds, atol=1e-3)
    assert weight_names(model) == ["v_folded", "w_folded"]
    assert {"sqrt", "tanh"}.isdisjoint(op_types(model))


@pytest.mark.parametrize(
    "body",
    [
        "s = Constant<value_ints = [3, 40, 40]>()  e = Expand(w, s)  y = MatMul(x, e)",
        "e = Cast<to=11>(w)  d = Cast<to=11>(x)  y = MatMul(d, e)",
        "e = Exp(w)  h = MatMul(x, w)  y = MatMul(h, e)",
        "e = Exp(w)  f = Sqrt(w)  h = MatMul(x, f)  y = MatMul(h, e)",
    ],
)
def test_nothing_is_widened_or_stored_twice(body):
    source = with_weights(f"g (float[N, 40] x) => (y) {{ {body} }}", w=BIG)
    assert weight_names(folded(source)) == ["w"]


def test_a_result_may_be_wider_on_the_way():
    text = """g (float16[N, 40] x) => (y) {
        a = Cast<to=1>(w)  b = Tanh(a)  c = Cast<to=10>(b)  y = Add(x, c) }"""
    source = holding(text, w=random_array((5, 40), np.float16))
    assert op_types(folded(source)) == ["add"]


def test_a_view_moves_ahead_of_the_cast_of_a_narrow_weight():
    text = """g (float[N, 8, 5, 5] x) => (y) {
        a = Cast<to=1>(w)  b = Transpose<perm=[0, 3, 1, 2]>(a)  y = Conv(x, b) }"""
    model = folded(holding(text, w=random_array((16, 3, 3, 8), np.float16)))
    assert op_types(model) == ["cast", "conv"]


def test_a_quantized_weight_stays_quantized_and_loses_its_transpose():
    text = """g (float[N, 8, 5, 5] x) => (y) {
        a = DequantizeLinear<axis=3>(w, s)  b = Transpose<perm=[3, 0, 1, 2]>(a)  y = Conv(x, b) }"""
    source = holding(text, w=random_array((8, 3, 3, 16), np.int8), s=random_array(16))
    assert op_types(folded(source)) == ["dequantize", "conv"]


def test_a_pair_of_quantize_and_dequantize_on_a_weight_stays():
    text = """g (float[N, 40] x) => (y) {
        s = Constant<value = float {0.1}>()
        q = QuantizeLinear(w, s)  d = DequantizeLinear(q, s)  y = MatMul(x, d) }"""
    assert op_types(folded(with_weights(text, w=BIG))) == ["quantize", "dequantize", "matmul"]


def test_random_numbers_are_still_drawn_at_each_run():
    text = "g () => (y) { r = RandomUniformLike(w)  y = Mul(r, w) }"
    run = irimport.build(with_weights(text, w=BIG), passes="fold_weights")
    assert not np.array_equal(run(), run())


def test_a_long_chain_that_reads_each_result_twice_is_quick():
    steps = "".join(f"c{i} = Cos(w{i})  w{i + 1} = Mul(c{i}, w{i})\n" for i in range(600))
    source = with_weights(f"g (float[N, 40] x) => (y) {{ {steps} y = MatMul(x, w600) }}", w0=BIG)
    assert op_types(folded(source)) == ["matmul"]


def test_a_weight_that_cannot_be_computed_is_named():
    text = "g (float[40, 40] x) => (y) { a = Gather(w, rows)  y = Add(x, a) }"
    source = holding(text, w=random_array(BIG), rows=np.arange(1, 41))
    with pytest.raises(InvalidModelError, match='"w_folded" cannot be computed: index 40'):
        irimport.build(source, passes="fold_weights")


def test_folding_and_saving_hold_a_few_weights_at_a_time(tmp_path):
    count, side = 24, 256
    layers = "".join(
        f"t{i} = Tanh(w{i})  p{i} = MatMul(x{i}, t{i})  x{i + 1} = Mul(p{i}, s)\n"
        for i in range(count)
    )
    weights = {f"w{i}": (side, side) for i in range(count)}
    text = f"g (float[N, {side}] x0) => (x{count}) {{ {layers} }}"
    model = irimport.convert(with_weights(text, s=(side,), **weights))
    tracemalloc.start()
    try:
        irimport.save(irimport.convert(model, passes="fold_weights"), tmp_path / "model.irm")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert op_types(irimport.load(tmp_path / "model.irm")) == ["matmul"] * count
    assert peak < 6 * side * side * 4


def chained_sum(count):
    steps = "".join(f"s{i + 1} = Add(s{i}, w{i})\n" for i in range(count))
    text = f"g (float[N, 40] x) => (y) {{ {steps} y = MatMul(x, s{count}) }}"
    return with_weights(text, s0=BIG, **{f"w{i}": BIG for i in range(count)})


def test_a_chained_sum_of_weights_takes_linear_work():
    assert weight_names(transformed(chained_sum(40), "fold_weights", atol=1e-3)) == ["s0_folded"]
    assert_linear(chained_sum, "fold_weights", 60)


def test_many_weights_that_are_joined_and_then_changed_become_one():
    pieces = {f"w{i}": BIG for i in range(40)}
    text = f"""g (float[N, 40] x) => (y) {{
        j = Concat<axis=1>({", ".join(pieces)})  a = Tanh(j)  b = Mul(a, v)  y = MatMul(x, b) }}"""
    assert weight_names(folded(with_weights(text, v=(1600,), **pieces))) == ["w0_folded"]
