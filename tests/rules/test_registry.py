"""A wrong rule fails when it is registered, and a right one gets its arguments converted."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest

import irimport
from irimport import (
    DType,
    InvalidModelError,
    Kind,
    NodeContext,
    RuleError,
    RuleSet,
    UnsupportedError,
    Value,
    attr,
    attr_or_input,
    operand,
    ops,
)
from tests.support.models import parse

X = np.array([[1, -2], [3, -4]], np.float32)


def run(node, rules, opset=21):
    model = parse(f"g (float[2, 2] x) => (y) {{ {node} }}", opset, com_acme=2)
    return irimport.build(model, rules=rules)(X).tolist()


@pytest.mark.parametrize(
    ("operator", "options", "message"),
    [
        ("LeakyRelU", {"to": ops.relu}, "no such operator; did you mean LeakyRelu"),
        ("Relu", {"to": np.abs}, "which is not an op"),
        ("LeakyRelu", {"to": ops.leaky_relu, "slop": attr("alpha")}, "the op has no slop"),
        ("LeakyRelu", {"to": ops.leaky_relu, "slope": attr("alfa")}, "did you mean alpha"),
        ("LeakyRelu", {"to": ops.leaky_relu}, "say where parameter slope comes from"),
        ("LeakyRelu", {"to": ops.relu}, "leaves alpha of version 1 unread"),
        ("LeakyRelu", {"to": ops.leaky_relu, "slope": "steep"}, "slope must be float"),
        ("LeakyRelu", {"to": ops.softmax, "axis": attr("alpha")}, "cannot be made from float"),
        ("Add", {"to": ops.neg, "since": 7}, "leaves B of version 7 unread"),
        ("Relu", {"to": ops.add}, "version 1 has no input 1"),
        ("Relu", {"to": ops.relu, "since": 99}, "covers none of the operator's versions"),
        (
            "Relu",
            {"to": ops.relu, "ignore": ["alpha"]},
            "no version of the operator provides alpha",
        ),
    ],
)
def test_a_wrong_declarative_rule(operator, options, message):
    with pytest.raises(RuleError, match=message):
        RuleSet().map(operator, **options)


def test_a_wrong_function_rule():
    def swallows(x, **attributes): ...
    def untyped(x, *, alpha): ...
    def misspelt(x, *, alpha: float, beta: float = 0.0): ...

    cases = {swallows: "would swallow", untyped: "annotate alpha", misspelt: "provides beta"}
    for function, message in cases.items():
        with pytest.raises(RuleError, match=message):
            RuleSet().lower("Elu")(function)


def test_two_rules_for_one_version():
    rules = RuleSet()
    rules.map("Relu", until=13, to=ops.relu)
    rules.map("Relu", since=14, to=ops.relu)
    with pytest.raises(RuleError, match="both cover version 6"):
        rules.map("Relu", since=6, to=ops.relu)


def test_a_number_from_an_attribute_takes_the_dtype_beside_it():
    rules = RuleSet()
    rules.map("com.acme::Scale", to=ops.mul, y=attr("factor", default=10))
    assert run("y = com.acme.Scale <factor = 2> (x)", rules) == (X * 2).tolist()
    assert run("y = com.acme.Scale (x)", rules) == (X * 10).tolist()


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (11, "y = ReduceSum <axes = [-1]> (x)"),
        (13, "a = Constant <value_ints = [-1]> ()  y = ReduceSum (x, a)"),
    ],
)
def test_an_attribute_that_became_an_input(opset, nodes):
    rules = RuleSet()
    rules.map(
        "ReduceSum",
        to=ops.reduce_max,
        axes=attr_or_input("axes"),
        keep=attr("keepdims"),
        ignore=["noop_with_empty_axes"],
        override=True,
    )
    assert run(nodes, rules, opset) == [[1], [3]]


def test_a_parameter_from_an_input_must_be_constant():
    rules = RuleSet()
    rules.map("com.acme::Leak", to=ops.leaky_relu, slope=operand(1))
    with pytest.raises(UnsupportedError, match="slope must be a constant"):
        run("y = com.acme.Leak (x, x)", rules)


def test_attributes_are_converted_as_annotated():
    rules, seen = RuleSet(), []

    @rules.lower("com.acme::Op")
    def op(
        x: Value,
        *,
        node: NodeContext,
        flag: bool,
        to: DType,
        mode: Literal["a", "b"],
        sizes: Sequence[int],
        table: irimport.Array,
        absent: float | None = None,
    ):
        seen.extend([node.version, flag, to, mode, sizes, table.dtype, absent])
        return x

    node = 'y = com.acme.Op <flag = 1, to = 7, mode = "b", sizes = [2, 3], table = [0.5]> (x)'
    run(node, rules)
    assert seen == [2, True, DType.INT64, "b", (2, 3), np.float32, None]
    with pytest.raises(InvalidModelError, match="mode is 'c', not one of a, b"):
        run(node.replace('"b"', '"c"'), rules)


def test_the_conversion_table_can_be_extended():
    rules = RuleSet()
    rules.map("com.acme::To", to=ops.cast, dtype=attr("name"))
    with pytest.raises(InvalidModelError, match="dtype is string, but must be dtype"):
        run('y = com.acme.To <name = "bool"> (x)', rules)
    rules.add_conversion(Kind.STRING, Kind.DTYPE, DType)
    assert run('y = com.acme.To <name = "bool"> (x)', rules) == [[True, True], [True, True]]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = com.acme.Neg <gain = 2> (x)", 'attribute "gain" is left unread'),
        ("y = com.acme.Neg (x, x)", "input 1 is left unread"),
        ("y, z = com.acme.Neg (x)", "nothing provides its output 1"),
    ],
)
def test_nothing_is_left_unread(node, message):
    rules = RuleSet()
    rules.map("com.acme::Neg", to=ops.neg, ignore=["comment"])
    assert run('y = com.acme.Neg <comment = "fine"> (x)', rules) == (-X).tolist()
    with pytest.raises(UnsupportedError, match=message):
        run(node, rules)


def test_a_rule_that_crashes_is_named():
    rules = RuleSet()
    rules.lower("com.acme::Op")(lambda x: x.no_such_thing)
    with pytest.raises(
        RuleError, match=r'Op node "y": rule <lambda>.*test_registry.py:\d+.* failed'
    ):
        run("y = com.acme.Op (x)", rules)


def test_rules_that_are_ahead_of_the_installed_schemas_are_left_out():
    rules = RuleSet(written_for={"": 1000})
    rules.map("NotYetInvented", to=ops.neg)
    rules.map("Relu", to=ops.neg, since=999)
    rules.map("Relu", to=ops.relu, until=998, ignore=["a_later_attribute"])
    assert [rule.to for rule in rules] == [ops.relu]
