"""Tuples of indices, as the numbers of rows."""

from collections.abc import Sequence

from irimport import Dim, DType, Value, dims, ops


def merge_leading(x: Value, count: int) -> Value:
    """`x` with its first `count` axes as one."""
    return ops.reshape(x, shape=[dims.product(x.shape[:count]), *x.shape[count:]])


def row_numbers(indices: Value, sizes: Sequence[Dim]) -> Value:
    """The row-major position in a grid of `sizes` of each tuple in the last axis of `indices`."""
    if not sizes:
        return ops.full(indices.shape[:-1], 0, DType.INT64)
    if len(sizes) == 1:
        return ops.squeeze(indices, -1)
    # Looking an index up counts it from the start, and fails where it would reach another row.
    first, *rest = (
        ops.gather(
            ops.iota(size=size) * dims.product(sizes[axis + 1 :]),
            ops.squeeze(ops.narrow(indices, -1, axis, 1), -1),
            axis=0,
        )
        for axis, size in enumerate(sizes)
    )
    return sum(rest, first)
