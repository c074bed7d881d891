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

DTYPES = st.sampled_from([np.float32, np.int64])


def with_ties(shape, dtype):
    return np.asarray(random_array(shape, np.int64) % 3 - 1, dtype)


@given(st.data(), st.sampled_from(["ArgMax", "ArgMin"]), shapes(1, min_size=1), DTYPES)
def test_position_of_an_extreme(data, op_type, shape, dtype):
    last = data.draw(st.sampled_from([None, 0, 1]))
    attributes = {"axis": data.draw(axes_of(len(shape))), "keepdims": data.draw(st.booleans())}
    opset = 11 if last is None else 13
    x = with_ties(shape, dtype)
    assert_node(data, op_type, [x], opset=opset, select_last_index=last, **attributes)


def test_an_empty_axis_has_no_extreme():
    assert_node_fails("ArgMax", [counting([2, 0])], axis=1)


@given(st.data(), shapes(1, min_size=1), DTYPES, st.sampled_from([9, 10, 11]))
def test_top_k(data, shape, dtype, opset):
    axis = data.draw(axes_of(len(shape)))
    k = data.draw(st.integers(1, shape[axis]))
    x = with_ties(shape, dtype if opset > 10 else np.float32)
    inputs, attributes = ([x], {"k": k}) if opset < 10 else ([x, ints([k])], {})
    largest = data.draw(st.booleans()) if opset > 10 else None
    options = {"opset": opset, "outputs": 2, "axis": axis, "largest": largest, **attributes}
    assert_node(data, "TopK", inputs, **options)


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_of_too_few(k):
    assert_node_fails("TopK", [counting([3]), ints([k])], outputs=2)


@given(st.data(), shapes(), st.sampled_from([np.float32, np.int64, np.bool_]))
def test_non_zero(data, shape, dtype):
    x = with_ties(shape, dtype)
    assert_node(data, "NonZero", [x], [np.argwhere(x).T], opset=13)


def test_what_counts_as_zero():
    assert_node_gives("NonZero", [np.float32([-0.0, np.nan, 1e-45])], [[1, 2]])
    assert_node_gives("NonZero", [np.array(["", "0"], object)], [[1]])


@given(st.data(), shapes(1, min_size=1), DTYPES, st.booleans())
def test_unique(data, shape, dtype, ordered):
    axis = data.draw(st.none() | axes_of(len(shape)))
    options = {"opset": 11, "outputs": 4, "axis": axis, "sorted": ordered}
    assert_node(data, "Unique", [np.abs(with_ties(shape, dtype))], **options)


@pytest.mark.parametrize(
    ("x", "firsts", "inverse", "counts"),
    [
        (np.float32([]), [], [], []),
        (np.float32([np.nan, 0, np.nan, -0.0]), [1, 0], [1, 0, 1, 0], [2, 2]),
        (np.array(["b", "é", "B", "b"], object), [2, 0, 1], [1, 2, 0, 1], [1, 2, 1]),
    ],
)
def test_unique_corners(x, firsts, inverse, counts):
    assert_node_gives("Unique", [x], x[firsts], ints(firsts), ints(inverse), ints(counts))
