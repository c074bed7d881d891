import numpy as np
import pytest

from irimport import OperandError, ops
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import random_array


@pytest.mark.parametrize("mode", ["floor", "ceil", "half_down", "half_up", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("scales", [None, [1.7, 0.6, 0.4]])
def test_resize_decomposes(mode, coordinates, scales):
    options = {"mode": mode, "coordinates": coordinates, "scales": scales, "cubic_a": -0.5}
    assert_decomposes(
        lambda x: ops.resize(x, axes=[1, 2, 3], sizes=[6, 4, 1], **options),
        random_array((2, 4, 7, 3)),
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_resize_decomposes_in_other_floats(dtype):
    assert_decomposes(
        lambda x: ops.resize(
            x, axes=[0], sizes=[3 * x.shape[0]], mode="cubic", coordinates="half_pixel"
        ),
        random_array((5, 2), dtype),
        rtol=np.finfo(dtype).resolution,
    )


def test_only_floats_are_blended():
    with pytest.raises(OperandError, match="does not apply to int32"):
        traced(
            lambda x: ops.resize(x, axes=[0], sizes=[4], mode="linear", coordinates="asymmetric"),
            np.zeros(2, np.int32),
        )
