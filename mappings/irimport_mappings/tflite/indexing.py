"""Operators that read or write elements at given indices."""

from collections.abc import Callable
from typing import Literal

from irimport import Dim, DType, NodeContext, OperandError, RuleSet, Value, dims, ops
from irimport_mappings.common.indexing import merge_leading, row_numbers
from irimport_mappings.tflite import blocks, hybrid, quantized_values

rules = RuleSet("tflite")


def _indices(x: Value) -> Value:
    return ops.cast(x, dtype=DType.INT64)


@rules.lower("GATHER")
def gather(x: Value, indices: Value, *, node: NodeContext, axis: int, batch_dims: int) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    count = batch_dims + indices.rank * (batch_dims < 0)
    if not 0 <= count <= min(axis, indices.rank):
        raise OperandError(f"batch_dims is {batch_dims}, which is beyond the axis or the indices")
    indices = indices if indices.dtype.bits >= 32 else _indices(indices)
    if count:
        batch, between, after = x.shape[:count], x.shape[count:axis], x.shape[axis + 1 :]
        own, rows = indices.shape[count:], dims.product(batch)
        table = ops.reshape(
            x, shape=[rows, dims.product(between), x.shape[axis], dims.product(after)]
        )
        chosen = ops.reshape(indices, shape=[rows, 1, dims.product(own), 1])
        chosen = ops.broadcast(chosen, shape=[*table.shape[:2], chosen.shape[2], table.shape[3]])
        y = ops.reshape(
            ops.gather_along(table, chosen, axis=2), shape=[*batch, *between, *own, *after]
        )
    else:
        y = ops.gather(x, indices, axis=axis)
    return ops.cast(y, dtype=quantized_values.result_dtype(node)) if x.dtype.is_integer else y


@rules.lower("GATHER_ND")
def gather_nd(x: Value, indices: Value) -> tuple[Value, ...]:
    def gathered(length: int) -> list[Value]:
        rows = row_numbers(_indices(indices), x.shape[:length])
        return [ops.gather(merge_leading(x, length), rows, axis=0)]

    return ops.switch(indices.shape[-1], range(x.rank + 1), gathered, "the length of an index")


@rules.lower("EMBEDDING_LOOKUP")
def embedding_lookup(
    ids: Value, table: Value, block_scales: Value | None = None, *, node: NodeContext
) -> Value:
    rows, dtype = ops.gather(table, ids, axis=0), quantized_values.result_dtype(node)
    if block_scales is not None:
        scales = ops.gather(blocks.by_row(block_scales, table), ids, axis=0)
        return ops.cast(blocks.dequantized(rows, scales), dtype=dtype)
    if not (table.dtype.is_integer and dtype.is_float):
        return ops.cast(rows, dtype=dtype)
    scales = hybrid.weight_scales(node, 1)
    if scales.rank:
        scales = ops.reshape(
            ops.gather(scales, ids, axis=0), shape=[*ids.shape, *[1] * (table.rank - 1)]
        )
    return ops.cast(hybrid.weight_steps(rows) * scales, dtype=dtype)


@rules.lower("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(
    ids: Value,
    indices: Value,
    dense_shape: Value,
    weights: Value,
    table: Value,
    *,
    combiner: Literal["SUM", "MEAN", "SQRTN"],
) -> Value:
    """The rows whose indices differ only in their last entry are combined."""
    grid = ops.as_dims(dense_shape)[:-1]
    buckets = row_numbers(_indices(ops.narrow(indices, 1, 0, len(grid))), grid)
    weights = ops.reshape(weights, shape=[weights.size, *[1] * (table.rank - 1)])
    total = _summed(ops.gather(table, ids, axis=0) * weights, buckets, dims.product(grid))
    if combiner != "SUM":
        norms = _summed(
            weights if combiner == "MEAN" else weights * weights, buckets, total.shape[0]
        )
        counts = _summed(ops.full(weights.shape, 1, DType.INT64), buckets, total.shape[0])
        total = total / ops.select(counts > 0, norms if combiner == "MEAN" else ops.sqrt(norms), 1)
    return ops.reshape(total, shape=[*grid, *table.shape[1:]])


@rules.lower("HASHTABLE_LOOKUP")
def hashtable_lookup(lookup: Value, keys: Value, values: Value) -> list[Value]:
    matches = ops.equal(ops.unsqueeze(lookup, 1), keys)
    hits = ops.reduce_max(matches, axes=[1])
    rows = ops.gather(values, ops.argmax(ops.cast(matches, dtype=DType.INT32), axis=1), axis=0)
    blank = ops.constant("" if values.dtype is DType.STRING else 0, values.dtype)
    found = ops.select(ops.reshape(hits, shape=[hits.size, *[1] * (values.rank - 1)]), rows, blank)
    return [found, ops.cast(hits, dtype=DType.UINT8)]


@rules.lower("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    is_on = ops.equal(ops.unsqueeze(_indices(indices), -1), ops.iota(size=ops.as_dim(depth)))
    return ops.select(
        ops.move_axis(is_on, -1, axis), *(ops.reshape(v, shape=()) for v in (on, off))
    )


def _summed(rows: Value, ids: Value, count: Dim) -> Value:
    """`count` rows, each the sum of those that have its number."""
    zeros = ops.full([count, *rows.shape[1:]], 0, rows.dtype)
    if rows.dtype is DType.BOOL:
        return ops.scatter_reduce(zeros, ids, rows, reduction="maximum")
    return ops.scatter_add(zeros, ids, rows)


@rules.lower("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    sizes = ops.as_dims(shape)
    grid = sizes[: len(sizes) + indices.rank - 1 - updates.rank]
    ops.require_equal(indices.shape[-1], len(grid), "the indices must fit the updates' rank")
    rows = row_numbers(_indices(indices), grid)
    total = _summed(
        merge_leading(updates, rows.rank), merge_leading(rows, rows.rank), dims.product(grid)
    )
    return ops.reshape(total, shape=sizes)


# LiteRT does not check the indices either.
@rules.lower("SPARSE_TO_DENSE", ignore="validate_indices")
def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    sizes = ops.as_dims(shape)
    tuples = indices if indices.rank == 2 else ops.reshape(indices, shape=[indices.size, 1])
    ops.require_equal(tuples.shape[1], len(sizes), "an index must have an entry for each axis")
    rows = row_numbers(_indices(tuples), sizes)
    dense = ops.broadcast(ops.reshape(default, shape=()), shape=[dims.product(sizes)])
    return ops.reshape(
        ops.scatter(dense, rows, ops.broadcast(values, shape=rows.shape)), shape=sizes
    )


@rules.lower("SEGMENT_SUM")
def segment_sum(x: Value, ids: Value) -> Value:
    count = ops.as_dim(ops.maximum(ops.reduce_max(ids, axes=[0]), -1) + 1)
    return _summed(x, ids, count)


def _unsorted(op_type: str, start: Callable[[DType], float], scatter: Callable[..., Value]) -> None:
    @rules.lower(op_type)
    def unsorted_segments(x: Value, ids: Value, count: Value) -> Value:
        """The rows of a negative id go to a last segment, which is dropped."""
        rows, ids, size = (
            merge_leading(x, ids.rank),
            merge_leading(ids, ids.rank),
            ops.as_dim(count),
        )
        ops.require(ids < size, "a segment's id is not below the number of segments")
        initial = ops.full([size + 1, *rows.shape[1:]], start(x.dtype), x.dtype)
        return ops.narrow(scatter(initial, ops.maximum(ids, -1), rows), 0, 0, size)


def _by(reduction: Literal["mul", "maximum", "minimum"]) -> Callable[..., Value]:
    return lambda *operands: ops.scatter_reduce(*operands, reduction=reduction)


_unsorted("UNSORTED_SEGMENT_SUM", lambda _: 0, ops.scatter_add)
_unsorted("UNSORTED_SEGMENT_PROD", lambda _: 1, _by("mul"))
_unsorted("UNSORTED_SEGMENT_MAX", lambda dtype: dtype.finite_range[0], _by("maximum"))
_unsorted("UNSORTED_SEGMENT_MIN", lambda dtype: dtype.finite_range[1], _by("minimum"))


def _is_diagonal(rows: Dim, columns: Dim) -> Value:
    return ops.equal(ops.unsqueeze(ops.iota(size=rows), 1), ops.iota(size=columns))


@rules.lower("MATRIX_DIAG")
def matrix_diag(diagonal: Value) -> Value:
    size = diagonal.shape[-1]
    return ops.select(_is_diagonal(size, size), ops.unsqueeze(diagonal, -1), 0)


@rules.lower("MATRIX_SET_DIAG")
def matrix_set_diag(x: Value, diagonal: Value) -> Value:
    rows, columns = x.shape[-2:]
    after = [*[0] * (diagonal.rank - 1), rows - diagonal.shape[-1]]
    column = ops.unsqueeze(ops.pad(diagonal, before=[0] * diagonal.rank, after=after), -1)
    return ops.select(_is_diagonal(rows, columns), column, x)
