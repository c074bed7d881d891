"""Symbolic sizes become the least shape arithmetic that is right at every size."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from irimport import DType, Model, TensorType, dims, ops
from tests.support.models import assert_same, parse, random_array, run_written
from tests.support.writing import checked, counts, simplified, written

A, B = dims.symbol("a"), dims.symbol("b")


def model_of(function, *shapes):
    return Model("core", ops.trace(function, *(TensorType(DType.FLOAT32, s) for s in shapes)))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ((A, B, 6), (A, B, 2, 3), {"Reshape": 1}),
        ((A, B, 6), (A * B, 6), {"Reshape": 1}),
        ((A, B, 6), (A, 6 * B), {"Flatten": 1}),
        ((A, B), (1, A, 1, B), {"Unsqueeze": 1}),
        ((1, A, B), (A, B), {"Squeeze": 1}),
        ((A, B), (B, A), {"Shape": 1, "Gather": 1, "Reshape": 1}),
        ((A, 2, B, 3), (A, 3, 2 * B), {"Shape": 2, "Mul": 1, "Concat": 1, "Reshape": 1}),
    ],
)
def test_a_reshape_is_right_for_empty_tensors_too(old, new, expected):
    proto = checked(model_of(lambda x: ops.reshape(x, shape=new), old), 21)
    assert counts(proto) == expected
    for a, b in itertools.product(range(3), repeat=2):
        before, after = ([dims.evaluate(d, {"a": a, "b": b}) for d in s] for s in (old, new))
        x = random_array(before)
        assert_same(run_written(proto, {"x0": x}), [x.reshape(after)])


def test_each_size_is_computed_once():
    def function(x, y):
        return [ops.reshape(z, shape=(2, A, B)) for z in (ops.relu(y), ops.tanh(y))]

    proto = checked(model_of(function, (A, B), (2 * A * B,)), 14)
    assert counts(proto) == {"Relu": 1, "Tanh": 1, "Shape": 1, "Concat": 1, "Reshape": 2}


def _combined(parts):
    binary = [
        dims.minimum,
        dims.maximum,
        lambda x, y: x + y,
        lambda x, y: x - y,
        lambda x, y: x * y,
    ]
    return st.one_of(
        st.builds(lambda f, x, y: f(x, y), st.sampled_from(binary), parts, parts),
        st.builds(lambda x, n: x // n, parts, st.sampled_from([2, 3, -2, B + 1])),
        st.builds(lambda x, y: dims.if_zero(B, y, x // B), parts, parts),
        st.builds(dims.if_negative, parts, parts, parts),
    )


EXPRESSIONS = st.recursive(st.sampled_from([A, B, -3, 1, 2]), _combined, max_leaves=6)


@settings(max_examples=60)
@given(st.lists(EXPRESSIONS, min_size=1, max_size=3), st.sampled_from([11, 13, 21]))
def test_any_expression(values, opset):
    model = model_of(lambda x: [ops.as_value(values), ops.as_value(values[0])], (A, B))
    proto = checked(model, opset)
    for a, b in [(0, 0), (1, 4), (5, 2)]:
        sizes = [dims.evaluate(dim, {"a": a, "b": b}) for dim in values]
        assert_same(
            run_written(proto, {"x0": random_array((a, b))}), [np.array(sizes), np.array(sizes[0])]
        )


def slicing(start, end, step):
    return parse(f"""g (float[n] x) => (float[?] y)
        <int64[1] s = {{{start}}}, int64[1] e = {{{end}}},
         int64[1] a = {{0}}, int64[1] t = {{{step}}}>
        {{ y = Slice(x, s, e, a, t) }}""")


INDICES = st.sampled_from([-(2**63), -4, -2, -1, 0, 1, 3, 2**62])


@settings(max_examples=60)
@given(INDICES, INDICES, st.sampled_from([1, 1, 2, -1, -3]))
def test_any_slice(start, end, step):
    feeds = [{"x": random_array([n])} for n in (0, 1, 2, 3, 7)]
    written(slicing(start, end, step), *feeds)
    assert sum(counts(simplified(slicing(start, end, step), *feeds)).values()) <= 1


@pytest.mark.parametrize(
    "cut",
    [
        (1, 2**63 - 1, 1),
        (0, -1, 1),
        (1, -1, 1),
        (-2, 2**63 - 1, 1),
        (0, 3, 1),
        (1, 2**63 - 1, 2),
        (-1, -(2**63), -1),
    ],
)
def test_a_usual_slice_needs_no_sizes(cut):
    assert counts(written(slicing(*cut))) == {"Slice": 1}


def test_a_size_that_only_the_data_tells():
    source = parse("""g (float[n] x, int64[2] shape) => (float[?, ?] y, int64[?, ?] z) {
        r = Reshape(x, shape)
        y = Softmax(r)
        z = NonZero(r)
    }""")
    x = np.array([0, 1, 2, 0, 4, 5], np.float32)
    written(source, *({"x": x, "shape": np.array(s)} for s in ([2, 3], [-1, 2], [0, 1])))


def test_names_of_dimensions_stay():
    source = parse("""g (float[batch, 4] x) => (float[batch, 8] y) {
        r = Relu(x)
        y = Concat<axis = 1>(r, x)
    }""")
    graph = irimport.load(written(source)).graph
    assert {name: str(value.type) for name, value in graph.values.items()} == {
        "x": "float32[batch, 4]",
        "r": "float32[batch, 4]",
        "y": "float32[batch, 8]",
    }
