import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import random_array
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    counting,
    ints,
    shapes,
)


@given(st.data(), shapes(1), st.sampled_from([1.0, 0.5]), st.sampled_from([1.0, 0.0, -2.0]))
def test_gemm(data, shape, alpha, beta):
    a, b = random_array(shape), random_array([shape[-1], 3], seed=1)
    product = a @ b
    c_shape = data.draw(st.sampled_from([None, (), (1,), (3,), product.shape]))
    c = None if c_shape is None else random_array(c_shape, seed=2)
    expected = alpha * product + (0 if c is None else beta * c)
    flip_a, flip_b = data.draw(st.booleans()), data.draw(st.booleans())
    inputs = [a.swapaxes(-1, -2) if flip_a and a.ndim > 1 else a, b.T if flip_b else b, c]
    attributes = {"alpha": alpha, "beta": beta, "transA": flip_a, "transB": flip_b}
    assert_node(data, "Gemm", inputs, [expected], opset=29, **attributes)


def test_gemm_corners():
    one, big = np.float32([[1]]), ints([[2**60 + 1]])
    assert_node_gives("Gemm", [one, one, one * np.nan], one, beta=0.0)
    assert_node_gives("Gemm", [one, one, one[0]], one * 2, opset=6, broadcast=1)
    assert_node_gives("Gemm", [big, ints([[1]]), ints([1])], big * 2 + 1, alpha=2.0)
    assert_node_fails("Gemm", [one, one, counting([2, 1])])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([3], [3]),
        ([3], [2, 3, 4]),
        ([2, 4, 3], [3]),
        ([2, 1, 2, 3], [4, 3, 2]),
        ([2, 2, 0], [0, 3]),
    ],
)
def test_matmul(left, right):
    a, b = random_array(left), random_array(right, seed=1)
    assert_node_gives("MatMul", [a, b], a @ b)


@given(st.data(), st.integers(0, 4), st.integers(0, 2), st.booleans(), st.booleans())
def test_grouped_matmul(data, tokens, choices, flipped, biased):
    x, weights, bias = random_array([tokens, 3]), random_array([4, 3, 2]), random_array([4, 2])
    groups = random_array([tokens, choices], np.int32) % 4
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups] * biased
    inputs = [x, weights.swapaxes(1, 2) if flipped else weights, groups, bias if biased else None]
    assert_node(data, "GroupedMatMul", inputs, [expected], opset=29, transB=flipped)


def test_a_negative_group_is_invalid():
    assert_node_fails("GroupedMatMul", [counting([1, 3]), counting([4, 3, 2]), ints([[-1]])])


@given(st.data(), shapes(2), st.integers(-5, 5) | st.sampled_from([None, 2**63 - 1]), st.booleans())
def test_trilu(data, shape, k, upper):
    x = counting(shape)
    expected = (np.triu if upper else np.tril)(x, min(k or 0, 9))
    inputs = [x, None if k is None else ints(k)]
    assert_node(data, "Trilu", inputs, [expected], opset=14, upper=upper)


def test_trilu_drops_rather_than_multiplies():
    x = np.float32([[1, 2], [np.inf, 3]])
    assert_node_gives("Trilu", [x], np.float32([[1, 2], [0, 3]]))


@pytest.mark.parametrize("k", [-4, -1, 0, 2])
def test_eye_like(k):
    assert_node_gives("EyeLike", [counting([2, 3])], np.eye(2, 3, k, np.float32), k=k)
    assert_node_gives("EyeLike", [counting([3, 2])], np.eye(3, 2, k, bool), k=k, dtype=9)
