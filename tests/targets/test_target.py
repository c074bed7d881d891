"""What a target takes, and what becomes of the rest."""

import numpy as np
import pytest

import irimport
from irimport import DType, PluginError, RunError, Target, UnsupportedError, ops
from tests.support.models import assert_same, parse, with_weights


def primitives(*, without=()):
    target = Target("mine")
    for op in ops.core_ops().values():
        if op.tier is ops.Tier.PRIMITIVE and op.compute and op not in without:
            target.implement(op, op.compute)
    return target


def op_types(model, target):
    return [node.op_type for node in irimport.convert(model, target).graph.walk()]


def softmax(type_, axis=-1):
    return parse(f"g ({type_} x) => (y) {{ y = Softmax <axis = {axis}> (x) }}")


@pytest.mark.parametrize(
    ("when", "declined"),
    [
        (lambda node: node.inputs[0].dtype is DType.FLOAT32, softmax("double[2, 2]")),
        (lambda node: node.inputs[0].rank == 2, softmax("float[2, 2, 2]")),
        (lambda node: node.params["axis"] == 1, softmax("float[2, 2]", axis=0)),
    ],
    ids=["dtype", "rank", "parameter"],
)
def test_what_a_condition_declines_is_decomposed(when, declined):
    target = primitives()
    target.implement(ops.softmax, ops.softmax.compute, when=when)
    assert op_types(softmax("float[2, 2]"), target) == ["softmax"]
    assert "softmax" not in op_types(declined, target)
    program = irimport.build(declined, target)
    (formal,) = program.graph.inputs
    x = np.ones(formal.shape, formal.dtype.numpy)
    assert_same(program(x), x / 2)


def test_decomposing_stops_at_the_composites_that_are_taken():
    target, model = primitives(), parse("g (float[2] x) => (y) { y = Ceil (x) }")
    assert op_types(model, target) == ["mul", "floor", "mul"]
    target.declare(ops.neg)
    assert op_types(model, target) == ["neg", "floor", "neg"]


def test_the_last_kernel_that_applies_runs():
    target = Target("mine")
    target.implement(ops.sin, lambda x: x + 1)
    target.implement(ops.sin, lambda x: x + 2, when=lambda node: node.inputs[0].rank == 1)
    target.declare(ops.sin)
    model = parse("g (float a, float[1] b) => (c, d) { c = Sin (a)  d = Sin (b) }")
    assert [y.tolist() for y in irimport.build(model, target)(0.0, [0.0])] == [1, [2]]


def test_a_declared_op_converts_but_does_not_run():
    target = Target("walker")
    target.declare(ops.softmax)
    assert op_types(softmax("float[2]"), target) == ["softmax"]
    with pytest.raises(PluginError, match='"walker" has no kernel to run softmax'):
        irimport.build(softmax("float[2]"), target)


def test_only_ops_can_be_taken():
    with pytest.raises(PluginError, match=r"cannot take <function cond .*not an op"):
        Target("mine").implement(ops.cond, print)


def test_all_that_is_lacking_is_refused_at_once():
    target = primitives(without=[ops.exp, ops.sin])
    target.implement(ops.sin, np.sin, when=lambda node: node.inputs[0].dtype is DType.FLOAT32)
    model = parse("""g (float[2] x, double[2] d, string[2] s, bool c) => (p, q, r, t, u) {
        p = Softmax (x)
        q = Sin (d)
        r = Sin (x)
        t = If (c) <
            then_branch = a () => (joined) { joined = StringConcat (s, s) },
            else_branch = b () => (same) { same = Identity (s) }>
        u = com.acme.Unknown (x)
    }""", com_acme=1)  # fmt: skip
    with pytest.raises(UnsupportedError, match='4 operators .* for target "mine"') as caught:
        irimport.convert(model, target)
    assert {refusal.op_type: refusal.reason for refusal in caught.value.refusals} == {
        "Softmax": "the target has no softmax, nor exp, which would do instead",
        "Sin": "the target has no sin on float64",
        "StringConcat": "the target has no string_concat",
        "Unknown": "no rule. Add one: docs/mappings.md",
    }


def test_a_refusal_names_the_composite_and_then_its_primitives():
    target = primitives(without=[ops.gather, ops.matmul])
    model = with_weights("g (float[1, 2, 5] x) => (y) { [layer] y = Conv(x, w) }", w=(3, 2, 2))
    with pytest.raises(UnsupportedError) as caught:
        irimport.convert(model, target)
    assert str(caught.value).splitlines() == [
        '1 operator cannot be imported for target "mine"',
        '  Conv (opset 21), 1 node, "layer": '
        "the target has no conv, nor gather and matmul, which would do instead",
    ]
    assert [refusal.missing_op for refusal in caught.value.refusals] == ["gather", "matmul"]


BRANCH = parse("""g (bool c, float[n] x) => (y) {
    y = If (c) <
        then_branch = a () => (both) { both = Concat <axis = 0> (x, x) },
        else_branch = b () => (sum) { sum = Add (x, x) }>
}""")
LOOP = parse("""g (int64 count, float[1] x) => (last, all) {
    last, all = Loop (count, "", x) <body = b (int64 i, bool c, float[1] now) => (c, next, now) {
        next = Add (now, now)
    }>
}""")


def test_a_kernel_for_if_may_run_both_branches():
    target, seen = primitives(), []

    @target.implement(ops.if_)
    def both(condition, *, then, otherwise):
        seen.extend([then(), otherwise()])
        return seen[-2 if condition else -1]

    program = irimport.build(BRANCH, target)
    assert program(True, [3.0]).tolist() == [3, 3]
    assert [y.tolist() for (y,) in seen] == [[3, 3], [6]]
    assert program(False, [3.0]).tolist() == [6]


def test_a_kernel_for_while():
    target, passes = primitives(), []

    @target.implement(ops.while_)
    def loop(condition, *state, body):
        while condition:
            condition, *state, piece = body(*state)
            passes.append(piece)
        return [*state, np.concatenate(passes)]

    last, stacked = irimport.build(LOOP, target)(3, [1.0])
    assert (last.tolist(), stacked.tolist(), len(passes)) == ([8], [[1], [2], [4]], 3)


def test_a_structural_primitive_can_be_declined():
    target = primitives()
    target.implement(ops.while_, print, when=lambda node: False)
    with pytest.raises(UnsupportedError, match="Loop .* the target has no while"):
        irimport.convert(LOOP, target)
    target.declare(ops.while_)
    assert irimport.build(LOOP, target)(2, [1.0])[0].tolist() == [4]


def test_a_failing_kernel_is_reported_with_its_source_node():
    target = Target("mine")
    target.implement(ops.softmax, lambda x: x)
    with pytest.raises(RunError, match='Softmax node "y" failed in softmax: .*axis'):
        irimport.build(softmax("float[2]"), target)([1.0, 2.0])
