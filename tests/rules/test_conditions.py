"""Formulas and conditions in rules, and the rules that come next where one does not apply."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest

import irimport
from irimport import RuleError, RuleSet, Target, TensorType, UnsupportedError, Value, formula, ops
from tests.support.models import (
    assert_gives,
    assert_same,
    oracle,
    parse,
    random_array,
)
from tests.support.quantizing import with_arrays


@ops.define("acme")
def unary(x: ops.Floats, *, code: int = 0) -> TensorType:
    return x.tensor_type


@ops.define("acme")
def binary(x: Value, y: Value) -> TensorType:
    return TensorType(x.dtype, ops.broadcast_shapes(x.shape, y.shape))


@ops.define("acme")
def conv2d(
    x: Value, weight: Value, bias: Value | None = None, *, step: int, pads: Sequence[int], size: int
) -> TensorType:
    sizes = [(n + 2 * pad - size) // step + 1 for n, pad in zip(x.shape[2:], pads, strict=True)]
    return TensorType(x.dtype, [x.shape[0], weight.shape[0], *sizes])


def target_of(rules):
    target = Target("acme", rules=rules)
    target.declare(unary, binary, conv2d, *ops.core_ops().values())
    return target


def op_types(model, rules):
    return [node.op_type for node in irimport.convert(model, target_of(rules)).graph.nodes]


CONV = """[[rule]]
operator = "Conv"
to = "acme::conv2d"
when = '''X.rank == 4 and group == 1 and auto_pad == "NOTSET" and dilations in [None, [1, 1]]
          and pads[:2] == pads[2:] and strides[0] == strides[1]'''
ignore = ["kernel_shape"]
bind.weight = { formula = "transpose(W, perm=[0, 2, 3, 1])" }
bind.step = { formula = "strides[0]" }
bind.pads = { formula = "pads[:2]" }
bind.size = { formula = "W.shape[2]" }
"""


def test_a_toml_rule_takes_items_and_dimensions_and_permutes_a_weight(tmp_path):
    (tmp_path / "r.toml").write_text(CONV)
    rules = irimport.load_rules(tmp_path / "r.toml", ops=[conv2d])
    irimport.save_rules(rules, tmp_path / "again.toml")
    rules = irimport.load_rules(tmp_path / "again.toml", ops=[conv2d])
    w, b = random_array([4, 2, 3, 3]), random_array([4])
    model = with_arrays(
        parse("""g (float[1, 2, 9, 9] x) => (y, z, uneven, unstrided) {
            y = Conv <strides = [2, 2], pads = [1, 0, 1, 0]> (x, w, b)
            z = Conv <strides = [1, 1], pads = [0, 0, 0, 0]> (x, w)
            uneven = Conv <strides = [2, 2], pads = [0, 0, 1, 1]> (x, w)
            unstrided = Conv (x, w)
        }"""),
        w=w,
        b=b,
    )
    y, z, *others = irimport.convert(model, target_of(rules)).graph.nodes
    assert y.params == {"step": 2, "pads": (1, 0), "size": 3}
    assert_same([v.constant for v in y.inputs[1:]], [w.transpose(0, 2, 3, 1), b])
    assert (z.op, z.inputs[1], z.inputs[2]) == (conv2d, y.inputs[1], None)
    assert [node.op for node in others] == [ops.conv, ops.conv]


def test_a_table_and_a_negation_for_a_custom_operator():
    rules = RuleSet()
    rules.map(
        "com.acme::Pad",
        to=ops.pad,
        before=formula("[inputs[1][0]] * inputs[0].rank"),
        after=formula("[0 if not both else inputs[1][0]]"),
        mode=formula("{0: 'edge', 1: 'reflect'}[kind]"),
    )
    text = """g (float[3] x) => (y) <int64[1] n = {2}> {
        y = com.acme.Pad <kind = %d, both = 0> (x, n) }"""
    assert irimport.build(parse(text % 1, com_acme=1), rules=rules)([1, 2, 3]).tolist() == [
        3,
        2,
        1,
        2,
        3,
    ]
    with pytest.raises(UnsupportedError, match="the table has no 5"):
        irimport.convert(parse(text % 5, com_acme=1), rules=rules)


def test_rules_are_tried_in_order_and_the_built_in_one_last():
    rules = RuleSet()
    rules.map("Elu", to=unary, code=1, when="alpha == 1")
    rules.map("Elu", to=unary, code=2, when="alpha == 0.2")
    model = parse("""g (float[2] x) => (a, b, c) {
        a = Elu (x)  b = Elu <alpha = 0.2> (x)  c = Elu <alpha = 3.0> (x) }""")
    nodes = irimport.convert(model, target_of(rules)).graph.nodes
    assert [node.params for node in nodes] == [{"code": 1}, {"code": 2}, {"alpha": 3.0}]


def test_what_falls_through_is_decomposed_at_last():
    rules = RuleSet()
    rules.map("Elu", to=unary, when="alpha == 1")
    target = Target("acme", rules=rules)
    for op in (op for op in ops.core_ops().values() if op.tier is ops.Tier.PRIMITIVE):
        if op.compute:
            target.implement(op, op.compute)
    model, feeds = (
        parse("g (float[2] x) => (y) { y = Elu <alpha = 3.0> (x) }"),
        {"x": np.float32([-1, 2])},
    )
    assert_gives(model, feeds, oracle(model, feeds), targets=[target])


def declines(x: Value, *, alpha: float) -> Value:
    unary(x)
    return NotImplemented


def raises(x: Value, *, alpha: float) -> Value:
    raise UnsupportedError("not for me")


def gets_other_operands(x: Value, *, alpha: float) -> Value:
    return unary(ops.cast(x, dtype=irimport.DType.INT8))


@pytest.mark.parametrize("function", [declines, raises, gets_other_operands])
def test_a_function_rule_falls_through_and_leaves_nothing(function):
    rules = RuleSet()
    rules.lower("Elu")(function)
    model = parse("g (float[2] x) => (y) { y = Elu (x) }")
    converted = irimport.convert(model, target_of(rules), skip=["dead_code"])
    assert [node.op for node in converted.graph.nodes] == [ops.elu]


def test_a_function_rule_falls_through_to_the_next_of_its_set():
    rules = RuleSet()

    @rules.lower("com.acme::Act", partial=True)
    def rectify(x: Value, *, mode: Literal["relu"]) -> Value:
        return ops.relu(x)

    rules.map("com.acme::Act", to=ops.tanh, when="mode == 'tanh'")
    text = 'g (float[2] x) => (y) { y = com.acme.Act <mode = "%s"> (x) }'
    for mode in ("relu", "tanh"):
        assert op_types(parse(text % mode, com_acme=1), rules) == [mode]
    with pytest.raises(UnsupportedError, match="not one of relu.*needs `mode == 'tanh'`"):
        op_types(parse(text % "sine", com_acme=1), rules)


def test_a_rule_falls_through_to_the_models_function():
    rules = RuleSet()
    rules.map("com.acme::Twice", to=unary, when="inputs[0].rank == 2")
    text = """g (float[%s] x) => (y) { y = com.acme.Twice (x) }
        <domain: "com.acme", opset_import: ["": 21]> Twice (a) => (b) { b = Add (a, a) }"""
    assert op_types(parse(text % "2, 2", com_acme=1), rules) == ["unary"]
    assert op_types(parse(text % "2", com_acme=1), rules) == ["add"]


def test_a_direct_rule_takes_no_size_arithmetic_and_no_constants():
    rules = RuleSet()
    rules.map("Mul", since=7, to=binary)
    rules.map("Sqrt", to=unary)
    rules.map("Shape", until=13, to=unary)
    rules.map("Gather", to=binary, ignore=["axis"])
    model = with_arrays(
        parse("""g (float[n, 4] x) => (y) <int64[1] i = {0}, int64[1] four = {4}, float c = {9}> {
            s = Shape (x)  n = Gather (s, i)  size = Mul (n, four)  flat = Reshape (x, size)
            root = Sqrt (c)  scaled = Mul (w, root)  z = Mul (flat, scaled)  y = Sqrt (z)
        }"""),
        w=np.float32([2]),
    )
    target = Target("acme", rules=rules)
    target.declare(unary, binary, ops.reshape)
    reshape, product, root = irimport.convert(model, target).graph.nodes
    assert (reshape.op, product.op, root.op) == (ops.reshape, binary, unary)
    assert str(reshape.outputs[0].type) == "float32[4 * n]"
    assert product.inputs[1].constant.tolist() == [6]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"when": "alpa == 1"}, "when: no version of the operator has alpa; did you mean alpha"),
        ({"when": "alpha = 1"}, "the rule for Elu, when: .* must be an expression"),
        ({"when": "relu(X) == 1"}, "is a tensor, where a plain value is needed"),
        ({"when": "X.rank == 4"}, "leaves alpha of version 1 unread"),
        ({"code": formula("int(beta)")}, "code: no version of the operator has beta"),
    ],
)
def test_a_faulty_formula_is_named_when_the_rule_is_added(options, message):
    with pytest.raises(RuleError, match=message):
        RuleSet().map("Elu", to=unary, **options)


def test_asking_for_an_inputs_shape_is_not_reading_it():
    with pytest.raises(RuleError, match="leaves slope of version 1 unread"):
        RuleSet().map("PRelu", to=unary, when="slope.rank == 1")


def test_no_rule_may_follow_one_that_takes_every_node():
    rules = RuleSet()
    rules.map("com.acme::Act", to=ops.relu)
    with pytest.raises(RuleError, match="both cover version 1.*`when`"):
        rules.map("com.acme::Act", to=ops.tanh, when="mode == 1")
