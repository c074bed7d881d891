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

DTYPES = st.sampled_from([np.float32, np.int64, np.bool_, np.float16])
INDEX_DTYPES = st.sampled_from([np.int64, np.int32])


def positions(sizes, shape, dtype=np.int64):
    """Indices from either end."""
    return np.asarray(np.random.default_rng(1).integers(-ints(sizes), sizes, shape), dtype)


@given(st.data(), shapes(1, min_size=1), shapes(max_rank=2), DTYPES, INDEX_DTYPES)
def test_gather(data, shape, index_shape, dtype, index_dtype):
    axis, opset = data.draw(axes_of(len(shape))), data.draw(st.sampled_from([7, 11, 13]))
    inputs = [random_array(shape, dtype), positions(shape[axis], index_shape, index_dtype)]
    assert_node(data, "Gather", inputs, opset=opset, axis=axis)


@given(st.data(), shapes(1, min_size=1), DTYPES, INDEX_DTYPES)
def test_gather_elements(data, shape, dtype, index_dtype):
    axis = data.draw(axes_of(len(shape)))
    part = [data.draw(st.just(size) | st.integers(0, size)) for size in shape]
    part[axis] = data.draw(st.integers(0, 6))
    inputs = [random_array(shape, dtype), positions(shape[axis], part, index_dtype)]
    assert_node(data, "GatherElements", inputs, opset=13, axis=axis)


@given(st.data(), shapes(1, 4, min_size=1), shapes(max_rank=2), DTYPES)
def test_gather_nd(data, shape, middle, dtype):
    batch = data.draw(st.integers(0, len(shape) - 1))
    sizes = shape[batch : data.draw(st.integers(batch + 1, len(shape)))]
    inputs = [random_array(shape, dtype), positions(sizes, (*shape[:batch], *middle, len(sizes)))]
    assert_node(data, "GatherND", inputs, opset=13, batch_dims=batch)


@pytest.mark.parametrize(
    ("op_type", "indices", "attributes"),
    [
        ("Gather", [3], {"axis": 1}),
        ("Gather", [-3], {"axis": 0}),
        ("GatherElements", [[3], [0]], {"axis": 1}),
        ("GatherElements", [[0], [-4]], {"axis": 1}),
        ("GatherElements", [[0], [0], [0]], {"axis": 1}),
        ("GatherND", [[0, 3]], {}),
        ("GatherND", [[1, -4]], {}),
        ("GatherND", [[0, 0, 0]], {}),
        ("GatherND", [[3], [0]], {"batch_dims": 1}),
        ("GatherND", [[0]], {"batch_dims": 1}),
        ("ReverseSequence", [3, 1, 1], {}),
        ("ReverseSequence", [-1, 1, 1], {}),
    ],
)
def test_an_index_never_reaches_another_row(op_type, indices, attributes):
    assert_node_fails(op_type, [counting([2, 3]), ints(indices)], **attributes)


def test_strings_are_gathered():
    words = np.array([["a", "b"], ["c", "d"]], object)
    assert_node_gives("GatherND", [words, ints([1, 0])], np.array("c", object))
    assert_node_gives("GatherElements", [words, ints([[1, 0]])], np.array([["c", "b"]], object))


@given(st.data(), shapes(1))
def test_compress(data, shape):
    x, axis = counting(shape), data.draw(st.none() | axes_of(len(shape)))
    length = data.draw(st.integers(0, x.size if axis is None else shape[axis]))
    condition = random_array([length], np.bool_)
    assert_node(
        data, "Compress", [x, condition], [x.compress(condition, axis)], opset=11, axis=axis
    )


@given(st.data(), shapes(1, 2, min_size=1), st.integers(1, 9), st.sampled_from([np.int64, "f4"]))
def test_one_hot(data, shape, depth, dtype):
    indices = random_array(shape, np.int64).astype(dtype)
    inputs = [indices, np.array(depth, dtype), np.float32([2, 5])]
    assert_node(data, "OneHot", inputs, opset=11, axis=data.draw(axes_of(len(shape) + 1)))


def test_one_hot_before_opset_11_has_no_negative_indices():
    inputs = [ints([-1, 1]), np.float32([2.9]), ints([0, 7])]
    assert_node_gives("OneHot", inputs, ints([[0, 0], [0, 7]]), opset=9)


@given(st.data(), shapes(2, min_size=1), st.integers(0, 1))
def test_reverse_sequence(data, shape, time):
    lengths = ints([data.draw(st.integers(1, shape[time])) for _ in range(shape[1 - time])])
    options = {"opset": 10, "time_axis": time, "batch_axis": 1 - time}
    assert_node(data, "ReverseSequence", [counting(shape), lengths], **options)


def test_a_sequence_of_length_0_is_copied():
    assert_node_gives("ReverseSequence", [ints([[1, 2], [3, 4]]), ints([0, 2])], [[1, 4], [3, 2]])
