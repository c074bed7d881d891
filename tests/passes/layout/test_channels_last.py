"""Layers get their channels last, and the transposes go to the ends of the graph."""

import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.growth import assert_linear
from tests.support.models import assert_same, random_array, with_weights
from tests.support.simplifying import only, op_types, transformed, weight_names

BOTH = ["fold_weights", "channels_last"]
WEIGHTS = {"w": (4, 4, 1, 1), "v": (4, 4, 3, 3), "c": (4,), "slope": (4, 1, 1)}


def network(body, inputs="float[N, 4, H, W] x", outputs="y", **weights):
    return with_weights(f"g ({inputs}) => ({outputs}) {{ {body} }}", **WEIGHTS | weights)


def between_convolutions(body, inputs="float[N, 4, H, W] x", **weights):
    """`body` makes b of a."""
    return network(f"a = Conv(x, w)  {body}  y = Conv(b, w)", inputs, **weights)


def moved(source, *feeds):
    """The same model must come of both orders of the passes."""
    first, second = (transformed(source, each, *feeds, atol=1e-3) for each in (BOTH, BOTH[::-1]))
    assert sorted(op_types(first)) == sorted(op_types(second))
    assert weight_names(first) == weight_names(second)
    for node in first.graph.walk():
        if "channels_last" in node.op.signature.parameters:
            assert node.params["channels_last"]
    return first


def assert_transposes_only_at_the_ends(model):
    kinds = op_types(model)
    assert kinds[0] == kinds[-1] == "transpose"
    assert kinds.count("transpose") == 2


def ints(**lists):
    return "".join(f"{name} = Constant<value_ints = {items}>()  " for name, items in lists.items())


@pytest.mark.parametrize(
    "body",
    [
        "r = Relu(a)  s = Conv<pads=[1, 1, 1, 1]>(r, v)  b = Add(s, x)",
        "r = Relu(a)  b = BatchNormalization(r, c, c, c, c)",
        "b = PRelu(a, slope)",
        "b = HardSwish(a)",
        "b = MaxPool<kernel_shape=[2, 3], strides=[2, 1]>(a)",
        "b = AveragePool<kernel_shape=[2, 3], pads=[1, 0, 0, 1]>(a)",
        "b = ConvTranspose<strides=[2, 1]>(a, v)",
        "m = GlobalAveragePool(a)  e = Conv(m, w)  s = Sigmoid(e)  b = Mul(a, s)",
        "b = InstanceNormalization(a, c, c)",
        "b = GroupNormalization<num_groups=2>(a, c, c)",
        "b = LRN<size=3>(a)",
        "b = Softmax<axis=1>(a)",
        "p, q = Split<axis=1, num_outputs=2>(a)  r = Relu(p)  b = Concat<axis=1>(q, r)",
        "k = Concat<axis=1>(a, x, a, x)  b = DepthToSpace<blocksize=2>(k)",
        ints(p=[0, 0, 1, 2, 0, 0, 3, 0]) + 'b = Pad<mode="reflect">(a, p)',
        ints(s=[1, 2], e=[4, 99], k=[2, 3]) + "b = Slice(a, s, e, k)",
        ints(i=[3, 0, 2, 1]) + "b = Gather<axis=1>(a, i)",
        ints(r=[1, 1, 2, 3]) + "b = Tile(a, r)",
        's = Constant<value_floats = [1.0, 1.0, 2.0, 3.0]>()  b = Resize<mode="linear">(a, , s)',
        ints(k=[2])
        + "m = ReduceMax(a, k)  s = Shape(a)  e = Expand(m, s)  b = Concat<axis=3>(a, e)",
        ints(k=[2]) + "b, i = TopK<axis=2>(a, k)",
        ints(s=[0, 4, -1]) + "r = Reshape(a, s)  m = Softmax(r)  t = Shape(a)  b = Reshape(m, t)",
        "s = Constant<value = float {0.25}>()  q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)"
        "  b = Add(a, d)",
        "q = QuantizeLinear<axis=1>(x, c)  d = DequantizeLinear<axis=1>(q, c)  b = Add(a, d)",
    ],
)
def test_what_lies_between_layers_needs_no_transpose(body):
    assert_transposes_only_at_the_ends(moved(between_convolutions(body)))


def test_an_input_that_broadcasts_is_reshaped():
    source = between_convolutions("b = Mul(a, m)", "float[N, 4, H, W] x, float[H, W] m")
    feeds = {"x": random_array((2, 4, 5, 6)), "m": random_array((5, 6))}
    assert op_types(moved(source, feeds)).count("transpose") == 2


def test_a_weight_is_stored_in_the_new_layout():
    source = between_convolutions("b = Mul(a, map)", "float[N, 4, 20, 30] x", map=(4, 20, 30))
    model = moved(source)
    assert_transposes_only_at_the_ends(model)
    assert model.graph.value("map_folded").shape == (1, 20, 30, 4)


@pytest.mark.parametrize("spatial", ["T", "D, H, W"])
def test_other_ranks(spatial):
    window = (2,) * len(spatial.split())
    body = "a = Conv(x, u)  r = Relu(a)  y = Conv(r, u)"
    source = network(body, f"float[N, 4, {spatial}] x", u=(4, 4, *window))
    assert_transposes_only_at_the_ends(moved(source))


def test_a_network_that_was_channels_last_all_along_has_no_transpose():
    body = """t = Transpose<perm=[0, 3, 1, 2]>(x)  k = Transpose<perm=[0, 3, 1, 2]>(u)
        a = Conv<pads=[1, 1, 1, 1]>(t, k)  b = Transpose<perm=[0, 2, 3, 1]>(a)
        s = Mul(b, c)  r = Relu(s)  y = Add(r, x)"""
    model = moved(network(body, "float[N, H, W, 4] x", u=(4, 3, 3, 4)))
    assert op_types(model) == ["conv", "relu", "add"]


def test_patches_become_tokens_without_a_transpose():
    body = (
        ints(s=[0, 4, -1]) + "a = Conv(x, v)  r = Reshape(a, s)  y = Transpose<perm=[0, 2, 1]>(r)"
    )
    assert op_types(moved(network(body))) == ["transpose", "conv", "reshape"]


def test_one_transpose_serves_all_that_need_the_old_layout():
    body = "a = Conv(x, w)  r = Relu(a)  y = Flatten(r)  z = MatMul(r, m)"
    model = moved(network(body, "float[N, 4, H, 3] x", "y, z", m=(3, 2)))
    assert op_types(model) == ["transpose", "conv", "relu", "transpose", "reshape", "matmul"]


def test_branches_and_loops_keep_the_layout():
    body = """a = Conv(x, w)
        b = If(flag) <
            then_branch = t () => (p) { h = Conv(a, w)  p = Add(h, x) },
            else_branch = f () => (q) {
                n = Constant<value = int64 {2}>()
                q = Loop(n, , a) <body = l (int64 i, bool go, s) => (go, next) {
                    h = Conv(s, v)  next = Tanh(h) }> }>
        y = Conv(b, w)"""
    x = random_array((2, 4, 7, 8))
    feeds = [{"x": x, "flag": np.array(flag)} for flag in (True, False)]
    model = moved(network(body, "float[N, 4, H, W] x, bool flag"), *feeds)
    assert_transposes_only_at_the_ends(model)


def test_what_a_loop_gathers_keeps_its_layout():
    body = """n = Constant<value = int64 {3}>()
        y, all = Loop(n, , x) <body = l (int64 i, bool go, s) => (go, next, piece) {
            h = Conv(s, w)  next = Tanh(h)  piece = Neg(h) }>"""
    model = moved(network(body, outputs="y, all"))
    assert [node.op_type for node in only(model, "while").subgraphs[0].nodes].count(
        "transpose"
    ) == 1


def test_a_second_run_and_a_model_without_layers_change_nothing():
    for source in (between_convolutions("b = Relu(a)"), network("y = Transpose(x)")):
        model = irimport.convert(source, passes="channels_last")
        assert irimport.convert(model, passes="channels_last") is model


def test_a_kernel_that_does_not_name_the_parameter_gets_channels_first():
    target, seen = irimport.Target("older"), []
    target.implement(ops.transpose, ops.transpose.compute)

    @target.implement(ops.conv)
    def _(x, weight, bias, **params):
        seen.append(x.shape)
        return ops.conv.compute(x, weight, bias, **params)

    source, x = network("y = Conv(x, v)"), random_array((2, 4, 5, 6))
    actual = irimport.build(source, target, passes="channels_last")(x)
    assert seen == [x.shape]
    assert_same(actual, irimport.build(source)(x))


def test_many_branches_into_one_concat_take_linear_work():
    def wide(count):
        branches = "".join(f"c{i} = Conv(x, w{i})  r{i} = Relu(c{i})\n" for i in range(count))
        joined = ", ".join(f"r{i}" for i in range(count))
        text = f"g (float[N, 4, 3, 3] x) => (y) {{ {branches} y = Concat<axis=1>({joined}) }}"
        return with_weights(text, **{f"w{i}": (2, 4, 1, 1) for i in range(count)})

    assert op_types(transformed(wide(10), "channels_last")).count("transpose") == 2
    assert_linear(wide, "channels_last", 40)
