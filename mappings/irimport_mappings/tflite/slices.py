"""Operators that cut regular pieces out of a tensor, or put one in."""

from irimport import Dim, DType, NodeContext, OperandError, RuleSet, Value, dims, ops
from irimport_mappings.common.axes import from_start, with_axes

rules = RuleSet("tflite")


def _cut(x: Value, cuts: list[tuple[Dim, Dim, Dim]]) -> Value:
    """`x` from a start, with a size and a step, along each axis."""
    starts, sizes, steps = zip(*cuts, strict=True) if cuts else ((), (), ())
    return ops.strided_slice(x, axes=range(x.rank), starts=starts, sizes=sizes, steps=steps)


@rules.lower("SLICE")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    rows = zip(x.shape, ops.as_dims(begin), ops.as_dims(size), strict=True)
    return _cut(
        x, [(start, dims.if_negative(n, length - start, n), 1) for length, start, n in rows]
    )


def _range(length: Dim, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim, Dim]:
    """Python's `start:end:step` as a start, a size and a step."""

    def going(first: Dim, last: Dim, low: Dim, high: Dim, sign: int) -> tuple[Dim, Dim]:
        first, last = (
            default
            if index is None
            else dims.minimum(dims.maximum(from_start(index, length), low), high)
            for index, default in ((start, first), (end, last))
        )
        size = dims.ceil_div(dims.maximum(sign * (last - first), 0), sign * step)
        return dims.maximum(first, 0), size

    if step == 0:
        raise OperandError("a stride is 0")
    forward, backward = going(0, length, 0, length, 1), going(length - 1, -1, -1, length - 1, -1)
    first, size = (dims.if_negative(step, b, f) for b, f in zip(backward, forward, strict=True))
    return first, size, step


@rules.lower("STRIDED_SLICE")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
    offset: bool,
) -> Value:
    """Each entry is one part of a NumPy index. With `offset`, an end counts from its start."""
    entries = list(zip(*map(ops.as_dims, (begin, end, strides)), strict=True))
    is_slicing = [not (ellipsis_mask | new_axis_mask) >> i & 1 for i in range(len(entries))]
    if sum(is_slicing) > x.rank:
        raise OperandError(f"has {sum(is_slicing)} indices for {x.type}")
    cuts: list[tuple[Dim, Dim, Dim]] = []
    shape: list[Dim] = []

    def keep_whole(until: int) -> None:
        shape.extend(x.shape[len(cuts) : until])
        cuts.extend((0, length, 1) for length in x.shape[len(cuts) : until])

    for index, (start, stop, step) in enumerate(entries):
        bit = 1 << index
        if ellipsis_mask & bit:
            keep_whole(x.rank - sum(is_slicing[index:]))
        elif new_axis_mask & bit:
            shape.append(1)
        elif shrink_axis_mask & bit:
            cuts.append((0 if begin_mask & bit else from_start(start, x.shape[len(cuts)]), 1, 1))
        else:
            length = x.shape[len(cuts)]
            first = None if begin_mask & bit else start
            stop = stop + _range(length, first, None, step)[0] if offset else stop
            cuts.append(_range(length, first, None if end_mask & bit else stop, step))
            shape.append(cuts[-1][1])
    keep_whole(x.rank)
    return ops.reshape(_cut(x, cuts), shape=shape)


def _pieces(x: Value, axis: Value, count: int, given: tuple[Dim, ...] | None) -> tuple[Value, ...]:
    def along(chosen: int) -> list[Value]:
        length = x.shape[chosen]
        sizes = given or (length // count,) * count
        rest = length - sum(dims.maximum(size, 0) for size in sizes)
        sizes = tuple(dims.if_negative(size, rest, size) for size in sizes)
        ops.require_equal(sum(sizes), length, "the pieces must add up to the whole")
        return list(ops.pieces(x, chosen, sizes))

    return ops.switch(from_start(ops.as_dim(axis), x.rank), range(x.rank), along, "the axis")


def _check_count(node: NodeContext, count: int) -> None:
    if node.output_count != count or count < 1:
        raise OperandError(f"has {node.output_count} outputs for {count} pieces")


@rules.lower("SPLIT")
def split(axis: Value, x: Value, *, node: NodeContext, num_splits: int) -> tuple[Value, ...]:
    _check_count(node, num_splits)
    return _pieces(x, axis, num_splits, None)


@rules.lower("SPLIT_V")
def split_v(
    x: Value, sizes: Value, axis: Value, *, node: NodeContext, num_splits: int
) -> tuple[Value, ...]:
    _check_count(node, num_splits)
    return _pieces(x, axis, num_splits, ops.as_dims(ops.reshape(sizes, shape=[num_splits])))


@rules.lower("UNPACK")
def unpack(x: Value, *, node: NodeContext, num: int, axis: int) -> list[Value]:
    _check_count(node, num)
    ops.require_equal(x.shape[axis], num, "the axis must have an element for each output")
    return [ops.squeeze(ops.narrow(x, axis, index, 1), axis) for index in range(num)]


@rules.lower("REVERSE_V2")
def reverse(x: Value, axes: Value) -> Value:
    return with_axes(axes, x.rank, lambda chosen: ops.flip(x, *chosen))


@rules.lower("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    def along(vector: Value, axis: int) -> Value:
        return ops.reshape(
            vector, shape=[vector.size if each == axis else 1 for each in range(x.rank)]
        )

    seq_dim, batch_dim = ops.normalize_axes([seq_dim, batch_dim], x.rank)
    steps = along(ops.iota(size=x.shape[seq_dim]), seq_dim)
    ends = along(ops.cast(lengths, dtype=DType.INT64), batch_dim)
    sources = ops.broadcast(ops.select(steps < ends, ends - 1 - steps, steps), shape=x.shape)
    return ops.gather_along(x, sources, axis=seq_dim)


@rules.lower("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, start: Value) -> Value:
    """A start is moved as far as it must be for the update to fit."""
    room = [whole - part for whole, part in zip(x.shape, update.shape, strict=True)]
    pairs = zip(ops.as_dims(start), room, strict=True)
    before = [
        0 if most == 0 else dims.minimum(dims.maximum(first, 0), most) for first, most in pairs
    ]
    after = [most - first for most, first in zip(room, before, strict=True)]
    inside = ops.full(
        [1 if most == 0 else n for most, n in zip(room, update.shape, strict=True)], 1, DType.BOOL
    )
    is_new, new = (ops.pad(v, before=before, after=after) for v in (inside, update))
    return ops.select(is_new, new, x)
