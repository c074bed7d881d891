"""Slices that an exporter has written with computed indices.

transformers reads its padding mask as `mask[arange(batch)[:, None], arange(length)]`, and PyTorch
exports `x[..., 0] = y` as a scatter to every position of that column.
"""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import Value
from irimport.core.progressions import Block, block_of, difference, is_progression, sliced_operand
from irimport.core.views import viewed
from irimport.ir import DType, dims
from irimport.passes.rewrite.expressions import any_call, call, var
from irimport.passes.rewrite.pattern import rewrite

X, Y = var("x"), var("y")


def _is_stored(value: Value) -> bool:
    source = viewed(value, [ops.cast, ops.dequantize])
    return source.initializer is not None and (
        source is value or source.is_weight or source.size != 1
    )


def gathered_block(x: Value, indices: Value, axis: int) -> Block | None:
    """What a gather takes, if that is better written as a slice.

    A lookup in a stored table stays, being an embedding, and so does one that costs no more.
    """
    if _is_stored(x) or (block := block_of(indices, x.shape[axis])) is None:
        return None
    if block.is_whole:
        return block
    is_computed = indices.rank > 0 and not _is_stored(indices)
    fits = block.stays_in_rows and (block.start == 0 or block.fits_width)
    # A slice of other indices would only hide them from the gather that they are for.
    return block if is_computed and fits and not is_progression(x) else None


def scattered_block(x: Value, indices: Value) -> Block | None:
    """What a scatter replaces, if that is better written with slices."""
    block = None if _is_stored(indices) else block_of(indices, x.shape[0])
    return block if block and block.rows == block.height and block.fits_width else None


@rewrite(call(ops.gather, X, var("indices"), axis=var("axis")).named("y"))
def gathered_slice(x: Value, indices: Value, axis: int, y: Value) -> Value | None:
    """The first rows, and some columns of those."""
    if (block := gathered_block(x, indices, axis)) is None:
        return None
    if block.is_whole:
        return ops.reshape(x, shape=y.shape)
    height, width, rows, start, count, _ = block
    # Where there are too few rows or columns the last reshape fails, as the gather did.
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if height != 1:
        x = ops.reshape(x, shape=[*before, height, width, *after])
        x, axis = ops.narrow(x, axis, 0, dims.minimum(rows, height)), axis + 1
    return ops.reshape(ops.narrow(x, axis, start, dims.minimum(count, width)), shape=y.shape)


@rewrite(call(ops.scatter, X, var("indices"), Y))
def scattered_slice(x: Value, indices: Value, y: Value) -> Value | None:
    """The updates, between what lies before and after them."""
    if (block := scattered_block(x, indices)) is None:
        return None
    _, width, rows, start, count, _ = block
    source, outer = _unflattened(x), [rows] * (rows != 1)
    for axis in range(source.rank - x.rank + 1):  # The axes that the model had are the plainest.
        if (
            source.shape[axis:] == (width, *x.shape[1:])
            and dims.product(source.shape[:axis]) == rows
        ):
            outer = list(source.shape[:axis])
    matrix = ops.reshape(x, shape=[*outer, width, *x.shape[1:]])
    axis, end = len(outer), start + count
    pieces = (
        ops.narrow(matrix, axis, 0, start),
        ops.reshape(y, shape=[*outer, count, *x.shape[1:]]),
        ops.narrow(matrix, axis, end, width - end),
    )
    joined = ops.concat(*(piece for piece in pieces if piece.shape[axis] != 0), axis=axis)
    return ops.reshape(joined, shape=x.shape)


def _unflattened(x: Value) -> Value:
    node = x.producer
    source = node.inputs[0] if node and node.op is ops.reshape else None
    return source if source and source.has_rank else x


@rewrite((call(ops.less, X, Y) | call(ops.less_equal, X, Y)).named("result"))
def settled_comparison(x: Value, y: Value, result: Value) -> Value | None:
    """One that holds at every position or at none, as `arange(n) >= 0` does."""
    if x.dtype is not DType.INT64 or not (gap := difference(y, x, result.shape)):
        return None
    least = int(result.producer is not None and result.producer.op is ops.less)
    if gap.at_least(least) or gap.scaled(-1).at_least(1 - least):
        return ops.full(result.shape, gap.at_least(least), DType.BOOL)
    return None


@rewrite(any_call(ops.strided_slice, X).named("y"), shared=True)
def slice_of_concat(y: Value) -> Value | None:
    """One of the operands, as where indices are stacked and then taken apart again."""
    return None if y.producer is None else sliced_operand(y.producer)


INDICES = (gathered_slice, scattered_slice, settled_comparison, slice_of_concat)
