"""Shapes that depend on sizes which may be known only at run time."""

from collections.abc import Sequence

from irimport import Dim, DType, OperandError, Value, dims, ops


def with_rest(data: Value, given: Sequence[Dim]) -> Sequence[Dim]:
    """A shape for the elements of `data`, in which a -1 takes up what is left."""
    if given.count(-1) > 1:
        raise OperandError("the shape has more than one -1")
    if all(dims.differ(dim, -1) for dim in given):
        return given
    known = dims.product(dims.if_zero(dim + 1, 1, dim) for dim in given)
    if known == 0:
        if -1 in given:
            raise OperandError("the shape has both a -1 and an empty dimension")
        return given
    # Beside an empty dimension a -1 has no one value. It stays, and so fails at run time.
    rest = dims.if_zero(known, -1, 0) if data.size == 0 else data.size // known
    return [dims.if_zero(dim + 1, rest, dim) for dim in given]


def without_ones(data: Value) -> Value:
    """`data` without any axis of size 1."""
    if all(dim == 1 or dims.differ(dim, 1) for dim in data.shape):
        return ops.reshape(data, shape=[dim for dim in data.shape if dim != 1])
    # The rank depends on run-time sizes. A stable sort brings those that stay to the front.
    shape = ops.shape_of(data)
    is_one = ops.cast(ops.equal(shape, 1), dtype=DType.INT64)
    kept = ops.gather(shape, ops.argsort(is_one, axis=0), axis=0)

    def with_rank(rank: int) -> list[Value]:
        return [ops.reshape(data, shape=ops.as_dims(ops.narrow(kept, 0, 0, rank)))]

    rank = data.rank - ops.as_dim(ops.reduce_sum(is_one, axes=[0]))
    return ops.switch(rank, range(data.rank + 1), with_rank, "the rank")[0]


def integer_range(start: Value, limit: Value, delta: Value) -> Value:
    """Python's `range` of three integer scalars, in their type."""
    first, end, step = map(ops.as_dim, (start, limit, delta))
    counts = ops.iota(size=dims.maximum(dims.ceil_div(end - first, step), 0))
    counts = counts if step == 1 else counts * step
    return ops.cast(counts if first == 0 else counts + first, dtype=start.dtype)
