"""Checking what the passes make of a graph, and that it still gives the same."""

import re

import numpy as np

import irimport
from irimport.passes.pipeline import DEFAULT_PASSES, default_passes, simplify
from tests.support.graphs import traced
from tests.support.models import NUMPY_TARGETS, assert_same, random_array

PASSES = tuple(DEFAULT_PASSES)
OPTIONAL_PASSES = ("quantized", "dequantize", "fold_weights", "move_transposes", "channels_last")


def op_types(model):
    return [node.op_type for node in model.graph.walk()]


def only(model, op_type):
    (node,) = [node for node in model.graph.walk() if node.op_type == op_type]
    return node


def simplified(function, *arrays, dynamic=False, passes=PASSES, exact=False, rtol=1e-4, atol=1e-5):
    """The model that `function` emits, after `passes`. It gives on `arrays` what it did before."""
    before = traced(function, *arrays, dynamic=dynamic)
    after = simplify(before, default_passes(set(PASSES) - set(passes)))
    assert [v.name for v in after.graph.outputs] == [v.name for v in before.graph.outputs]
    expected, actual = (_listed(irimport.build(model)(*arrays)) for model in (before, after))
    if exact:
        assert_identical(actual, expected)
    else:
        assert_same(actual, expected, rtol=rtol, atol=atol)
    return after


def assert_identical(actual, expected):
    """Equal in dtype, shape and value, and in the sign of each zero."""
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
        if a.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[a == 0]))


def _listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def transformed(source, passes, *feeds, targets=NUMPY_TARGETS, rtol=1e-4, atol=1e-5):
    """`source` converted with `passes`. Its ends, and its results on `feeds`, are as without them.

    The feeds are random by default, with every open size 5, 6 and so on.
    """
    before = irimport.convert(source)
    after = irimport.convert(before, passes=passes)
    assert _ends(after) == _ends(before)
    for each in feeds or [random_feeds(before)]:
        expected = _listed(irimport.build(before)(**each))
        for target in targets:
            actual = _listed(irimport.build(after, target)(**each))
            assert_same(actual, expected, rtol=rtol, atol=atol)
    return after


def _ends(model):
    """Their names and types, but for the sizes that only a run can tell."""
    ends = [*model.graph.inputs, *model.graph.outputs]
    return [(value.name, re.sub(r"\?\d+", "?", str(value.type))) for value in ends]


def random_feeds(model):
    sizes = {}

    def size(dim):
        return dim if isinstance(dim, int) else sizes.setdefault(dim, 5 + len(sizes))

    return {
        value.name: random_array([*map(size, value.shape)], value.dtype.numpy, seed)
        for seed, value in enumerate(model.graph.inputs)
    }


def weight_names(model):
    return sorted(value.name for value in model.graph.initializers if value.is_weight)
