"""Passes that users write, and the traits by which their ops take part in ours."""

import numpy as np
import pytest

import irimport
from irimport import DType, InputError, Pass, RuleError, Target, TensorType, Value, ops, queries
from irimport.core.declaration import Declarer
from irimport.patterns import call, rewrite, var
from tests.support.commands import command
from tests.support.graphs import traced
from tests.support.models import SAMPLE, assert_same, parse, random_array
from tests.support.simplifying import op_types

X = random_array((2, 3))
BRANCHING = parse("""g (float[n, 3] x, bool c) => (y) {
    e = Exp (x)
    y = If (c) <then_branch = t () => (a) { a = Exp (e) },
        else_branch = f () => (b) { b = Neg (e) }>
}""")


@Pass.from_visitor
def exp_to_sin(node, new):
    return ops.sin(*new.operands(node)) if node.op is ops.exp else None


@rewrite(call(ops.sin, var("x")))
def sin_to_cos(x):
    return ops.cos(x)


def test_passes_run_in_order_and_reach_subgraphs():
    before = irimport.convert(BRANCHING)
    assert op_types(irimport.convert(before, passes=[sin_to_cos, exp_to_sin]))[0] == "sin"
    built = irimport.build(BRANCHING, passes=[exp_to_sin, sin_to_cos])
    assert_same(built(X, True), np.cos(np.cos(X)))
    assert op_types(before).count("exp") == 2


def test_a_target_asks_for_passes():
    target = Target("t", passes=[exp_to_sin])
    target.declare(ops.sin, ops.neg)
    assert op_types(irimport.convert(BRANCHING, target)) == ["sin", "if", "sin", "neg"]


def test_a_pass_may_change_types_and_shapes():
    def wider(model):
        return irimport.rebuild(model, input_types={"x": TensorType(DType.FLOAT64, [4, 5, 3])})

    (y,) = irimport.convert(BRANCHING, passes=wider).graph.outputs
    assert str(y.type) == "float64[4, 5, 3]"


def test_a_size_that_only_the_data_tells_follows_a_change_of_shape():
    @Pass.from_visitor
    def turned(node, new):
        if node.op is ops.nonzero:
            return ops.unsqueeze(new.copy(node)[0], 0)
        return None

    def function(x):
        found = ops.nonzero(x > 0)
        return ops.iota(size=found.shape[-1])

    vector = np.float32([1, -1, 2, 3])
    assert irimport.build(traced(function, vector), passes=turned)(vector).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ("fusoin", InputError, "Did you mean fusion"),
        (3, InputError, "neither a pass"),
        (Pass("p", lambda model: model.graph), RuleError, '"p" returns a Graph'),
        (Pass("p", lambda model: 1 / 0), RuleError, '"p" failed: ZeroDivisionError'),
        (Pass.from_visitor(lambda n, new: [*new.copy(n)] * 2), RuleError, "2 values cannot"),
    ],
)
def test_a_wrong_pass_is_named(given, error, message):
    with pytest.raises(error, match=message):
        irimport.convert(BRANCHING, passes=[given])


def test_the_commands_take_a_pass_from_a_rules_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from irimport import Pass, ops\n"
        "@Pass.from_visitor\n"
        "def no_relu(node, new):\n"
        "    return new.operands(node) if node.op is ops.relu else None\n"
    )
    options = "--rules", tmp_path / "mine.py", "--pass", "no_relu"
    assert command("convert", SAMPLE, "-o", tmp_path / "m.irm", *options).code == 0
    assert "relu" in op_types(irimport.convert(SAMPLE))
    assert "relu" not in op_types(irimport.load(tmp_path / "m.irm"))
    assert command("check", SAMPLE, "--pass", "no_relu").code == 2


def test_last_uses():
    graph = irimport.convert(BRANCHING).graph
    last = {value.name: node.op_type for value, node in queries.last_uses(graph).items()}
    assert last == {"x": "exp", "e": "if", "c": "if"}


def test_an_op_of_ones_own_takes_part_by_its_traits():
    @ops.define("t", traits=ops.Traits(elementwise=True, commutative=True, neutral=0))
    def blend(x: Value, y: Value, *, how: int) -> TensorType:
        return TensorType(x.dtype, ops.broadcast_shapes(x.shape, y.shape))

    @ops.define("t", traits=ops.Traits(elementwise=True, involution=True))
    def mirror(x: Value, *, about: float) -> TensorType:
        return x.type

    def function(x, row):
        x = blend(ops.constant(0, x.dtype), mirror(mirror(x, about=1), about=1), how=1)
        x = mirror(mirror(x, about=1), about=2)
        x = ops.transpose(mirror(ops.transpose(x, perm=(1, 0)), about=3), perm=(1, 0))
        return blend(ops.broadcast(row, shape=x.shape), x, how=2)

    model = irimport.convert(traced(function, X, X[0]), passes="identities")
    assert op_types(model) == ["mirror", "mirror", "mirror", "blend"]


@Declarer(ops.Tier.CUSTOM, "t").having(variants=("twice",))
def shifted(x: Value, *, by: float, twice: bool = False) -> TensorType:
    return x.type


@shifted.decomposition
def _(x, *, by, twice=False):
    return shifted(shifted(x, by=by), by=by) if twice else x + by


@pytest.mark.parametrize(
    ("kernel", "nodes"),
    [
        (lambda x, *, by: x + by, 3),
        (lambda x, **params: x + sum(params.values()), 3),
        (lambda x, *, by, twice=False: x + by * (1 + twice), 2),
    ],
)
def test_a_variant_reaches_only_kernels_that_name_it(kernel, nodes):
    target = Target("t")
    target.implement(shifted, kernel)
    model = traced(lambda x: shifted(shifted(x, by=1), by=2, twice=True), X)
    built = irimport.build(model, target)
    assert len(built.graph.nodes) == nodes
    assert_same(built(X), X + 5)
