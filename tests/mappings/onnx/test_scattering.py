import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import random_array
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    axes_of,
    counting,
    ints,
    shapes,
)

INF, NAN = np.inf, np.nan
DTYPES = st.sampled_from([np.float32, np.int64])
REDUCTIONS = st.sampled_from([None, "add", "mul", "max", "min"])


@given(st.data(), shapes(1, min_size=1), DTYPES, REDUCTIONS)
def test_scatter_elements(data, shape, dtype, reduction):
    axis, rng = data.draw(axes_of(len(shape))), np.random.default_rng(0)
    part = [data.draw(st.just(size) | st.integers(0, size)) for size in shape]
    if reduction:
        op_type, opset, part[axis] = "ScatterElements", 18, data.draw(st.integers(0, 7))
        indices = rng.integers(-shape[axis], shape[axis], part)
    else:
        op_type, opset = data.draw(st.sampled_from([("Scatter", 9), ("ScatterElements", 11)]))
        indices = rng.random(part).argsort(axis) - rng.integers(0, 2, part) * shape[axis]
    inputs = [random_array(shape, dtype), indices, random_array(part, dtype, seed=1)]
    assert_node(data, op_type, inputs, opset=opset, axis=axis, reduction=reduction)


@given(st.data(), shapes(1, min_size=1), shapes(max_rank=2), DTYPES, REDUCTIONS)
def test_scatter_nd(data, shape, lead, dtype, reduction):
    sizes, rng = shape[: data.draw(st.integers(1, len(shape)))], np.random.default_rng(0)
    if not reduction and math.prod(lead) > math.prod(sizes):
        lead = ()
    rows = rng.choice(math.prod(sizes), lead, replace=bool(reduction))
    indices = np.stack(np.unravel_index(rows, sizes), -1)
    indices -= rng.integers(0, 2, indices.shape) * sizes
    updates = random_array(lead + shape[len(sizes) :], dtype, seed=1)
    inputs = [random_array(shape, dtype), indices, updates]
    assert_node(data, "ScatterND", inputs, opset=18 if reduction else 11, reduction=reduction)


def test_an_empty_index_tuple_addresses_the_whole_tensor():
    inputs = [ints([1, 2]), np.zeros((2, 0), np.int32), ints([[10, 20], [100, 200]])]
    assert_node_gives("ScatterND", inputs, ints([111, 222]), reduction="add")


@pytest.mark.parametrize(
    ("reduction", "dtype", "terms", "expected"),
    [
        ("mean", np.int8, [127, 127, 126], 126),
        ("mean", np.int32, [-1, 0, 0], -1),
        ("mean", np.int64, [2**63 - 1] * 3, 2**63 - 1),
        ("mean", np.int64, [-(2**63), -(2**63), 1], (1 - 2**64) // 3),
        ("mean", np.uint64, [2**64 - 1, 2**64 - 2], 2**64 - 2),
        ("mean", np.float16, [60000, 60000], 60000),
        ("mean", np.float32, [3e38, 3e38, -3e38], 1e38),
        ("mean", np.float32, [3e38, 3e38, -INF], -INF),
        ("mean", np.float32, [INF, -INF], NAN),
        ("max", np.float32, [1, NAN, 2], NAN),
        ("add", np.bool_, [True, True], True),
        ("mul", np.bool_, [True, False, True], False),
        ("none", object, ["old", "new"], "new"),
    ],
)
def test_reductions_at_the_extremes(reduction, dtype, terms, expected):
    x, updates = np.array(terms[:1] * 2, dtype), np.array(terms[1:], dtype)
    inputs, result = [x, ints([1] * len(updates)), updates], np.array([terms[0], expected], dtype)
    assert_node_gives("ScatterElements", inputs, result, reduction=reduction)


@pytest.mark.parametrize("reduction", ["none", "max"])
@pytest.mark.parametrize(
    ("op_type", "indices", "updates", "attributes"),
    [
        ("ScatterElements", [[3]], [1, 1], {"axis": 1}),
        ("ScatterElements", [[0], [-4]], [2, 1], {"axis": 1}),
        ("ScatterElements", [[0], [1]], [1, 2], {"axis": 1}),
        ("ScatterND", [[0, 3]], [1], {}),
        ("ScatterND", [[1, -4]], [1], {}),
        ("ScatterND", [[2]], [1, 3], {}),
        ("ScatterND", [[0]], [1, 1], {}),
    ],
)
def test_an_index_never_reaches_another_row(op_type, indices, updates, attributes, reduction):
    inputs = [counting([2, 3]), ints(indices), counting(updates)]
    assert_node_fails(op_type, inputs, reduction=reduction, **attributes)


@given(st.data(), shapes(2, 4, min_size=1), st.sampled_from(["linear", "circular"]))
def test_tensor_scatter(data, shape, mode):
    axis = data.draw(st.integers(1, len(shape) - 1))
    count = data.draw(st.integers(0, shape[axis]))
    last = 9 if mode == "circular" else shape[axis] - count
    starts = ints([data.draw(st.integers(0, last)) for _ in range(shape[0])])
    cache, update = counting(shape), -counting([*shape[:axis], count, *shape[axis + 1 :]])
    expected = cache.copy()
    for *lane, step in np.ndindex(update.shape[: axis + 1]):
        expected[*lane, (starts[lane[0]] + step) % shape[axis]] = update[*lane, step]
    options = {"opset": 24, "axis": axis - len(shape), "mode": mode}
    assert_node(data, "TensorScatter", [cache, update, starts], [expected], **options)


@pytest.mark.parametrize("starts", [[2, 0], [0, -1]])
def test_a_linear_cache_does_not_overflow_into_the_next_sample(starts):
    assert_node_fails("TensorScatter", [counting([2, 3]), counting([2, 2]), ints(starts)], axis=1)
