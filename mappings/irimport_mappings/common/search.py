"""Finding true and distinct elements."""

from irimport import DType, Value, dims, ops
from irimport_mappings.common.indexing import merge_leading


def coordinates_of(mask: Value) -> Value:
    """The int64 [rank, count] coordinates of the true elements, in row-major order."""
    rest = ops.unsqueeze(ops.nonzero(merge_leading(mask, mask.rank)), 0)
    if mask.rank == 0:
        return ops.narrow(rest, 0, 0, 0)
    coordinates = []
    for size in reversed(mask.shape[1:]):
        quotient = rest / dims.maximum(size, 1)
        coordinates.append(rest - quotient * size)
        rest = quotient
    return ops.concat(rest, *reversed(coordinates), axis=0)


def distinct(x: Value, axis: int, *, is_sorted: bool) -> list[Value]:
    """The distinct slices, where each first is, which of them each slice is, and their counts.

    Sorting brings equal slices together in runs. As in NumPy, one NaN equals another.
    """
    slices = ops.move_axis(x, axis, 0)
    count = slices.shape[0]
    rows = ops.reshape(slices, shape=[count, dims.product(slices.shape[1:])])
    order = _lexicographic_order(rows)
    opens_run = _differs_from_previous(ops.gather(rows, order, axis=0))
    firsts = ops.gather(order, ops.nonzero(opens_run), axis=0)
    runs = ops.cumsum(ops.cast(opens_run, dtype=DType.INT64), axis=0) - 1
    if not is_sorted:
        by_appearance = ops.argsort(firsts, axis=0)
        firsts = ops.gather(firsts, by_appearance, axis=0)
        runs = ops.gather(ops.argsort(by_appearance, axis=0), runs, axis=0)
    ones = ops.full([count], 1, DType.INT64)
    counts = ops.scatter_add(ops.full(firsts.shape, 0, DType.INT64), runs, ones)
    return [ops.gather(x, firsts, axis=axis), firsts, ops.scatter(ones, order, runs), counts]


def _lexicographic_order(rows: Value) -> Value:
    """The stable order of a matrix's rows: sorted by each column in turn, from the last."""
    count, width = rows.shape
    if width == 1:
        return ops.argsort(ops.squeeze(rows, 1), axis=0)

    def refine(done: Value, order: Value) -> list[Value]:
        keys = ops.gather(ops.gather(rows, -1 - done, axis=1), order, axis=0)
        return [ops.gather(order, ops.argsort(keys, axis=0), axis=0)]

    return ops.loop(width, [ops.iota(size=count)], refine)[0]


def _differs_from_previous(rows: Value) -> Value:
    here = ops.iota(size=rows.shape[0])
    previous = ops.gather(rows, here - 1, axis=0)
    same = ops.equal(rows, previous)
    if rows.dtype.is_float:
        same = same | (ops.is_nan(rows) & ops.is_nan(previous))
    return ops.reduce_max(~same, axes=[1]) | ops.equal(here, 0)
