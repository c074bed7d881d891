"""Which rule a node gets, and what is said of the nodes that get none."""

import numpy as np
import pytest

import irimport
from irimport import (
    InvalidModelError,
    LimitError,
    OperandError,
    RuleError,
    RuleSet,
    RunError,
    Target,
    UnsupportedError,
    ops,
)
from irimport.rules.importer import import_graph
from irimport.rules.lookup import Lookup, RuleLayers
from irimport.rules.refusals import Refusals
from tests.support.models import parse

X = np.array([1, -2], np.float32)
RELU = "g (float[2] x) => (y) { y = Relu (x) }"


def op_types(model):
    return [node.op_type for node in model.graph.nodes]


def relu_as(op, **options):
    rules = RuleSet()
    rules.map("Relu", to=op, **options)
    return rules


def test_overriding_is_explicit_and_local():
    with pytest.raises(RuleError, match="say override=True"):
        irimport.convert(parse(RELU), rules=relu_as(ops.neg))
    assert op_types(irimport.convert(parse(RELU), rules=relu_as(ops.neg, override=True))) == ["neg"]
    assert op_types(irimport.convert(parse(RELU))) == ["relu"]


def test_the_order_of_look_up():
    function = '<domain: "", opset_import: ["": 21]> Relu (a) => (b) { b = Cos (a) }'
    model, target = parse(RELU + function), Target("t", rules=relu_as(ops.sin))
    for op in (ops.sin, ops.exp):
        target.implement(op, op.compute)
    caller = relu_as(ops.exp, override=True)
    assert op_types(irimport.convert(model, target, rules=caller)) == ["exp"]
    assert op_types(irimport.convert(model, target)) == ["sin"]
    assert op_types(irimport.convert(model)) == ["cos"]


def test_a_newer_version_is_not_passed_off_as_an_older_one():
    rules = RuleSet(written_for={"": 13})
    rules.map("Relu", to=ops.neg, override=True)
    assert op_types(irimport.convert(parse(RELU, 13), rules=rules)) == ["neg"]
    assert op_types(irimport.convert(parse(RELU, 14), rules=rules)) == ["relu"]


def test_without_a_rule_the_function_body_of_the_schema_serves():
    others = RuleSet()
    others.map("Softplus", to=ops.softplus)
    others.map("Tanh", to=ops.tanh)
    others.map("Mul", since=7, to=ops.mul)
    model = irimport.load(parse("g (float[2] x) => (y) { y = Mish (x) }"))
    graph = import_graph(model, Lookup(others.format, RuleLayers([others]), ()), Refusals())
    assert [node.op_type for node in graph.nodes] == ["softplus", "tanh", "mul"]


def test_every_unsupported_operator_is_reported_at_once():
    model = parse(
        """g (float[2] x, bool c) => (y, z) {
            [first] a = com.acme.Relu (x)
            [second] b = com.acme.Relu (a)
            y = If (c) <then_branch = t () => (p) { [inner] p = com.other.Shift (b) },
                        else_branch = e () => (q) { q = Unheard (b) }>
            [wave] z = Sin (x)
        }""",
        com_acme=3,
        com_other=1,
    )
    with pytest.raises(UnsupportedError) as caught:
        irimport.convert(model, Target("empty"))
    assert str(caught.value).splitlines() == [
        '4 operators cannot be imported for target "empty"',
        '  com.acme::Relu (version 3), 2 nodes, first "first": no rule. Add one: docs/mappings.md',
        '  com.other::Shift (version 1), 1 node, "inner": no rule. Add one: docs/mappings.md',
        '  Unheard (opset 21), 1 node, "q": no rule. Add one: docs/mappings.md',
        '  Sin (opset 21), 1 node, "wave": the target has no sin',
    ]


@pytest.mark.parametrize(
    ("opset", "node", "error", "message"),
    [
        (99, "y = Relu (x)", UnsupportedError, "opset 99.*the newest opset known is"),
        (13, "y = Gelu (x)", UnsupportedError, "exists from opset 20"),
        (21, "y = com.acme.Op (x)", InvalidModelError, "imports no opset"),
        (21, "y = Elu <alfa = 1.0> (x)", InvalidModelError, 'unknown attribute "alfa".*has alpha'),
        (21, "y = Elu <alpha = 1> (x)", InvalidModelError, '"alpha" is int, not float'),
        (21, "y = Concat (x, x)", InvalidModelError, 'lacks the required attribute "axis"'),
        (21, "y = Add (x)", InvalidModelError, 'lacks the required input 1 "B"'),
        (21, "y = Relu (x, x)", InvalidModelError, "too many"),
        (21, "y = Softmax <axis = 1> (x)", OperandError, 'node "y": softmax: axis 1 is out of'),
    ],
)
def test_a_faulty_node(opset, node, error, message):
    with pytest.raises(error, match=message):
        irimport.convert(parse(f"g (float[2] x) => (y) {{ {node} }}", opset))


def functions(bodies):
    header = '<domain: "f", opset_import: ["": 21, "f": 1]>'
    texts = [f"{header} F{index} (a) => (b) {{ {body} }}" for index, body in enumerate(bodies)]
    return parse("g (float[2] x) => (y) { y = f.F0 (x) }" + "\n".join(texts), f=1)


def test_a_recursive_function():
    with pytest.raises(InvalidModelError, match='"F0" is recursive'):
        irimport.convert(functions(["b = f.F1 (a)", "b = f.F0 (a)"]))


def test_functions_that_expand_exponentially():
    doubling = [f"c = f.F{i + 1} (a)  b = f.F{i + 1} (c)" for i in range(40)]
    with pytest.raises(LimitError, match="expand to more than"):
        irimport.convert(functions([*doubling, "b = Neg (a)"]))


def test_nesting_up_to_the_limit():
    def chain(depth):
        return functions([*(f"b = f.F{i + 1} (a)" for i in range(depth - 1)), "b = Neg (a)"])

    assert irimport.build(chain(48))(X).tolist() == [-1, 2]
    with pytest.raises(LimitError, match="nest more than 48 deep"):
        irimport.convert(chain(2000))


def test_a_long_chain_needs_no_recursion():
    nodes = [f"v{i + 1} = Sin (v{i})" for i in reversed(range(3000))]
    model = parse(f"g (float[2] v0) => (v3000) {{ {' '.join(nodes)} }}")
    assert len(irimport.convert(model).graph.nodes) == 3000


def test_a_run_time_error_names_the_source_node():
    model = parse("g (float[2] x, int64 i) => (y) { [pick] y = Gather (x, i) }")
    with pytest.raises(RunError, match='Gather node "pick" failed in gather: index 5'):
        irimport.build(model)(X, 5)


def test_hooks_by_op_type_and_by_name():
    model = parse("g (float[2] x) => (y) { [a1] t = Relu (x)  [b1] y = Relu (t) }")
    rules, seen = RuleSet(), []
    rules.after("Relu")(lambda node, outputs: seen.append((node.name, str(outputs[0].type))))
    rules.before(name="a*")(lambda node, inputs: [-inputs[0]])
    rules.after("Relu", name="b1")(lambda node, outputs: [outputs[0] + 1])
    assert irimport.build(model, rules=rules)(X).tolist() == [1, 3]
    assert seen == [("a1", "float32[2]"), ("b1", "float32[2]")]
    with pytest.raises(RuleError, match="did you mean Relu"):
        rules.before("Rellu")


def test_a_domain_need_not_be_imported_if_the_operator_has_only_one_version():
    model = parse("g (float[1] x) => (float[1] y) { y = com.acme.Op (x) }")
    rules = RuleSet()
    rules.map("com.acme::Op", to=ops.neg, until=1)
    assert irimport.build(model, rules=rules)([2.0]) == -2
    rules.map("com.acme::Op", to=ops.exp, since=2)
    with pytest.raises(InvalidModelError, match="imports no opset"):
        irimport.convert(model, rules=rules)
