import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

MODES = ["constant", "edge", "reflect", "wrap"]


def draw_pads(data, sizes, mode):
    """Amounts that leave an element of each axis, and that onnxruntime can reflect."""
    before, after = [], []
    for size in sizes:
        first = data.draw(st.integers(0, size - 1))
        kept = data.draw(st.integers(1, size - first))
        added = st.integers(0, kept - 1 if mode == "reflect" else 4)
        before.append(-first or data.draw(added))
        after.append(first + kept - size or data.draw(added))
    return before + after


SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=3)


@given(
    SHAPES,
    st.sampled_from([11, 13, 18, 19, 23]),
    st.sampled_from([np.float32, np.float64, np.int32, np.int64, np.uint8]),
    st.data(),
)
def test_pad(shape, opset, dtype, data):
    mode = data.draw(st.sampled_from(MODES if opset >= 19 else MODES[:3]))
    axes, rank = None, len(shape)
    if opset >= 18 and data.draw(st.booleans()):
        some = st.lists(st.integers(-rank, rank - 1), min_size=1, unique_by=lambda a: a % rank)
        axes = np.int64(data.draw(some))
    pads = draw_pads(data, shape if axes is None else [shape[axis] for axis in axes], mode)
    fill = data.draw(st.sampled_from([None, dtype(7)]))
    model, feeds = node_model(
        "Pad",
        [random_array(shape, dtype), np.int64(pads), fill, axes][: 4 if opset >= 18 else 3],
        opset=opset,
        constants=data.draw(st.sets(st.integers(1, 3))),
        dynamic=data.draw(st.booleans()),
        mode=mode,
    )
    assert_matches_oracle(model, feeds)


@given(SHAPES, st.sampled_from(MODES[:3]), st.data())
def test_pad_by_attributes(shape, mode, data):
    options = {"pads": draw_pads(data, shape, mode), "mode": mode, "value": 1.5}
    assert_matches_oracle(*node_model("Pad", [random_array(shape)], opset=7, **options))


def test_the_first_pad_calls_them_paddings():
    model, feeds = node_model(
        "Pad", [np.float32([[1, 2]])], opset=1, paddings=[0, 1, 1, 0], value=9.0
    )
    assert_gives(model, feeds, [np.float32([[9, 1, 2], [9, 9, 9]])])


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize(
    ("x", "pads", "mode", "expected"),
    [
        (np.float32(3), [], "constant", np.float32(3)),
        (np.array(["a"], object), [1, 0], "constant", np.array(["", "a"], object)),
        (np.array(["a"], object), [1, 0], "edge", np.array(["a", "a"], object)),
        (np.array([True]), [0, 1], "constant", np.array([True, False])),
        (np.ones((0, 2), np.int8), [1, 0, 0, 1], "constant", np.zeros((1, 3), np.int8)),
        *((np.ones((0, 2)), [0, 1, 0, 1], mode, np.ones((0, 4))) for mode in MODES),
    ],
)
def test_pad_of_unusual_tensors(x, pads, mode, expected, constants):
    model, feeds = node_model(
        "Pad", [x, np.int64(pads)], opset=21, constants=constants, dynamic=True, mode=mode
    )
    assert_gives(model, feeds, [np.asarray(expected)])


@pytest.mark.parametrize(("pads", "problem"), [([1, 1, 1], "3 pads"), ([-2, -2], r"\[-1\]")])
def test_wrong_pads_are_refused(pads, problem):
    model, _ = node_model("Pad", [random_array([3]), np.int64(pads)], opset=21, constants=[1])
    with pytest.raises(irimport.IRImportError, match=problem):
        irimport.convert(model)


@pytest.mark.parametrize("constants", [(), (1,)])
@pytest.mark.parametrize(("sizes", "axes"), [([2, 7, 4], None), ([8, 1], [-1, 0]), ([1], [1])])
def test_center_crop_pad(sizes, axes, constants):
    operands = [random_array((5, 4, 4)), np.int64(sizes)]
    assert_matches_oracle(
        *node_model(
            "CenterCropPad", operands, opset=18, constants=constants, dynamic=True, axes=axes
        )
    )
