"""Operators that read elements at given indices."""

from irimport import DType, NodeContext, OperandError, Value, attr, dims, ops
from irimport_mappings.common.indexing import merge_leading, row_numbers
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("Gather", to=ops.gather, axis=attr("axis"))


@rules.lower("GatherElements")
def gather_elements(data: Value, indices: Value, *, axis: int) -> Value:
    """Along the other axes the indices may cover only a part of the data."""
    if data.rank != indices.rank:
        raise OperandError(f"the indices {indices.type} must have the rank of the data {data.type}")
    others = sorted(set(range(data.rank)) - {ops.normalize_axis(axis, data.rank)})
    sizes, count = [indices.shape[other] for other in others], len(others)
    part = ops.strided_slice(data, axes=others, starts=[0] * count, sizes=sizes, steps=[1] * count)
    return ops.gather_along(part, indices, axis=axis)


@rules.lower("GatherND")
def gather_nd(data: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < min(data.rank, indices.rank):
        raise OperandError(f"batch_dims is {batch_dims}, but must be below the operands' ranks")
    batch = data.shape[:batch_dims]
    for have, want in zip(indices.shape, batch, strict=False):
        ops.require_equal(have, want, "the data and the indices must share their batch dimensions")

    def gathered(length: int) -> list[Value]:
        sizes = data.shape[batch_dims : batch_dims + length]
        rows = row_numbers(indices, sizes)
        if batch:
            starts = ops.iota(size=dims.product(batch)) * dims.product(sizes)
            rows = ops.gather(ops.iota(size=dims.product(sizes)), rows, axis=0)
            rows = rows + ops.reshape(starts, shape=[*batch, *[1] * (rows.rank - batch_dims)])
        return [ops.gather(merge_leading(data, batch_dims + length), rows, axis=0)]

    lengths = range(1, data.rank - batch_dims + 1)
    return ops.switch(indices.shape[-1], lengths, gathered, "the length of an index tuple")[0]


@rules.lower("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = merge_leading(x, x.rank) if axis is None else x
    return ops.gather(x, ops.nonzero(condition), axis=axis or 0)


@rules.lower("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int, node: NodeContext) -> Value:
    """A negative index counts from the end only since opset 11."""
    axis = ops.normalize_axis(axis, indices.rank + 1)
    count = ops.as_dim(ops.cast(depth, dtype=DType.INT64))
    chosen = ops.unsqueeze(ops.cast(indices, dtype=DType.INT64), axis)
    if node.version >= 11:
        chosen = ops.select(chosen < 0, chosen + count, chosen)
    classes = ops.unsqueeze(ops.iota(size=count), *range(1, chosen.rank - axis))
    off, on = ops.pieces(ops.reshape(values, shape=[2]), 0, [1, 1])
    return ops.select(ops.equal(chosen, classes), on, off)


@rules.lower("ReverseSequence")
def reverse_sequence(x: Value, sequence_lens: Value, *, batch_axis: int, time_axis: int) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise OperandError("the batch axis and the time axis must be the first two")
    batch, time = x.shape[batch_axis], x.shape[time_axis]
    lengths = ops.unsqueeze(ops.reshape(sequence_lens, shape=[batch]), time_axis)
    ops.require((lengths >= 0) & (lengths <= time), "a sequence length is out of range")
    steps = ops.unsqueeze(ops.iota(size=time), batch_axis)
    samples = ops.unsqueeze(ops.iota(size=batch), time_axis)
    steps = ops.select(steps < lengths, lengths - 1 - steps, steps)
    rows = steps * batch + samples if time_axis == 0 else samples * time + steps
    return ops.gather(merge_leading(x, 2), rows, axis=0)
