"""Float models: their ends, open sizes, control flow, compactness and refusals."""

import contextlib
import math

import numpy as np
import pytest

import irimport
from irimport import DType, InputError, Tensor, TensorType, UnsupportedError, ops
from tests.support.litert import (
    assert_runs_alike,
    isolated,
    litert,
    made_up,
    operators,
    run,
    traced,
    weight,
    written,
)
from tests.support.models import SAMPLE, parse

SAME = {"strides": (1, 1), "dilations": (1, 1), "before": (1, 1), "after": (1, 1)}


def network(x):
    statistics = [weight(4, seed=seed) for seed in (1, 2, 3)]
    y = ops.conv(x, weight(4, 3, 3, 3), **SAME)
    y = ops.relu(ops.batch_norm(y, *statistics, ops.exp(weight(4, seed=4)), epsilon=1e-5))
    return ops.clip(y + ops.conv(y, weight(4, 1, 3, 3), groups=4, **SAME), 0, 6)


def test_the_ends_are_the_sources_and_have_one_signature():
    data = written(
        parse("""g(int64[n] z, float[n, 3] a) => (float[n, 3] sum, int64[n] z, bool[n] b) {
            sum = Add(a, a)
            b = Greater(z, z)
        }""")
    )

    def facts():
        interpreter = litert.Interpreter(model_content=data)
        ends = (*interpreter.get_input_details(), *interpreter.get_output_details())
        results = interpreter.get_signature_runner()(a=np.ones((5, 3), "f"), z=np.arange(5))
        described = [(x["name"], x["dtype"], x["shape_signature"].tolist()) for x in ends]
        return list(interpreter.get_signature_list()), described, results

    signatures, described, results = isolated(facts)
    assert signatures == ["serving_default"]
    assert described == [
        *[("z", np.int64, [-1]), ("a", np.float32, [-1, 3])],
        *[("sum", np.float32, [-1, 3]), ("z", np.int64, [-1]), ("b", np.bool_, [-1])],
    ]
    assert (results["sum"] == 2).all() and results["z"].tolist() == [0, 1, 2, 3, 4]


def test_a_network_is_folded_and_fused():
    model = traced(network, ["n", 3, "h", "w"])
    calls = made_up(model, n=1, h=4, w=5), made_up(model, n=2, h=7, w=3)
    layers = {"CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "ADD": 1}
    assert assert_runs_alike(model, *calls) == {"TRANSPOSE": 2, **layers}
    assert operators(written(model, passes="channels_last:ends=true")) == layers


def test_a_gates_factor_and_a_shift_fold_into_the_next_layer():
    def gated(x):
        y = ops.linear(x * ops.hard_sigmoid(ops.linear(x, weight(4, 4))), weight(4, 4, seed=1))
        return ops.linear(ops.tanh(y) * 3 + 0.5, weight(4, 2, seed=2))

    assert assert_runs_alike(traced(gated, [2, 4])) == {"FULLY_CONNECTED": 3, "MUL": 1, "TANH": 1}


def test_a_file_starts_with_sizes_that_it_can_run_at():
    def halves(x):
        y = ops.max_pool(x, window=(5, 5), **SAME | {"before": (0, 0), "after": (0, 0)})
        return ops.reshape(y, shape=[y.shape[0], 1, y.shape[2] // 2, 2, y.shape[3]])

    data = written(traced(halves, ["n", 1, "h", "w"]))

    def shape():
        interpreter = litert.Interpreter(model_content=data)
        interpreter.allocate_tensors()
        interpreter.invoke()
        return interpreter.get_input_details()[0]["shape"].tolist()

    assert isolated(shape) == [1, 1, 8, 8]


def test_no_operator_has_more_than_four_axes():
    def shuffled(x):
        apart = ops.reshape(x, shape=[2, 3, 2, 3, 2, 3])
        moved = ops.transpose(apart, perm=[5, 0, 3, 2, 4, 1]) + weight(2, 1, 1, 1, 3)
        return ops.reshape(ops.softmax(moved, axis=2), shape=[6, 36])

    model = traced(shuffled, [216])
    assert not {"BROADCAST_TO", "GATHER_ND"} & assert_runs_alike(model).keys()
    assert max(len(v.type.shape) for v in irimport.load(written(model)).graph.values.values()) == 4


def test_a_branch_that_the_sizes_do_not_suit_is_not_prepared():
    model = irimport.convert(
        parse("""g(bool c, float[n] x) => (float[] y) <int64[2] two = {2, -1}> {
            y = If(c) <
                then_branch = t() => (float[] a) {
                    r = Reshape(x, two)
                    a = ReduceMax <keepdims = 0> (r)
                },
                else_branch = e() => (float[] b) { b = ReduceSum <keepdims = 0> (x) }>
        }""")
    )
    calls = [np.array(True), np.float32([1, 5, 2, 3])], [np.array(False), np.float32([1, 2, 4])]
    assert assert_runs_alike(model, *calls)["IF"] == 1


@pytest.mark.parametrize("profile", [None, "micro"])
def test_a_recurrent_layer_is_a_loop(profile):
    def layer(x, hidden):
        return ops.lstm(x, weight(12, 2), weight(12, 3, seed=1), hidden, hidden, reverse=True)

    steps = 4 if profile else "t"
    model = traced(layer, [steps, 2, 2], [2, 3])
    calls = made_up(model, t=1), made_up(model, t=6)
    assert assert_runs_alike(model, *calls, profile=profile)["WHILE"] == 1


def test_a_loops_state_and_its_pieces_may_grow():
    def doubling(x):
        def body(y):
            longer = ops.concat(y, y + 1, axis=0)
            return [ops.reduce_sum(longer, axes=[0, 1]) < 40, longer, y]

        return ops.repeat(ops.reduce_sum(x, axes=[0, 1]) < 40, [x], body)

    calls = [np.ones((1, 2), "f")], [np.full((3, 2), 9, "f")], [np.ones((2, 2), "f")]
    assert_runs_alike(traced(doubling, ["n", 2]), *calls)


def test_what_the_model_checks_fails_in_the_runtime():
    def checked(x):
        ops.require(x > 0, "x must be positive")
        return ops.log(x)

    data = written(traced(checked, [2]))
    assert run(data, [[np.float32([1, 1])]])[0][0].tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="out of bounds"):
        run(data, [[np.float32([1, -1])]])


@pytest.mark.parametrize("compare", [ops.less, ops.less_equal, ops.equal])
def test_a_check_of_sizes_fails_just_where_it_should(compare):
    def checked(x):
        ops.require(compare(ops.as_value(x.shape[0]), 3), "x has the wrong length")
        return ops.tanh(x)

    data = written(traced(checked, ["n"]))
    for size in (2, 3, 4):
        holds = compare.compute(size, 3)
        with contextlib.nullcontext() if holds else pytest.raises(RuntimeError, match="bounds"):
            run(data, [[np.zeros(size, "f")]])


def test_an_index_may_be_negative_but_not_out_of_range():
    model = traced(lambda i: ops.gather(weight(5, 2), i, axis=0), TensorType(DType.INT64, [2]))
    assert_runs_alike(model, [np.array([-5, 4])])
    with pytest.raises(RuntimeError, match="out of bounds"):
        run(written(model), [[np.array([0, 5])]])


@pytest.mark.parametrize("op", [ops.div, ops.rem, ops.bit_xor, ops.bit_and, ops.shift_right])
def test_int64_is_exact(op):
    x = np.array([2**63 - 1, -(2**63), 2**53 + 1, -(2**62) - 3, 7, 10**18])
    y = np.array([1, 3, -7, 2**40 + 1, -(2**63), 33])
    assert_runs_alike(traced(op, *[TensorType(DType.INT64, [6])] * 2), [x, y])


def test_an_infinite_mask_stays_infinite_where_that_shows():
    def masked(x):
        scores = x + ops.constant([[0, -math.inf], [-math.inf, -math.inf]], DType.FLOAT32)
        return scores, ops.equal(ops.reduce_max(scores, axes=[1]), -math.inf)

    assert_runs_alike(traced(masked, [2, 2]))
    hidden = traced(
        lambda x: ops.softmax(x + ops.constant(np.float32([0, -math.inf])), axis=1), [2, 2]
    )
    assert assert_runs_alike(hidden) == {"ADD": 1, "SOFTMAX": 1}


def test_a_range_of_floats_has_its_last_element():
    model = traced(lambda *ends: ops.count_steps(*ends), [], [], [])
    ends = [(0, 0.6, 0.2), (1, -2.1, -0.7), (0.1, 1, 0.3), (1, 5, 2)]
    assert_runs_alike(model, *([np.float32(n) for n in each] for each in ends))


def test_float16_weights_stay_float16():
    half = np.random.default_rng(0).standard_normal((64, 64)).astype(np.float16)
    model = traced(
        lambda x: ops.linear(x, ops.weight(Tensor(half), "w")), TensorType(DType.FLOAT16, [2, 64])
    )
    counts = assert_runs_alike(model, tolerance=1e-2)
    assert counts == {"CAST": 2, "DEQUANTIZE": 1, "FULLY_CONNECTED": 1}
    again = written(data := written(model))
    assert len(data) < 1.2 * half.nbytes > len(again)


def test_the_pass_float16_leaves_no_casts():
    data = written(SAMPLE, passes="float16")
    inputs = made_up(irimport.convert(SAMPLE), batch=3)
    assert "CAST" not in operators(data) and len(data) < len(written(SAMPLE))
    assert np.allclose(run(data, [inputs])[0][0], irimport.build(SAMPLE)(*inputs), atol=2e-2)


def test_each_operator_has_its_lowest_version():
    def mixed(x, i):
        dilated = ops.conv(x, weight(2, 1, 3, 3), groups=2, **SAME | {"dilations": (2, 2)})
        return ops.conv(dilated, weight(2, 2, 3, 3), **SAME), i + i, ops.tanh(x)

    data = written(traced(mixed, [1, 2, 8, 8], TensorType(DType.INT64, [2])))
    versions = {node.op_type: node.version for node in irimport.load(data).graph.nodes}
    assert versions == dict.fromkeys(["TRANSPOSE", "PAD", "CONV_2D", "TANH"], 1) | {
        "DEPTHWISE_CONV_2D": 2,
        "ADD": 4,
    }


def test_all_that_is_refused_comes_at_once():
    model = parse("""g(string[2] s, double[2] d, float[2] f) => (string[2] t, int64[2] i) {
        t = StringConcat(s, s)
        wide = Cast <to = 11> (f)
        root = Sqrt(wide)
        i = Cast <to = 7> (root)
    }""")
    with pytest.raises(UnsupportedError) as caught:
        written(model)
    for part in (
        "no string_concat",
        "compute with string",
        "compute with float64",
        "whole numbers",
    ):
        assert part in str(caught.value)


def test_micro_refuses_what_it_lacks():
    with pytest.raises(InputError, match=r'"image" is float32\[batch, .*--dim'):
        written(SAMPLE, "micro")
    model = traced(
        lambda x: (*ops.top_k(x, k=2, axis=0), ops.iota(size=ops.as_dim(ops.argmax(x, axis=0)))),
        [4],
    )
    with pytest.raises(UnsupportedError) as caught:
        written(model, "micro")
    for part in ("no TOPK_V2", "no sizes that depend on data", 'the pass "int32"'):
        assert part in str(caught.value)


def test_an_optional_input_is_refused():
    model = parse("g(optional(float[4]) x) => (float[4] y) { y = OptionalGetElement(x) }")
    with pytest.raises(UnsupportedError, match="only tensors"):
        written(model)
