import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from tests.support.models import assert_matches_oracle, parse
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    axes_of,
    axis_sets,
    counting,
    ints,
    shapes,
)

COSTLY = settings(max_examples=settings().max_examples // 2)
LEAST, MOST = -(2**63), 2**63 - 1
POSITIONS = st.integers(-7, 7) | st.sampled_from([LEAST, MOST, -(2**31), 2**31 - 1])


def sliced(x, starts, ends, axes, steps):
    """As the specification says; onnxruntime departs from it on a backward slice to INT_MAX."""
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size, backward = x.shape[axis], step < 0
        start = min(max(start + size * (start < 0), 0), size - backward)
        end = min(max(end + size * (end < 0), -backward), size - backward)
        x = x.take(ints(list(range(start, end, step))), axis)
    return x


@COSTLY
@given(st.data(), shapes(1), st.sampled_from([10, 11, 13]))
def test_slice(data, shape, opset):
    x, axes = counting(shape), data.draw(axis_sets(len(shape), 1))
    starts, ends = ([data.draw(POSITIONS) for _ in axes] for _ in range(2))
    steps = [data.draw(st.sampled_from([1, -1, 2, -2, 3, MOST, LEAST])) for _ in axes]
    inputs = [x, *map(ints, (starts, ends, axes, steps))]
    expected = sliced(x, starts, ends, axes, steps)
    assert_node(data, "Slice", inputs, [expected], opset=opset)


@COSTLY
@given(st.data(), shapes(1), st.sampled_from([1, 13]))
def test_slice_without_steps_or_axes(data, shape, opset):
    count = data.draw(st.integers(1, len(shape)))
    starts, ends = ([data.draw(POSITIONS) for _ in range(count)] for _ in range(2))
    if opset == 1:
        assert_node(data, "Slice", [counting(shape)], opset=9, starts=starts, ends=ends)
    else:
        assert_node(data, "Slice", [counting(shape), ints(starts), ints(ends)], opset=opset)


@pytest.mark.parametrize(("axis", "step"), [(0, 0), (1, 1), (-2, 1)])
def test_invalid_slice(axis, step):
    assert_node_fails("Slice", [counting([3]), *map(ints, ([0], [2], [axis], [step]))])


@given(st.data(), shapes(1), st.sampled_from([11, 13, 18]))
def test_split_by_sizes(data, shape, opset):
    axis = data.draw(axes_of(len(shape)))
    cuts = sorted(data.draw(st.lists(st.integers(0, shape[axis]), max_size=2)))
    sizes = np.diff([0, *cuts, shape[axis]])
    inputs, attributes = ([], {"split": sizes}) if opset < 13 else ([sizes], {})
    options = {"opset": opset, "outputs": len(sizes), "axis": axis, **attributes}
    assert_node(data, "Split", [counting(shape), *inputs], **options)


@pytest.mark.parametrize(
    ("length", "options", "sizes"),
    [
        (6, {"opset": 2}, [2, 2, 2]),
        (0, {"opset": 13}, [0, 0]),
        (7, {"num_outputs": 3}, [3, 3, 1]),
        (4, {"num_outputs": 3}, [2, 2, 0]),
    ],
)
def test_split_into_a_number_of_pieces(length, options, sizes):
    x = counting([length])
    assert_node_gives("Split", [x], *np.split(x, np.cumsum(sizes)[:-1]), **options)


@pytest.mark.parametrize("sizes", [None, [2, 2], [6, -1], [3, 3]])
def test_split_that_does_not_add_up(sizes):
    assert_node_fails("Split", [counting([5]), sizes and ints(sizes)], opset=13, outputs=2)


def test_a_slice_after_an_unpadded_window_has_a_plain_size():
    model = parse("""
        sliced (float[n, 2, h] x) => (float[] y)
        <int64[1] zero = {0}, int64[1] end = {9223372036854775807}, int64[1] two = {2}> {
            pooled = MaxPool <kernel_shape = [3]> (x)
            y = Slice (pooled, zero, end, two, two)
        }
    """)
    assert str(irimport.convert(model).graph.outputs[0].type) == "float32[n, 2, (h + 1) // 2 - 1]"
    for length in (3, 8):
        assert_matches_oracle(model, {"x": counting((2, 2, length))})
