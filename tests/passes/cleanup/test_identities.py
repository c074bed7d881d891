import math

import numpy as np
import pytest

from irimport import DType, ops
from tests.support.models import assert_matches_oracle, parse, random_array
from tests.support.simplifying import op_types, simplified

AWKWARD = np.array([[0.0, -0.0, np.nan], [np.inf, -np.inf, -1.5]], np.float32)


def left_of(function, *arrays):
    """The ops that remain of `function`, whether the sizes are fixed or open."""
    fixed, open_ = (
        op_types(simplified(function, *arrays, dynamic=dynamic, exact=True))
        for dynamic in (False, True)
    )
    assert fixed == open_
    return [op_type for op_type in fixed if op_type != "identity"]


def turned(x, *perm):
    return ops.transpose(x, perm=perm)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 1,
        lambda x: 1 * x,
        lambda x: x / 1,
        lambda x: x - 0,
        lambda x: x + -0.0,
        lambda x: ops.power(x, 1),
        lambda x: ops.neg(-x),
        lambda x: ops.maximum(-math.inf, x),
        lambda x: ops.minimum(x, math.inf),
        lambda x: x * ops.full(x.shape, 1, x.dtype) if x.size != 6 else x,
        lambda x: ops.select(x < 0, x, x),
        lambda x: ops.select(ops.constant(False), -x, x),
        lambda x: turned(turned(x, 1, 0), 1, 0),
        lambda x: ops.reshape(ops.reshape(x, shape=[x.size]), shape=x.shape),
        lambda x: ops.cast(ops.cast(x, dtype=DType.FLOAT64), dtype=x.dtype),
    ],
)
def test_what_does_nothing_goes(function):
    assert left_of(function, AWKWARD) == []


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x + 0, ["add"]),
        (lambda x: x - -0.0, ["sub"]),
        (lambda x: 0 - x, ["sub"]),
        (lambda x: 1 / x, ["div"]),
        (lambda x: x * 0, ["mul"]),
        (lambda x: x * 1.0000001, ["mul"]),
        (lambda x: ops.maximum(x, math.inf), ["maximum"]),
        (lambda x: x * ops.constant([[[1]]], x.dtype), ["mul"]),
        (lambda x: ops.select(ops.constant([[[True]]]), x, -x), ["neg", "select"]),
    ],
)
def test_what_only_seems_to_do_nothing_stays(function, left):
    assert left_of(function, AWKWARD) == left


def test_a_broadcast_stays_beside_a_tensor_of_unknown_rank():
    model = parse("""
    unranked (float[] x, float[1] y) => (float[] a, float[] b)
    <float[1, 1] one = {1}, int64[2] shape = {2, 3}> {
        a = Mul(x, one)
        spread = Expand(y, shape)
        b = Add(x, spread)
    }""")
    assert_matches_oracle(model, {"x": random_array(3), "y": random_array(1)})


def test_integers_and_bools():
    x = random_array((2, 3), np.int32)
    assert left_of(lambda x: ~~((x + 0) | 0), x) == []
    assert left_of(lambda x: x & 1, x) == ["bit_and"]
    assert left_of(lambda x: (x < 0) & True, x) == ["less"]
    assert left_of(lambda x: ops.select(~(x < 0), x, 7), x) == ["less", "select"]
    assert left_of(lambda x: ops.relu(ops.relu(x)), x) == ["relu"]


@pytest.mark.parametrize(
    ("between", "left"),
    [
        (lambda a, b: ops.gelu(a), ["gelu"]),
        (lambda a, b: ops.clip(a * 2, 0, 6), ["mul", "clip"]),
        (lambda a, b: a * ops.tanh(a + b), ["add", "tanh", "mul"]),
        (lambda a, b: a + ops.constant([1, 2], a.dtype), ["transpose", "add", "transpose"]),
    ],
)
def test_transposes_around_elementwise_ops(between, left):
    def function(x, y):
        return turned(between(turned(x, 1, 2, 0), turned(y, 1, 2, 0)), 2, 0, 1)

    assert left_of(function, *random_array((2, 2, 3, 4))) == left


def test_operands_that_are_transposed_differently_stay_so():
    def function(x):
        return turned(turned(x, 1, 2, 0) - turned(x, 2, 0, 1), 2, 0, 1)

    assert left_of(function, random_array((3, 3, 3))).count("transpose") == 3


def test_a_mask_of_ones_goes_however_it_is_moved():
    def function(x):
        ones = ops.cast(ops.full([*x.shape, 40, 40], 1, x.dtype), dtype=DType.BOOL)
        sizes = {"axes": [2, 3], "sizes": [1, 1], "mode": "floor", "coordinates": "asymmetric"}
        return (x < 0) & ops.reshape(ops.resize(turned(ones, 1, 0, 2, 3), **sizes), shape=x.shape)

    assert left_of(function, AWKWARD) == ["less"]


def test_a_division_that_an_empty_result_spares_does_not_fail():
    def function(x, empty):
        return 6 / ops.broadcast(x, shape=[empty.shape[0], 2])

    assert left_of(function, np.array([1, 0]), np.zeros(0)) == ["broadcast", "div"]


def test_transposes_merge_in_the_right_order():
    x = random_array((3, 3, 3))
    assert left_of(lambda x: turned(turned(x, 1, 0, 2), 0, 2, 1), x) == ["transpose"]
    assert left_of(lambda x: turned(ops.tanh(turned(x, 1, 2, 0)), 2, 0, 1), x) == ["tanh"]


@pytest.mark.parametrize(
    ("shape", "left"),
    [((2, 3, 5, 4), ["transpose"]), ((2, 3, 4, 5), ["reshape", "transpose", "reshape"])],
)
def test_a_transpose_of_flattened_batches(shape, left):
    def function(x):
        return ops.reshape(turned(ops.reshape(x, shape=(6, 4, 5)), 0, 2, 1), shape=shape)

    assert op_types(simplified(function, random_array((2, 3, 4, 5)), exact=True)) == left


def test_a_broadcast_goes_only_where_the_shape_does_not_depend_on_it():
    def spread(x, y):
        return ops.broadcast(y, shape=x.shape)

    x, y = random_array((2, 3)), random_array((3,))
    assert left_of(lambda x, y: x * spread(x, y), x, y) == ["mul"]
    assert left_of(lambda x, y: spread(x, y) - x, x, y) == ["sub"]
    assert left_of(lambda x, y: ops.select(x < 0, spread(x, y), 1), x, y) == ["less", "select"]
    assert left_of(lambda x, y: spread(x, y) / y, x, y) == ["div", "broadcast"]
    assert left_of(lambda x, y: spread(x, y) + spread(x, -y), x, y) == ["neg", "broadcast", "add"]


@pytest.mark.parametrize(
    ("source", "via", "final", "casts"),
    [
        ("float16", "float32", "float16", 0),
        ("float16", "float32", "float64", 1),
        ("int8", "float16", "int8", 0),
        ("int32", "float64", "int32", 0),
        ("uint8", "int16", "int8", 1),
        ("bool", "int64", "float32", 1),
        ("bool", "float32", "bool", 0),
        ("float32", "float16", "float32", 2),
        ("float16", "bfloat16", "float16", 2),
        ("int32", "float32", "int32", 2),
        ("int16", "bfloat16", "int16", 2),
        ("int8", "uint16", "int32", 2),
        ("int16", "float32", "uint8", 2),
        ("int32", "bool", "int32", 2),
        ("float32", "int64", "float32", 2),
    ],
)
def test_only_casts_that_lose_nothing_go(source, via, final, casts):
    x = np.array([*DType(source).finite_range, 0, 1], source)
    left = left_of(lambda x: ops.cast(ops.cast(x, dtype=DType(via)), dtype=DType(final)), x)
    assert left == ["cast"] * casts


@pytest.mark.parametrize(
    ("pool", "more", "window"),
    [
        (ops.max_pool, {}, (3, 2)),
        (ops.average_pool, {}, (3, 2)),
        (ops.average_pool, {"count_padding": True}, (40, 2)),
    ],
)
def test_a_window_that_is_mostly_padding_is_cut_down(pool, more, window):
    how = {"strides": [40, 2], "dilations": [1, 1], "before": [2, 0], "after": [35, 1]}
    model = simplified(lambda x: pool(x, window=[40, 2], **how, **more), random_array((2, 2, 3, 5)))
    (node,) = model.graph.nodes
    assert node.params["window"] == window
