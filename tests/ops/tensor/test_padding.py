import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import irimport
from irimport import ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import NUMPY_TARGETS, random_array

AXES = st.tuples(st.integers(0, 4), st.integers(-5, 9), st.integers(-5, 9))


@given(
    st.lists(AXES.filter(lambda axis: sum(axis) >= 0), min_size=1, max_size=2),
    st.sampled_from(["constant", "edge", "reflect", "wrap"]),
)
def test_pad_decomposes(axes, mode):
    assume(mode == "constant" or all(n + min(b, 0) + min(a, 0) > 0 for n, b, a in axes))
    shape, before, after = zip(*axes, strict=True)
    fill = 7 if mode == "constant" else None
    assert_decomposes(
        lambda x: ops.pad(x, fill, before=before, after=after, mode=mode), random_array(shape)
    )


@pytest.mark.parametrize("target", NUMPY_TARGETS)
@pytest.mark.parametrize(
    ("mode", "before", "after", "expected"),
    [
        ("constant", -1, 2, [2, 3, 0, 0]),
        ("constant", -5, 4, [0, 0]),
        ("constant", 4, -5, [0, 0]),
        ("edge", 2, -1, [1, 1, 1, 2]),
        ("reflect", 5, 0, [2, 1, 2, 3, 2, 1, 2, 3]),
        ("reflect", -2, 2, [3, 3, 3]),
        ("wrap", -1, 3, [2, 3, 2, 3, 2]),
    ],
)
def test_pad_crops_first(mode, before, after, expected, target):
    x = np.int64([1, 2, 3])
    model = traced(lambda x: ops.pad(x, before=[before], after=[after], mode=mode), x)
    assert irimport.build(model, target)(x).tolist() == expected


@pytest.mark.parametrize("target", NUMPY_TARGETS)
@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_nothing_cannot_be_repeated(mode, target):
    x = np.zeros(0, np.float32)
    model = traced(lambda x: ops.pad(x, before=[1], after=[0], mode=mode), x)
    with pytest.raises(irimport.IRImportError):
        irimport.build(model, target)(x)
