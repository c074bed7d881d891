import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from irimport import DType, OperandError, TensorType, dims, ops
from irimport.targets.numpy import convolution
from tests.support.graphs import assert_decomposes, traced
from tests.support.models import NUMPY_TARGETS, assert_same, random_array
from tests.support.windows import per_axis, plain_conv, windows

PLAIN = {"strides": [1], "dilations": [1], "before": [0], "after": [0]}


def results(function, *arrays):
    return [irimport.build(traced(function, *arrays), target)(*arrays) for target in NUMPY_TARGETS]


@given(windows(ranks=(1, 2, 3, 4)), per_axis(4, 1, 3), st.sampled_from([np.float32, np.int32]))
def test_conv_decomposes(case, channels, dtype):
    (sizes, window, how), (batch, groups, inputs, outputs) = case, channels
    x = random_array((batch - 1, groups * inputs, *sizes), dtype)
    weight = random_array((groups * outputs, inputs, *window), dtype, seed=1)
    bias = random_array([groups * outputs], dtype, seed=2)
    assert_decomposes(lambda *xs: ops.conv(*xs, groups=groups, **how), x, weight, bias)


@given(windows(), per_axis(4, 1, 3), st.integers(0, 4))
def test_conv_transpose_decomposes(case, channels, extension):
    (sizes, window, how), (batch, groups, inputs, outputs) = case, channels
    how["after"] = [amount - extension for amount in how["after"]]
    x = random_array((batch - 1, groups * inputs, *sizes))
    weight = random_array((groups * inputs, outputs, *window), seed=1)
    bias = random_array([groups * outputs], seed=2)
    assert_decomposes(lambda *xs: ops.conv_transpose(*xs, groups=groups, **how), x, weight, bias)


@pytest.mark.parametrize("room", [1, 7, 20, 70, 300])
@pytest.mark.parametrize("op", [ops.conv, ops.conv_transpose])
def test_the_size_of_a_block_does_not_change_the_result(op, room, monkeypatch):
    monkeypatch.setattr(convolution, "_SCRATCH", 1)
    monkeypatch.setattr(convolution, "_COLUMNS", room)
    how = {"strides": [2, 1], "dilations": [1, 2], "before": [1, 2], "after": [1, 0]}
    x, weight = random_array((5, 6, 9, 6)), random_array((6, 2, 3, 2), seed=1)
    assert_same(*results(lambda x, w: op(x, w, groups=3, **how), x, weight), atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "largest"), [(np.int32, 255), (np.int32, 2**20), (np.int64, 2**29)]
)
def test_integer_conv_is_exact(dtype, largest):
    rng = np.random.default_rng(0)
    x = rng.integers(largest - 9, largest, (1, 301, 5)).astype(dtype)
    weight = rng.integers(largest - 9, largest, (2, 301, 3)).astype(dtype)
    for result in results(lambda x, w: ops.conv(x, w, **PLAIN), x, weight):
        np.testing.assert_array_equal(result, plain_conv(x, weight, **PLAIN), strict=True)


def test_an_infinity_stays_in_its_own_windows():
    x, weight = np.float32([[[1, np.inf, 1, 1]]]), np.float32([[[1, 2]]])
    for result in results(lambda x, w: ops.conv(x, w, **PLAIN | {"before": [1]}), x, weight):
        assert result.tolist() == [[[2, np.inf, np.inf, 3]]]
    x, weight = np.float32([[[1, 2]]]), np.float32([[[np.inf, 3]]])
    spaced = PLAIN | {"strides": [3]}
    for result in results(lambda x, w: ops.conv_transpose(x, w, **spaced), x, weight):
        assert result.tolist() == [[[np.inf, 3, 0, np.inf, 6]]]


@pytest.mark.parametrize("op", [ops.conv, ops.conv_transpose])
def test_a_decomposition_does_not_grow_with_the_window(op):
    def node_count(taps):
        x, weight = random_array((1, 2, 2000)), random_array((2, 2, taps))
        model = traced(lambda x, w: op(x, w, **PLAIN), x, weight)
        return len(irimport.convert(model, target="primitives").graph.nodes)

    assert node_count(256) == node_count(3) < 20


def test_a_step_that_is_never_taken_may_be_huge():
    how = {"strides": [2**62, 1], "dilations": [2**62, 1], "before": [0, 0], "after": [0, 0]}
    x, weight = np.float32([[[[1, 2, 3], [4, 5, 6]]]]), np.float32([[[[1, 10]]]])
    for result in results(lambda x, w: ops.conv(x, w, **how), x, weight):
        assert result.tolist() == [[[[21, 32]]]]


def test_output_sizes_stay_symbolic():
    h = dims.symbol("h")
    how = {"strides": [2], "dilations": [1], "before": [1], "after": [1]}
    types = TensorType(DType.FLOAT32, [1, 1, h]), TensorType(DType.FLOAT32, [1, 1, 3])
    graph = ops.trace(lambda x, w: [ops.conv(x, w, **how), ops.conv_transpose(x, w, **how)], *types)
    assert [value.shape[2] for value in graph.outputs] == [(h + 1) // 2, 2 * h - 1]


@pytest.mark.parametrize(
    ("weight", "changes", "problem"),
    [
        ((2, 3, 3), {}, "channels"),
        ((3, 2, 3), {"groups": 2}, "2 groups"),
        ((2, 4, 3), {"groups": 0}, "0 groups"),
        ((2, 4, 9), {}, "does not fit"),
        ((2, 4, 3), {"strides": [0]}, "positive"),
        ((2, 4, 3), {"before": [-1]}, "negative"),
        ((2, 4, 3), {"dilations": [1, 1]}, "spatial axes"),
    ],
)
def test_conv_refuses_what_does_not_fit(weight, changes, problem):
    with pytest.raises(OperandError, match=problem):
        traced(lambda x, w: ops.conv(x, w, **PLAIN | changes), np.ones((1, 4, 5)), np.ones(weight))


@pytest.mark.parametrize("op", [ops.conv, ops.conv_transpose])
def test_the_tuned_kernel_gives_what_the_reference_does(op):
    how = {"strides": (2, 1), "dilations": (1, 2), "before": (1, 2), "after": (1, 0), "groups": 3}
    x, weight = random_array((5, 6, 9, 6)), random_array((6, 2, 3, 2), seed=1)
    operands = x, weight, random_array((6,), seed=2)
    tuned = getattr(convolution, op.name)
    assert_same(tuned(*operands, **how), op.compute(*operands, **how), atol=1e-4)
