"""The kit's walk of a module tree, with a framework of layers on NumPy."""

import numpy as np
import pytest

import irimport
from irimport import InputError, RunError, kit, ops
from irimport.targets.numpy import NUMPY, PRIMITIVES
from irimport.testing import mismatch
from tests.support.models import SAMPLE, assert_same, oracle, random_array, with_weights
from tests.support.zoo import ZOO, zoo_case


class Layers(kit.ModuleWalker):
    """It has one layer, which is linear."""

    def __init__(self, target=NUMPY):
        super().__init__(target)
        self.layers, self.variables, self.held = [], [], {}

    def variable(self, value):
        self.variables.append(value.name)
        return value.constant.copy()

    def is_layer(self, node):
        return node.op is ops.linear

    def layer(self, layer):
        self.layers.append(layer.path)
        weights = [value and value.constant for value in layer.node.inputs[1:]]
        return lambda x: ops.linear.compute(x, *weights, **layer.node.params)

    def module(self, module, children, variables, forward):
        assert children.keys() == module.children.keys()
        self.held |= {(*module.path, name): each for name, each in variables.items()}
        return forward


def scoped(text, **weights):
    """A node whose result is called `a_b_y` lies in the module `a.b`."""
    model = with_weights(text, **weights)
    for node in model.graph.node:
        node.name = "/".join(["", *node.output[0].split("_")[:-1], node.op_type])
    return model


def check(model, walker, *feeds):
    built = walker.build(irimport.convert(model, walker.target))
    for each in feeds:
        assert_same([built(*each.values())], oracle(model, each))
    return built


SHARING = """g (float[n, 4] x) => (y) {
    own_y = Gemm <transB = 1> (x, "own.weight")
    first_y = Gemm <transB = 1> (own_y, tied)
    second_y = Gemm <transB = 1> (first_y, tied)
    read_y = Gemm <transB = 1> (second_y, "read.weight")
    total = ReduceSum ("read.weight")
    y = Add (read_y, total)
}"""
WEIGHTS = dict.fromkeys(["own.weight", "tied", "read.weight"], (4, 4))


def test_a_layer_whose_weight_is_read_elsewhere_shares_one_variable():
    walker = Layers()
    check(scoped(SHARING, **WEIGHTS), walker, {"x": random_array((3, 4))})
    assert walker.layers == [("own",)]
    assert sorted(walker.variables) == ["read.weight", "tied"]
    assert walker.held["first", "weight"] is walker.held["second", "weight"]


def test_what_finding_layers_emits_is_lowered_for_the_target():
    model = scoped(
        """g (int64[n, 2] ids) => (y) {
            table_y = Gather (table, ids)
            y = MatMul (table_y, weight)
        }""",
        table=(5, 4),
        weight=(4, 3),
    )
    walker = kit.ModuleWalker(PRIMITIVES)
    check(model, walker, {"ids": np.array([[0, -1], [4, 2]])})
    assert ops.linear in {node.op for node in walker.tree.graph.nodes}


def test_a_module_measures_a_size_or_is_passed_it():
    model = scoped(
        """g (float[1, 1, h] x) => (y) <int64[1] flat = {-1}, int64 zero = {0}> {
            pooled = MaxPool <kernel_shape = [3], strides = [2]> (x)
            measures_a = Mul (pooled, "measures.gain")
            measures_y = Reshape (measures_a, flat)
            length = Shape (measures_y)
            passed_a = Expand ("passed.gain", length)
            passed_y = CumSum (passed_a, zero)
            y = Concat <axis = 0> (measures_y, passed_y)
        }""",
        **{"measures.gain": (1, 1, 1), "passed.gain": (1,)},
    )
    walker = Layers()
    check(model, walker, *({"x": random_array((1, 1, h))} for h in (5, 12)))
    assert not walker.tree["measures",].forward.sizes
    assert walker.tree["passed",].forward.sizes


def test_branches_and_loops_call_layers():
    model = scoped(
        """g (float[n, 4] x, int64 count, bool twice) => (y) {
            last, all = Loop (count, "", x) <body =
                b (int64 i, bool c, float[n, 4] s) => (d, t, u) {
                d = Identity (c)
                t = MatMul (s, weight)
                u = Tanh (t)
            }>
            y = If (twice) <
                then_branch = t () => (p) { p = Add (all, last) },
                else_branch = e () => (q) { q = Neg (all) }>
        }""",
        weight=(4, 4),
    )
    walker, x = Layers(), random_array((2, 4))
    feeds = [{"x": x, "count": np.array(3), "twice": np.array(each)} for each in (True, False)]
    check(model, walker, *feeds)
    assert len(walker.layers) == 1


def test_a_model_that_is_a_chain():
    check(SAMPLE, Layers(), {"image": random_array((2, 1, 8, 8))})


def test_errors_name_the_module():
    built = Layers().build(irimport.convert(scoped(SHARING, **WEIGHTS), NUMPY))
    with pytest.raises(RunError, match='the module "own" failed'):
        built(random_array((3, 5)))
    with pytest.raises(InputError, match="0 inputs and 0 sizes were given, but 1 and 0"):
        built()


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(name):
    case = zoo_case(name)
    built = Layers().build(irimport.convert(case.model, NUMPY))
    for inputs, expected in case.data_sets:
        with np.errstate(all="ignore"):
            outputs = built(*inputs)
        outputs = list(outputs) if len(expected) > 1 else [outputs]
        assert mismatch(outputs, list(expected), rtol=case.rtol, atol=case.atol) is None
