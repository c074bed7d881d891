"""Operators that write elements at given indices."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from irimport import Dim, DType, OperandError, Value, dims, ops
from irimport_mappings.common.indexing import merge_leading, row_numbers
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.indexing import gather_elements

rules = new_family()

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


@rules.lower("Scatter")
def scatter(data: Value, indices: Value, updates: Value, *, axis: int) -> Value:
    return scatter_elements(data, indices, updates, axis=axis)


@rules.lower("ScatterElements")
def scatter_elements(
    data: Value, indices: Value, updates: Value, *, axis: int, reduction: Reduction = "none"
) -> Value:
    numbered = ops.reshape(ops.iota(size=data.size), shape=data.shape)
    return _write(
        data, data.rank, gather_elements(numbered, indices, axis=axis), updates, reduction
    )


@rules.lower("ScatterND")
def scatter_nd(
    data: Value, indices: Value, updates: Value, *, reduction: Reduction = "none"
) -> Value:
    length = data.rank + indices.rank - 1 - updates.rank
    if not 0 <= length <= data.rank:
        raise OperandError(f"updates {updates.type} do not fit {data.type} at {indices.type}")
    ops.require_equal(indices.shape[-1], length, "the index tuples must fit the updates' rank")
    return _write(data, length, row_numbers(indices, data.shape[:length]), updates, reduction)


@rules.lower("TensorScatter")
def tensor_scatter(
    past_cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Value:
    axis = ops.normalize_axis(axis, past_cache.rank)
    if axis == 0:
        raise OperandError("the sequence axis cannot be the batch axis")
    lanes, capacity, count = past_cache.shape[:axis], past_cache.shape[axis], update.shape[axis]
    _require_shape(update, (*lanes, count, *past_cache.shape[axis + 1 :]))
    firsts = write_indices or ops.full(lanes[:1], 0, DType.INT64)
    steps = ops.iota(size=count) + ops.reshape(firsts, shape=[lanes[0], *[1] * axis])
    if mode == "linear":
        ops.require((steps >= 0) & (steps < capacity), "the update does not fit into the cache")
        return ops.update_cache(past_cache, update, firsts, axis=axis)
    ops.require(ops.as_value(count) <= capacity, "the update exceeds the cache")
    steps = ops.mod(steps, capacity)
    starts = ops.reshape(ops.iota(size=dims.product(lanes)) * capacity, shape=[*lanes, 1])
    return _write(past_cache, axis + 1, starts + steps, update, "none")


def _write(data: Value, count: int, rows: Value, updates: Value, reduction: Reduction) -> Value:
    """`data` with `updates` at `rows`, which number the slices of its first `count` axes."""
    _require_shape(updates, (*rows.shape, *data.shape[count:]))
    table = merge_leading(data, count)
    updates = ops.reshape(updates, shape=[rows.size, *table.shape[1:]])
    rows = merge_leading(rows, rows.rank)
    if data.dtype is DType.BOOL and reduction in ("add", "mul"):
        reduction = "max" if reduction == "add" else "min"
    if reduction == "none":
        table = ops.scatter(table, rows, updates)
    elif reduction == "add":
        table = ops.scatter_add(table, rows, updates)
    elif reduction == "mean":
        table = _scatter_mean(table, rows, updates)
    else:
        table = ops.scatter_reduce(table, rows, updates, reduction=_COMBINED_BY[reduction])
    return ops.reshape(table, shape=data.shape)


_COMBINED_BY: dict[str, Literal["mul", "maximum", "minimum"]] = {
    "mul": "mul",
    "max": "maximum",
    "min": "minimum",
}


def _require_shape(updates: Value, shape: Sequence[Dim]) -> None:
    if updates.rank != len(shape):
        raise OperandError(f"the updates {updates.type} must have rank {len(shape)}")
    for have, want in zip(updates.shape, shape, strict=True):
        ops.require_equal(have, want, "the shape of the updates must fit the indices and the data")


def _scatter_mean(table: Value, rows: Value, updates: Value) -> Value:
    """A mean is in range even where the sum is not, so terms are divided before they add up."""
    dtype = table.dtype
    if not (dtype.is_float or dtype.is_integer):
        raise OperandError(f"a mean does not apply to {dtype}")
    wide = dtype.widened if dtype.is_float or dtype.bits == 64 else DType.INT64
    table, updates = ops.cast(table, dtype=wide), ops.cast(updates, dtype=wide)
    ones = [ops.full([x.shape[0], *[1] * (x.rank - 1)], 1, DType.INT64) for x in (table, updates)]
    counts = ops.cast(ops.scatter_add(ones[0], rows, ones[1]), dtype=wide)
    shares = ops.gather(counts, rows, axis=0)
    quotients = ops.scatter_add(table / counts, rows, updates / shares)
    if dtype.is_float:
        total = ops.scatter_add(table, rows, updates)
        mean = ops.select(ops.absolute(total) < math.inf, total / counts, quotients)
    else:
        rest = ops.scatter_add(ops.rem(table, counts), rows, ops.rem(updates, shares))
        mean = quotients + (rest - ops.mod(rest, counts)) / counts
    return ops.cast(mean, dtype=dtype)
