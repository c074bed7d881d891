import numpy as np
import pytest

import irimport
from irimport import ops
from tests.support.decoding import CASES
from tests.support.graphs import traced
from tests.support.models import assert_gives, random_array

pytest.importorskip("torch")


def assert_as_numpy(function, arrays):
    for dynamic in (False, True):
        model = traced(function, *arrays, dynamic=dynamic)
        feeds = {f"x{index}": array for index, array in enumerate(arrays)}
        assert_gives(model, feeds, [irimport.build(model)(*arrays)], targets=["torch"])


@pytest.mark.parametrize("name", CASES)
def test_kernel(name):
    assert_as_numpy(*CASES[name])


@pytest.mark.parametrize(
    "name", [name for name in CASES if "grouped" in name and "cap" not in name]
)
def test_grouped_heads_are_not_copied(name):
    function, arrays = CASES[name]
    code = irimport.build(traced(function, *arrays), "torch").code
    assert "enable_gqa" in code
    assert "expand" not in code


@pytest.mark.parametrize("scale", [0.0, -0.5, 1e-60])
@pytest.mark.parametrize("mask", [[], [np.ones((3, 3), bool)], [random_array((3, 3))]])
def test_causal_attention_with_a_scale_that_is_not_positive(scale, mask):
    arrays = [random_array((1, 2, 3, 4), seed=seed) for seed in range(3)]
    assert_as_numpy(lambda *xs: ops.attention(*xs, scale=scale, causal=True), arrays + mask)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "mask", [[], [np.zeros((3, 1), bool)], [np.float32(-np.inf)], [np.zeros((3, 0), np.float32)]]
)
def test_attention_over_no_keys(causal, mask):
    arrays = [random_array((1, 2, length, 4)) for length in (3, 0, 0)]
    assert_as_numpy(lambda *xs: ops.attention(*xs, scale=1.0, causal=causal), arrays + mask)
