import itertools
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


def _pieces(parts):
    """What slices, pads and windows make of sizes. None of these can fail."""
    small = st.integers(-2, 4)
    return st.one_of(
        st.tuples(st.sampled_from([*FUNCTIONS[:3], *FUNCTIONS[5:7], *FUNCTIONS[8:]]), parts, parts),
        st.tuples(st.sampled_from([*FUNCTIONS[:3], *FUNCTIONS[5:7]]), parts, small),
        st.tuples(st.just(FUNCTIONS[3]), parts, st.sampled_from([2, 3, 4])),
    )


PIECEWISE = st.recursive(
    st.sampled_from([a, a, a - 1, 3 - a, (a + 1) // 2, b]), _pieces, max_leaves=4
)
GRID = [{"a": x, "b": y} for x, y in itertools.product(range(9), range(3))]


def plain(tree, sizes):
    if not isinstance(tree, tuple):
        return dims.evaluate(tree, sizes)
    return tree[0][1](plain(tree[1], sizes), plain(tree[2], sizes))


def symbolic(tree):
    return tree[0][0](symbolic(tree[1]), symbolic(tree[2])) if isinstance(tree, tuple) else tree


@settings(max_examples=max(300, settings().max_examples))
@given(PIECEWISE, PIECEWISE)
def test_cases_are_settled_rightly_at_every_size(first, second):
    x, y = symbolic(first), symbolic(second)
    is_less, differs = dims.at_most(x, y), dims.differ(x, y)
    joined = [dims.simplified(x + y), dims.simplified(x - y), dims.if_zero(x, y, x * y + 2 * x)]
    joined.append(dims.if_negative(dims.maximum(x, -1), y, x + 1))
    both_fixed = isinstance(x, int) and isinstance(y, int)
    wide = None if both_fixed else dims.broadcast(x, y)
    for sizes in GRID:
        u, v = plain(first, sizes), plain(second, sizes)
        assert (u <= v or not is_less) and (u != v or not differs)
        expected = [u + v, u - v, u * v + 2 * u if u else v, v if u < 0 else u + 1]
        assert [dims.evaluate(dim, sizes) for dim in joined] == expected
        if wide is not None and min(u, v) >= 0 and (u == v or 1 in (u, v)):
            assert dims.evaluate(wide, sizes) == (v if u == 1 else u)


HALF = (h + 1) // 2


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
        (dims.broadcast(HALF, HALF - dims.maximum(HALF - 1, 0)), "(h + 1) // 2"),
        (dims.broadcast(HALF - 1, dims.maximum(HALF - 1, 0)), "(h + 1) // 2 - 1"),
        (dims.broadcast(a * b, dims.minimum(a, 1) * b), "a * b"),
        (dims.simplified(64 - dims.maximum(64 - a, 0)), "min(a, 64)"),
        (dims.simplified(a - dims.minimum(a, 4)), "max(a - 4, 0)"),
        (dims.simplified(dims.minimum(a, 4) + dims.maximum(a - 4, 0)), "a"),
        (dims.if_zero(2 * a * a, a, 2 * a * a), "2 * a * a"),
        (dims.if_zero(2 * a - 1, b, a), "a"),
        (dims.maximum(5 * ((a + 4) // 5) - a, 0), "-a + 5 * ((a + 4) // 5)"),
        ((2 * a + 3) // 4, "(a + 1) // 2"),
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
