import gc
import itertools

import numpy as np
import pytest

import irimport
from irimport import DType, TensorType, ops
from irimport.ir import Model
from irimport.passes.pipeline import default_passes, simplify
from tests.support.models import assert_gives, assert_matches_oracle, oracle, parse, random_array
from tests.support.simplifying import PASSES, only, op_types, simplified

X = random_array((2, 3))

UNTIDY = parse("""
untidy (float[n, 3] x) => (float[] y) <float one = {1}> {
    ["dead"] unused = Exp(x)
    ["first"] a = Sin(x)
    ["second"] b = Sin(x)
    ["sum"] c = Add(a, b)
    ["same"] d = Mul(c, one)
    ["gate"] e = Sigmoid(d)
    ["gated"] y = Mul(d, e)
}""")


@pytest.mark.parametrize(
    ("skipped", "left"),
    [
        ([], "sin add silu"),
        (["dead_code"], "exp sin add silu"),
        (["common_subexpressions"], "sin sin add silu"),
        (["identities"], "sin add mul silu"),
        (["fusion"], "sin add sigmoid mul"),
        (PASSES, "exp sin sin add mul sigmoid mul"),
    ],
)
def test_each_pass_can_be_skipped(skipped, left):
    model = irimport.convert(UNTIDY, skip=skipped)
    assert op_types(model) == left.split()
    assert op_types(irimport.convert(model, "numpy")) == left.split()
    assert_gives(model, {"x": X}, oracle(UNTIDY, {"x": X}))


def test_merged_nodes_keep_all_their_sources():
    model = irimport.convert(UNTIDY)
    sources = [[source.name for source in node.sources] for node in model.graph.nodes]
    assert sources == [["second", "first"], ["sum"], ["gate", "gated"]]
    assert [node.outputs[0].name for node in model.graph.nodes] == ["a", "c", "y"]


def test_inputs_outputs_and_weights_keep_their_names():
    model = parse("""
    names (float[2] x, float[2] idle) => (float[] a, float[] b, float[] c, float[] d)
    <float one = {1}, float[2] w = {2, 3}> {
        a = Exp(x)
        b = Exp(x)
        c = Mul(x, one)
        d = Mul(w, one)
    }""")
    graph = irimport.convert(model).graph
    assert [v.name for v in [*graph.inputs, *graph.initializers]] == ["x", "idle", "w"]
    assert [v.name for v in graph.outputs] == list("abcd")
    assert [node.op_type for node in graph.nodes] == ["exp", "identity", "identity", "identity"]
    assert_matches_oracle(model, {"x": X[0, :2], "idle": X[0, :2]})


def test_a_graph_with_nothing_to_do_is_not_rebuilt():
    graph = ops.trace(lambda x: ops.exp(x) * 2 + x, TensorType(DType.FLOAT32, [3]))
    assert simplify(Model("core", graph), default_passes()).graph is graph


def test_the_old_graph_is_left_as_it_was():
    old = irimport.convert(UNTIDY, skip=PASSES)
    text, sources = str(old), [node.sources for node in old.graph.nodes]
    assert len(simplify(old, default_passes()).graph.nodes) == 3
    assert (str(old), [node.sources for node in old.graph.nodes]) == (text, sources)


def test_the_garbage_collector_runs_during_a_conversion():
    rules, seen = irimport.RuleSet(), []
    rules.before()(lambda *_: seen.append(gc.isenabled()))
    irimport.convert(UNTIDY, rules=rules)
    assert seen == [True] * 7


def test_random_nodes_are_not_merged():
    model = parse("""
    noise (float[100] x) => (float[] y) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        y = Sub(a, b)
    }""")
    assert irimport.build(model)(np.zeros(100, np.float32)).std() > 0.2


def test_parameters_tell_nodes_apart_down_to_the_sign_of_zero():
    def function(x):
        return [ops.leaky_relu(x, slope=slope) for slope in (0.0, -0.0, 0.5, 0.5)]

    assert op_types(simplified(function, X, exact=True)).count("leaky_relu") == 3


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_reuses_what_is_around_it_and_keeps_its_own_to_itself(sign):
    def function(x, flag):
        before = ops.exp(x)
        (y,) = ops.cond(flag > 0, lambda: [ops.exp(x) + ops.sin(x)], lambda: [ops.sin(x) * 1])
        return before + y + ops.sin(x)

    left = op_types(simplified(function, X, np.int64(sign), exact=True))
    assert (left.count("exp"), left.count("sin"), left.count("mul")) == (1, 3, 0)


def test_loop_bodies_are_simplified_but_draw_in_no_work():
    def function(x):
        outside = ops.sigmoid(x)

        def step(index, state):
            ops.cos(state)
            grown = ops.concat(state, x * outside, axis=0)
            return [grown * ops.sigmoid(grown)]

        return ops.loop(3, [x], step)

    model = simplified(function, X, dynamic=True)
    assert [node.op_type for node in model.graph.nodes] == ["sigmoid", "while"]
    inside = {node.op_type for node in only(model, "while").subgraphs[0].nodes}
    assert inside == {"mul", "concat", "silu", "add", "less"}


def test_merged_nodes_share_the_sizes_that_they_bind():
    def function(x, shape):
        first, second = (ops.reshape(x, shape=ops.as_dims(shape)) for _ in range(2))
        return ops.concat(first, ops.exp(second), axis=0)

    model = simplified(function, X, np.array([3, 2]), exact=True)
    assert op_types(model) == ["read_dims", "reshape", "exp", "concat"]


def test_a_node_stays_while_only_its_size_is_needed():
    def function(x, count):
        return ops.iota(size=ops.as_dim(count)), x * 1

    model = simplified(function, X, np.array([4]), exact=True)
    assert op_types(model).count("read_dims") == 1


def test_a_check_is_not_dead_code():
    def function(x):
        ops.require(x < 100, "too large")
        return x * 1

    with pytest.raises(irimport.RunError, match="too large"):
        irimport.build(simplified(function, X))(X + 200)


def test_a_long_chain_collapses_without_recursion():
    def function(x):
        for shape in itertools.islice(itertools.cycle([(6,), (3, 2)]), 3000):
            x = ops.reshape(x * 1, shape=shape)
        return x

    assert op_types(simplified(function, X, exact=True)) == ["reshape"]
