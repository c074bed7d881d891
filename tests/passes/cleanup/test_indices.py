"""Computed indices become slices, which give the same at every size."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from irimport import DType, Model, TensorType, dims, ops
from irimport.passes.pipeline import default_passes, simplify
from tests.support.models import assert_matches_oracle, parse, random_array
from tests.support.simplifying import op_types, simplified

A, B, C, D = map(dims.symbol, "abcd")


def outcome(run, *arrays):
    try:
        return run(*arrays).tolist()
    except irimport.RunError:
        return None


def compared(function, *shapes):
    """What is left of `function`, and at which sizes it gives a result in place of an error."""
    before = Model("core", ops.trace(function, *(TensorType(DType.INT64, s) for s in shapes)))
    after = simplify(before, default_passes())
    runs, names = (
        [*map(irimport.build, (before, after))],
        sorted({*itertools.chain(*shapes)}, key=str),
    )
    spared = []
    for sizes in itertools.product(range(4), repeat=len(names)):
        given = [[sizes[names.index(dim)] for dim in shape] for shape in shapes]
        arrays = [np.arange(np.prod(shape)).reshape(shape) for shape in given]
        expected, actual = (outcome(run, *arrays) for run in runs)
        assert expected is None or actual == expected, sizes
        spared += [sizes] * (expected != actual)
    return op_types(after), spared


def column(size):
    return ops.unsqueeze(ops.iota(size=size), 1)


def flat_lookup(mask, tokens):
    """As TorchScript's exporter writes `mask[arange(batch)[:, None], arange(length)]`."""
    indices = column(tokens.shape[0]) * mask.shape[1] + ops.iota(size=tokens.shape[1])
    return ops.gather(ops.reshape(mask, shape=[mask.size]), indices, axis=0)


def lookup_by_axis(mask, tokens):
    """As GatherND is imported."""
    both = (column(tokens.shape[0]), ops.iota(size=tokens.shape[1]))
    pairs = ops.stack([ops.broadcast(each, shape=tokens.shape) for each in both], -1)
    row, place = (ops.squeeze(ops.narrow(pairs, -1, k, 1), -1) for k in range(2))
    rows = ops.gather(ops.iota(size=mask.shape[0]) * mask.shape[1], row, axis=0)
    indices = rows + ops.gather(ops.iota(size=mask.shape[1]), place, axis=0)
    return ops.gather(ops.reshape(mask, shape=[mask.size]), indices, axis=0)


def lookup_unstacked(mask, tokens):
    """As PyTorch's `index` is imported."""
    rows = ops.gather(ops.iota(size=mask.shape[0]) * mask.shape[1], column(tokens.shape[0]), axis=0)
    places = ops.gather(ops.iota(size=mask.shape[1]), ops.iota(size=tokens.shape[1]), axis=0)
    return ops.gather(ops.reshape(mask, shape=[mask.size]), rows + places, axis=0)


@pytest.mark.parametrize("lookup", [flat_lookup, lookup_by_axis])
@pytest.mark.parametrize(
    ("tokens", "left"),
    [
        ((A, B), ["identity"]),
        ((A, C), ["strided_slice", "reshape"]),
        ((C, B), ["strided_slice", "reshape"]),
    ],
)
def test_a_mask_is_sliced_and_fails_where_it_did(lookup, tokens, left):
    assert compared(lookup, (A, B), tokens) == (left, [])


def test_indices_that_are_looked_up_apart():
    assert compared(lookup_unstacked, (A, B), (C, B))[0] == ["strided_slice", "reshape"]


def test_indices_that_may_run_into_the_next_row_stay():
    assert "gather" in compared(flat_lookup, (A, B), (C, D))[0]
    left, spared = compared(lookup_by_axis, (A, B), (C, D))
    assert "gather" not in left and not spared


SIZES = st.sampled_from([A, B, C, A * B, B + 1, 1, 2])
NUMBERS = st.sampled_from([0, 0, 1, 1, -1, 2, A, B, B, B - 1, -B])


@settings(max_examples=max(40, settings().max_examples // 2))
@given(SIZES, SIZES, NUMBERS, NUMBERS, NUMBERS, st.sampled_from(["gather", "scatter", "less"]))
def test_any_progression(rows, count, pitch, step, offset, use):
    def function(x, _):
        indices = column(rows) * pitch + (ops.iota(size=count) * step + offset)
        flat = ops.reshape(x, shape=[x.size])
        if use == "scatter":
            listed = ops.reshape(indices, shape=[indices.size])
            return ops.scatter(flat, listed, -1 - listed)
        return indices < 1 if use == "less" else ops.gather(flat, indices, axis=0)

    compared(function, (A, B), (C,))


@pytest.mark.parametrize("place", [0, 1, -1])
def test_assigning_to_a_column_is_a_concat(place):
    def function(x, y):
        x = ops.broadcast(ops.unsqueeze(x, -1), shape=[A, B, 3]) + ops.iota(size=3)
        indices = ops.iota(size=A * B) * 3 + place % 3
        return ops.scatter(ops.reshape(x, shape=[x.size]), indices, -ops.reshape(y, shape=[A * B]))

    left, spared = compared(function, (A, B), (A, B))
    assert "concat" in left and not {"scatter", "iota"} & set(left) and not spared


def test_positions_are_not_negative():
    left, _ = compared(lambda x: (column(B) >= 0) & ops.unsqueeze(x > 1, 1), (A, B))
    assert left == ["less", "reshape", "broadcast"]


def test_fixed_sizes_give_a_reshape_too():
    assert op_types(simplified(flat_lookup, *random_array((2, 3, 5), np.int64))) == ["identity"]


def test_a_table_of_positions_stays_an_embedding():
    def function(x):
        rows = ops.constant(random_array((6, 2)))
        return ops.gather(rows, ops.iota(size=x.shape[0]), axis=0)

    assert op_types(simplified(function, np.zeros(4), dynamic=True)) == ["iota", "gather"]


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 0), (1, 1, 3)])
def test_indexing_by_a_mask_needs_no_coordinates(shape):
    model = parse("""g (float[a, b, c] x) => (y, z) {
        zero = Constant <value = float {0}> ()
        mask = Greater(x, zero)
        found = NonZero(mask)
        indices = Transpose(found)
        y = GatherND(x, indices)
        negated = Neg(y)
        z = ScatterND(x, indices, negated)
    }""")
    left = [name for name in op_types(irimport.convert(model)) if name != "reshape"]
    assert left == ["less", "nonzero", "gather", "neg", "scatter"]
    assert_matches_oracle(model, {"x": random_array(shape)})


def test_coordinates_in_a_smaller_mask_are_looked_up():
    model = parse("""g (float[a, b] x, bool[c, d] mask) => (y) {
        found = NonZero(mask)
        indices = Transpose(found)
        y = GatherND(x, indices)
    }""")
    assert_matches_oracle(model, {"x": random_array((3, 4)), "mask": np.eye(2, dtype=bool)})
