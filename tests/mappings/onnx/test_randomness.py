"""Random operators: their distributions, and whose the generator is."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import irimport
from irimport import DType, RunError, ops
from tests.support.models import assert_gives, assert_same, node_model, parse, random_array

SEEDED = parse("g () => (float[4] y) { y = RandomUniform<shape=[4], seed=7.0>() }")


def draw(op_type, *inputs, opset=22, seed=1.0, **attributes):
    model, feeds = node_model(op_type, inputs, opset=opset, seed=seed, **attributes)
    return irimport.build(model)(**feeds)


@pytest.mark.parametrize("target", ["numpy", "primitives"])
def test_each_build_starts_the_stream_and_each_call_goes_on(target, tmp_path):
    irimport.save(irimport.convert(SEEDED), tmp_path / "m.irm")
    first, second = (irimport.build(source, target) for source in (SEEDED, tmp_path / "m.irm"))
    stream = np.random.RandomState(7).uniform(size=(2, 4)).astype(np.float32)
    assert_same([first(), second(), first(), second()], list(stream[[0, 0, 1, 1]]))


def test_each_pass_of_a_loop_draws_anew():
    model = parse("""g (int64 n) => (float[] ys) {
        ys = Loop<body = b (int64 i, bool c) => (bool c, float[4] y) {
            y = RandomNormal<shape=[4], seed=7.0>()
        }>(n, "")
    }""")
    expected = np.random.RandomState(7).standard_normal((3, 4)).astype(np.float32)
    assert_gives(model, {"n": np.array(3)}, [expected])


def test_threads_share_one_stream_without_repeating_it():
    program = irimport.build(SEEDED)
    with ThreadPoolExecutor(4) as pool:
        drawn = list(pool.map(lambda _: program(), range(200)))
    stream = np.random.RandomState(7).uniform(size=(200, 4)).astype(np.float32)
    assert sorted(map(tuple, drawn)) == sorted(map(tuple, stream))


def test_nodes_without_a_seed_are_independent():
    model = parse("""g () => (float[8] y) {
        a = RandomNormal<shape=[8]>()  b = RandomNormal<shape=[8]>()  y = Sub(a, b)
    }""")
    first, second = irimport.build(model)(), irimport.build(model)()
    assert first.any()
    assert (first != second).any()


def test_seeds_that_differ_in_a_fraction_differ():
    a, b = (draw("RandomUniform", shape=[8], seed=seed) for seed in (0.25, 0.5))
    assert (a != b).all()


def test_rounding_to_float32_never_gives_one():
    class AlmostOne(np.random.RandomState):
        def uniform(self, size):
            return np.full(size, 1 - 1e-12)

    drawn = ops.random_uniform.compute(shape=(1,), dtype=DType.FLOAT32, seed=AlmostOne())
    assert drawn.astype(np.float32) == np.nextafter(np.float32(1), np.float32(0))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("opset", [1, 22])
def test_like_ops_take_shape_and_dtype_and_are_scaled(dtype, opset):
    x = np.zeros((2, 3), dtype)
    uniform = draw("RandomUniformLike", x, opset=opset, low=-2.0, high=3.0, dynamic=True)
    normal = draw("RandomNormalLike", x, opset=opset, mean=5.0, scale=2.0, dynamic=True)
    assert_same(uniform, np.random.RandomState(1).uniform(-2, 3, (2, 3)).astype(dtype), rtol=1e-3)
    assert_same(normal, np.random.RandomState(1).normal(5, 2, (2, 3)).astype(dtype), rtol=1e-3)


def test_bernoulli_gives_one_with_the_given_probability():
    p = np.tile(np.float32([0, 0.2, 1]), (20_000, 1))
    drawn = draw("Bernoulli", p, dtype=2)
    assert drawn.dtype == np.uint8
    assert drawn.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.01), 1]


def test_multinomial_follows_unnormalized_log_probabilities():
    with np.errstate(divide="ignore"):
        logits = np.log(np.float32([[0, 1, 3, 0], [2, 0, 1, 1]])) + 100
    drawn = draw("Multinomial", logits, sample_size=20_000)
    assert (drawn.dtype, drawn.shape) == (np.int32, (2, 20_000))
    shares = np.array([np.bincount(row, minlength=4) for row in drawn]) / 20_000
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [0.5, 0, 0.25, 0.25]], rtol=0.05)


@pytest.mark.parametrize("opset", [1, 6, 7, 10, 12, 13, 22])
def test_dropout_for_inference_leaves_no_node(opset):
    x, attributes = random_array((2, 3)), {"is_test": 1} if opset < 7 else {}
    model, feeds = node_model("Dropout", [x], opset=opset, outputs=2, **attributes)
    assert_gives(model, feeds, [x, np.ones(x.shape, np.float32 if opset < 10 else bool)])
    model, _ = node_model("Dropout", [x], opset=opset, **attributes)
    assert [node.op_type for node in irimport.convert(model, "numpy").graph.nodes] == ["identity"]


def test_dropout_before_opset_7_trains_unless_told_not_to():
    model, feeds = node_model("Dropout", [np.ones(200, np.float32)], opset=6, outputs=2, ratio=0.75)
    y, mask = irimport.build(model)(**feeds)
    assert set(mask.tolist()) == {0, 1}
    assert_same(y, mask * 4)


def test_dropout_mode_and_ratio_at_run_time():
    x = random_array((4, 5))
    model, _ = node_model("Dropout", [x, np.float32(0), True], opset=22, outputs=2, seed=3)
    program = irimport.build(model)
    assert_same(program(x, 7.0, False), [x, np.ones(x.shape, bool)])
    mask = np.random.RandomState(3).uniform(size=x.shape) >= 0.25
    assert_same(program(x, 0.25, True), [x * mask / 0.75, mask])
    with pytest.raises(RunError, match="ratio"):
        program(x, 1.0, True)
