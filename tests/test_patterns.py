import numpy as np
import pytest

import irimport
from irimport import RuleError, Target, TensorType, Value, ops
from irimport.patterns import call, number, product, rewrite, var
from tests.support.graphs import traced
from tests.support.models import assert_same, oracle, parse, random_array
from tests.support.simplifying import op_types

X, Y = var("x"), var("y")
ARRAY = random_array((2, 3))


@ops.define("acme")
def dense_relu(x: Value, weight: Value, bias: Value) -> TensorType:
    return TensorType(x.dtype, (*x.shape[:-1], weight.shape[1]))


@rewrite(call(ops.relu, call(ops.linear, X, var("weight"), var("bias"))))
def fuse_dense_relu(x, weight, bias):
    return bias and dense_relu(x, weight, bias)


def target_with(*patterns):
    target = Target("acme", patterns=patterns)
    for op in ops.core_ops().values():
        if op.compute:
            target.implement(op, op.compute)
    target.implement(dense_relu, lambda x, weight, bias: np.maximum(x @ weight + bias, 0))
    return target


def rewritten(function, *patterns):
    before = traced(function, ARRAY)
    after = irimport.convert(before, target_with(*patterns))
    assert_same(irimport.build(after)(ARRAY), irimport.build(before)(ARRAY))
    return op_types(after)


LAYER = parse("""
layer (float[n, 3] x, float[3, 3] w, float[3] b) => (float[] y) {
    product = MatMul(x, w)
    sum = Add(product, b)
    y = Relu(sum)
}""")


def test_a_target_fuses_an_op_of_its_own(tmp_path):
    target, feeds = target_with(fuse_dense_relu), {"x": ARRAY, "w": ARRAY.T @ ARRAY, "b": ARRAY[0]}
    irimport.save(irimport.convert(LAYER), tmp_path / "layer.irm")
    for source in (LAYER, tmp_path / "layer.irm"):
        (node,) = irimport.convert(source, target).graph.nodes
        assert node.op is dense_relu
        assert [origin.op_type for origin in node.sources] == ["MatMul", "Add", "Relu"]
        assert_same([irimport.build(source, target)(**feeds)], oracle(LAYER, feeds))
    assert op_types(irimport.convert(LAYER, target, skip=["fusion"])) == ["matmul", "add", "relu"]


def test_a_parameter_that_is_left_out_must_have_its_default():
    def function(x):
        weight, bias = ops.constant(ARRAY), ops.constant(ARRAY[:, 0])
        return ops.relu(ops.linear(x, weight, bias, transposed=True))

    assert rewritten(function, fuse_dense_relu) == ["linear", "relu"]


def test_one_name_is_one_value():
    double = rewrite(call(ops.add, X, X))(lambda x: x * 2)
    assert rewritten(lambda x: x + x, double) == ["mul"]
    assert rewritten(lambda x: x + ops.exp(x), double) == ["exp", "add"]


def test_numbers_are_matched_as_the_dtype_rounds_them():
    tenth = rewrite(call(ops.mul, 0.1, X))(lambda x: x / 10)
    assert rewritten(lambda x: x * 0.1, tenth) == ["div"]
    assert rewritten(lambda x: x * 0.100001, tenth) == ["mul"]


def test_captured_numbers_and_axes_from_the_end():
    @rewrite(call(ops.softmax, call(ops.add, X, number("shift")), axis=-1))
    def unshifted(x, shift):
        return ops.softmax(x, axis=-1) if abs(shift) < 10 else None

    assert rewritten(lambda x: ops.softmax(x + 1, axis=1), unshifted) == ["softmax"]
    assert rewritten(lambda x: ops.softmax(x + 1, axis=0), unshifted) == ["add", "softmax"]
    assert rewritten(lambda x: ops.softmax(x + 20, axis=1), unshifted) == ["add", "softmax"]


def test_a_product_in_any_grouping():
    @rewrite(product(call(ops.sin, X), over=call(ops.cos, X), times="factor"))
    def tangent(x, factor):
        return ops.tan(x) * factor

    assert rewritten(lambda x: 3 * (ops.sin(x) / 2) * (1 / ops.cos(x)), tangent) == ["tan", "mul"]
    assert "tan" not in rewritten(lambda x: ops.cos(x) / ops.sin(x), tangent)


@pytest.mark.parametrize(("shared", "left"), [(False, ["exp", "log"]), (True, ["exp", "identity"])])
def test_a_value_that_is_read_elsewhere(shared, left):
    undo = rewrite(call(ops.log, call(ops.exp, X)), shared=shared)(lambda x: x)
    assert rewritten(lambda x: [ops.log(y := ops.exp(x)), y], undo) == left


@pytest.mark.parametrize(
    "replace",
    [
        lambda x: ops.unsqueeze(x, 0),
        lambda x: x < 0,
        lambda x: x @ x,
        lambda x: ops.sin(x) and None,
    ],
)
def test_a_replacement_that_does_not_fit_leaves_nothing_behind(replace):
    to_mul = rewrite(call(ops.neg, X))(lambda x: x * -1)
    patterns = rewrite(call(ops.exp, X))(replace), to_mul
    assert rewritten(lambda x: ops.exp(-x), *patterns) == ["mul", "exp"]


def test_patterns_that_undo_each_other_end():
    there = rewrite(call(ops.neg, X))(lambda x: x * -1)
    back = rewrite(call(ops.mul, X, -1))(lambda x: -x)
    assert rewritten(lambda x: -x, there, back) == ["neg"]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: call(ops.add, X), r"1 operands to add\(x, y\)"),
        (lambda: call(ops.exp, X, Y), "2 operands"),
        (lambda: call(ops.softmax, X), "must give axis"),
        (lambda: call(ops.softmax, X, axis=0, dim=1), "no parameter dim"),
        (lambda: call(ops.check, X, message=var()), "several results"),
        (lambda: rewrite(X), "must end in an op"),
        (lambda: rewrite(call(ops.exp, X))(lambda y: y), "nothing captures y"),
        (lambda: rewritten(ops.exp, rewrite(call(ops.exp, X))(lambda x: 3)), "not a Value"),
        (lambda: rewritten(ops.exp, rewrite(call(ops.exp, X))(lambda x: x.y)), "AttributeError"),
    ],
)
def test_mistakes_in_a_pattern(mistake, message):
    with pytest.raises(RuleError, match=message):
        mistake()
