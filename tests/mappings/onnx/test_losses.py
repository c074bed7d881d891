import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.models import random_array
from tests.support.single_nodes import (
    assert_node,
    assert_node_fails,
    assert_node_gives,
    ints,
    shapes,
)

NLL, SCE = "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"


@given(
    st.data(),
    st.sampled_from([NLL, SCE]),
    shapes(2, 4, min_size=1),
    st.sampled_from(["none", "sum", "mean"]),
    st.sampled_from([None, 0, -100]),
)
def test_losses(data, op_type, shape, reduction, ignored):
    labels = random_array([shape[0], *shape[2:]], np.int64) % shape[1]
    if ignored is not None:
        labels.flat[1::3] = ignored
    weights = [np.abs(random_array([shape[1]]))] * data.draw(st.integers(0, 1))
    options = {"opset": 13, "reduction": reduction, "ignore_index": ignored}
    inputs = [random_array(shape), labels, *weights]
    assert_node(data, op_type, inputs, outputs=1 + (op_type == SCE), **options)


def test_an_ignored_sample_adds_nothing_even_if_infinite():
    x = np.float32([[-np.inf, 0], [-1, -2]])
    assert_node_gives(NLL, [x, ints([-100, 1])], np.float32(2), ignore_index=-100)


@pytest.mark.parametrize("labels", [[0, -1], [0, 3], [0]])
def test_invalid_labels(labels):
    assert_node_fails(SCE, [random_array([2, 3]), ints(labels)])
