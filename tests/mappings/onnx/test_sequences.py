"""Sequences and optionals."""

import numpy as np
import pytest

import irimport
from irimport import InvalidModelError, RunError, ops
from tests.support.control import assert_runs, op_types, output_types
from tests.support.models import assert_same, parse, random_array

X = random_array((5, 3))
ITEMS = [X[:1], X[1:3], X]


def extensions_in(model):
    return {name for name in op_types(model) if ops.core_ops()[name].tier is ops.Tier.EXTENSION}


EDITS = parse("""g (seq(float[n, 3]) s, float[m, 3] x, int64 i)
    => (seq(float[]) more, seq(float[]) fewer, float[] item, int64 length, float[] all) {
    more = SequenceInsert(s, x, i)  fewer = SequenceErase(s, i)  item = SequenceAt(s, i)
    length = SequenceLength(s)  all = ConcatFromSequence<axis=-2>(more)
}""")


def test_edits_at_run_time_positions_leave_the_input_alone():
    items = list(ITEMS)
    assert_runs(EDITS, *([items, -X, position] for position in range(-3, 3)))
    assert_same(items, ITEMS)
    assert output_types(EDITS)[2:] == ["float32[?, 3]", "int64[]", "float32[?, 3]"]


@pytest.mark.parametrize("position", [-4, 3, 4])
def test_a_position_out_of_range_is_an_error(position):
    with pytest.raises(RunError, match="out of range"):
        irimport.build(EDITS)(ITEMS, X, position)


def test_known_items_leave_only_tensor_ops():
    model = parse("""g (float[n, 3] a, float[m, 3] b) => (float[] y, float[] z, int64 length)
                     <int64 back = {-1}, int64 zero = {0}> {
        c = Neg(a)  empty = SequenceEmpty()  s0 = SequenceInsert(empty, a)
        s1 = SequenceInsert(s0, b, back)  s2 = SequenceInsert(s1, c)  s3 = SequenceErase(s2, zero)
        y = ConcatFromSequence<axis=-1, new_axis=1>(s3)  s4 = SequenceErase(s2)
        z = SequenceAt(s4, zero)  length = SequenceLength(s2)
    }""")
    assert_runs(model, [X, X[:2]])
    assert not extensions_in(model)
    assert output_types(model) == ["float32[n, 3, 2]", "float32[m, 3]", "int64[]"]


SPLITS = {
    "unbind": "SplitToSequence<keepdims=0>(x)",
    "unbind as PyTorch has it": "SplitToSequence<keepdims=0>(x, one)",
    "rows": "SplitToSequence(x)",
    "columns": "SplitToSequence<axis=-1, keepdims=0>(x)",
    "chunks": "SplitToSequence(x, two)",
    "sizes": "SplitToSequence(x, sizes)",
}
CONSTANTS = "<int64 one = {1}, int64 two = {2}, int64[3] sizes = {1, 0, 4}, int64 last = {-1}>"


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("rows", ["5", "n"])
def test_split_then_pick_leaves_only_tensor_ops(split, rows):
    stack = int("keepdims" in SPLITS[split])
    model = parse(f"""g (float[{rows}, 3] x) => (float[] a, float[] b, int64 n, float[] y)
                      {CONSTANTS} {{
        s = {SPLITS[split]}
        a = SequenceAt(s, two)  b = SequenceAt(s, last)  n = SequenceLength(s)
        y = ConcatFromSequence<axis={stack}, new_axis={stack}>(s)
    }}""")
    assert_runs(model, [X])
    assert not extensions_in(model)


@pytest.mark.parametrize("split", SPLITS)
def test_split_as_an_output_and_at_a_run_time_position(split):
    model = parse(f"""g (float[n, 3] x, int64 i) => (seq(float[]) s, float[] y) {CONSTANTS} {{
        s = {SPLITS[split]}  y = SequenceAt(s, i)
    }}""")
    assert_runs(model, [X, 1], [X, -1], [X, -3])
    with pytest.raises(RunError, match="out of"):
        irimport.build(model)(X, 5)


@pytest.mark.parametrize(
    ("declared", "good", "bad"), [("", 3, 0), ("[2]", [2, 3], [2, 2]), ("[k]", [2, 0, 3], [6, -1])]
)
def test_split_by_run_time_sizes(declared, good, bad):
    model = parse(f"""g (float[n, 3] x, int64{declared} sizes) => (seq(float[]) s) {{
        s = SplitToSequence(x, sizes)
    }}""")
    assert_runs(model, [X, np.array(good)])
    with pytest.raises(RunError, match="SplitToSequence"):
        irimport.build(model)(X, bad)


def test_a_list_that_a_loop_fills_keeps_its_rank_and_sizes():
    model = parse("""g (int64 m, float[n, 3] x) => (float[] y, seq(float[]) full)
                     <int64 two = {2}, int64 zero = {0}> {
        empty = SequenceEmpty()
        full = Loop(m, "", empty) <body = b (int64 i, bool c, seq(float[]) s)
                                          => (bool c2, seq(float[]) next) {
            c2 = Identity(c)  rest = Mod(i, two)  is_even = Equal(rest, zero)
            next = If(is_even) <
                then_branch = t () => (seq(float[]) r) {
                    row = Gather(x, i)  r = SequenceInsert(s, row)
                },
                else_branch = e () => (seq(float[]) r) { r = Identity(s) }
            >
        }>
        y = ConcatFromSequence<axis=1, new_axis=1>(full)
    }""")
    assert_runs(model, [5, X], [1, X])
    assert output_types(model) == ["float32[3, ?]", "sequence<float32[3]>"]


def test_items_whose_size_changes_from_pass_to_pass():
    model = parse("""g (int64 m) => (int64[] y, int64[] size) <int64 one = {1}, int64 zero = {0}> {
        empty = SequenceEmpty<dtype=7>()
        full = Loop(m, "", empty) <body = b (int64 i, bool c, seq(int64[]) s)
                                          => (bool c2, seq(int64[]) next) {
            c2 = Identity(c)  item = Range(zero, i, one)  next = SequenceInsert(s, item)
        }>
        y = ConcatFromSequence<axis=0>(full)  second = SequenceAt(full, one)  size = Shape(second)
    }""")
    assert_runs(model, [4])


def test_items_of_different_ranks():
    model = parse("""g (float[n, 3] a, float[3] b, int64 i) => (float[] y) {
        s = SequenceConstruct(a, b)  item = SequenceAt(s, i)  y = Transpose(item)
    }""")
    assert_runs(model, [X, X[0], 0], [X, X[0], 1], expected=[[X.T], [X[0]]])


def test_items_of_different_dtypes_are_refused():
    model = parse("g (int64 x) => (seq(float) s) { e = SequenceEmpty()  s = SequenceInsert(e, x) }")
    with pytest.raises(InvalidModelError, match="cannot hold"):
        irimport.convert(model)


def test_map_over_sequences_and_a_tensor():
    model = parse("""g (seq(float[n, 3]) s, float[3] w, seq(float[n, 3]) t)
                     => (seq(float[]) sums, seq(int64[]) shapes) {
        sums, shapes = SequenceMap(s, w, t) <body = b (float[] a, float[] b, float[] c)
                                                  => (float[] y, int64[] shape) {
            y = Sum(a, b, c)  shape = Shape(y)
        }>
    }""")
    full = [[2 * item + X[0] for item in ITEMS], [np.array(item.shape) for item in ITEMS]]
    assert_runs(model, [ITEMS, X[0], ITEMS], [[], X[0], []], expected=[full, [[], []]])
    assert output_types(model) == ["sequence<float32[?, 3]>", "sequence<int64[2]>"]
    with pytest.raises(RunError, match="differ in length"):
        irimport.build(model)(ITEMS[:2], X[0], ITEMS)


def test_an_optional_input_with_a_fallback():
    model = parse("""g (optional(float[n, 3]) x, float[1, 3] fallback) => (float[] y) {
        has = OptionalHasElement(x)
        y = If(has) <
            then_branch = t () => (float[] r) { v = OptionalGetElement(x)  r = Transpose(v) },
            else_branch = e () => (float[] r) { r = Transpose(fallback) }
        >
    }""")
    assert_runs(model, [X, X[:1]], [None, X[:1]], expected=[[X.T], [X[:1].T]])


def test_an_optional_that_a_loop_fills():
    model = parse("""g (int64 m, float[n, 3] x) => (optional(float[]) last, bool has) {
        none = Optional<type=float[n, 3]>()
        last = Loop(m, "", none) <body = b (int64 i, bool c, optional(float[]) o)
                                         => (bool c, optional(float[]) next) { next = Optional(x) }>
        has = OptionalHasElement(last)
    }""")
    assert_runs(model, [0, X], [2, X], expected=[[None, np.False_], [X, np.True_]])


def test_getting_from_an_empty_optional_is_an_error():
    model = parse("g (optional(float[2]) x) => (float[] y) { y = OptionalGetElement(x) }")
    with pytest.raises(RunError, match="empty"):
        irimport.build(model)(None)
