import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from irimport import dims
from irimport.ir.json_types import decode_dim, encode_dim
from irimport.ir.polynomial import bounds

a, b, h = map(dims.symbol, "abh")
s = dims.symbol("s", signed=True)

# Each function on dimensions, beside what it means on ints.
FUNCTIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.ceil_div, lambda x, y: -(-x // y)),
    (lambda x, y: dims.if_negative(x, y, x), lambda x, y: y if x < 0 else x),
    (lambda x, y: dims.if_zero(x, y, x + y), lambda x, y: y if x == 0 else x + y),
    (lambda x, y: dims.if_zero(x - 1, y, 3), lambda x, y: y if x == 1 else 3),
]
TREES = st.recursive(
    st.sampled_from([a, b, s]) | st.integers(-4, 6),
    lambda trees: st.tuples(st.sampled_from(FUNCTIONS), trees, trees),
    max_leaves=7,
)
SIZES = st.fixed_dictionaries(
    {"a": st.integers(0, 9), "b": st.integers(0, 9), "s": st.integers(-9, 9)}
)


def both(tree, sizes):
    """The tree as a simplified dimension, and its plain value."""
    if not isinstance(tree, tuple):
        return tree, tree if isinstance(tree, int) else sizes[tree.name]
    (symbolic, plain), left, right = tree
    (x, x_value), (y, y_value) = both(left, sizes), both(right, sizes)
    try:
        value = plain(x_value, y_value)
    except ZeroDivisionError:
        assume(False)
    return symbolic(x, y), value


@settings(max_examples=600)
@given(TREES, SIZES)
def test_simplifying_keeps_the_value(tree, sizes):
    dim, value = both(tree, sizes)
    low, high = bounds(dim)
    assert low <= value <= high
    assert dims.evaluate(dim, sizes) == dims.substitute(dim, sizes) == value
    assert dims.evaluate(decode_dim(encode_dim(dim)), sizes) == value


@settings(max_examples=300)
@given(TREES, TREES, SIZES)
def test_what_is_proved_is_true(first, second, sizes):
    (x, x_value), (y, y_value) = both(first, sizes), both(second, sizes)
    assert x_value <= y_value or not dims.at_most(x, y)
    assert x_value != y_value or not dims.differ(x, y)


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (a + b - a, "b"),
        ((h - 1) // 2 + 1, "(h + 1) // 2"),
        (((h + 1) // 2 + 1) // 2, "(h + 3) // 4"),
        (a * b * 384 // (a * 12), "32 * b"),
        ((a * h + b * h) // (a + b), "h"),
        (3 * (h // 2) - a, "-a + 3 * (h // 2)"),
        (dims.minimum(a, dims.minimum(a, 512)), "min(a, 512)"),
        (dims.maximum(a, 0), "a"),
        (dims.broadcast(a, dims.minimum(a, 512)), "a"),
        (dims.broadcast(a, 5), "5"),
        (dims.broadcast(b, a, 1), "broadcast(a, b)"),
    ],
)
def test_canonical_form(dim, text):
    assert str(dim) == text


def test_a_size_is_not_negative_where_its_tensor_exists():
    size = dims.as_size(h - 2)
    assert size == h - 2
    area = (size // 2 + 1) * dims.as_size(a - 2)
    assert dims.at_most(0, area)
    assert not dims.at_most(1, area)
    assert not dims.at_most(0, h - 2)
    assert dims.unassuming(area) == area
    assert not dims.at_most(0, dims.unassuming(area))


def test_python_cannot_branch_on_a_symbol():
    with pytest.raises(TypeError, match="only at run time"):
        bool(a)
