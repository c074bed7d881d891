"""Writing elements at given indices."""

from typing import Literal, TypeAlias

from irimport import DType, NodeContext, RuleSet, Value, ops
from irimport_mappings.aten.arithmetic import add, floor_divide, scaled
from irimport_mappings.aten.axes import axis_of, flat, with_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.indexing import as_indices, gather, selection
from irimport_mappings.aten.promotion import Number, Operand, converted, countable, truth

rules = RuleSet("pt2")

Reduction: TypeAlias = Literal["sum", "add", "prod", "multiply", "mean", "amax", "amin"]

_COMBINED_BY: dict[str, Literal["mul", "maximum", "minimum"]] = {
    "prod": "mul",
    "multiply": "mul",
    "amax": "maximum",
    "amin": "minimum",
}


def written_rows(
    table: Value, rows: Value, updates: Value, reduce: Reduction | None, include_self: bool = True
) -> Value:
    """`table` with `updates` in `rows`, or combined with what is there."""
    if reduce is None:
        return ops.scatter(table, rows, updates)
    dtype, table, updates = table.dtype, countable(table), countable(updates)
    if not include_self and reduce in ("amax", "amin"):
        table = ops.scatter(table, rows, updates)  # Counting one of them twice changes nothing.
    elif not include_self:
        neutral = ops.full(updates.shape, int(reduce in _COMBINED_BY), table.dtype)
        table = ops.scatter(table, rows, neutral)
    if reduce in _COMBINED_BY:
        return ops.cast(
            ops.scatter_reduce(table, rows, updates, reduction=_COMBINED_BY[reduce]), dtype=dtype
        )
    table = ops.scatter_add(table, rows, updates)
    if reduce == "mean":
        column = [1] * (table.rank - 1)
        own = ops.full([table.shape[0], *column], int(include_self), DType.INT64)
        counts = ops.scatter_add(own, rows, ops.full([rows.size, *column], 1, DType.INT64))
        counts = ops.cast(ops.maximum(counts, 1), dtype=table.dtype)
        table = table / counts if dtype.is_float else floor_divide(table, counts)
    return ops.cast(table, dtype=dtype)


def _written_along(
    x: Value, axis: int, rows: Value, updates: Value, reduce: Reduction | None, own: bool = True
) -> Value:
    """The inverse of `ops.gather(x, rows, axis=axis)`, to whose shape `updates` broadcast."""
    lead, rest = x.shape[:axis], x.shape[axis + 1 :]
    shape = [*lead, *rows.shape, *rest]
    updates = ops.squeeze(converted(updates, x.dtype), *range(updates.rank - len(shape)))
    updates = ops.reshape(ops.broadcast(updates, shape=shape), shape=[*lead, rows.size, *rest])
    table, updates = (ops.move_axis(each, axis, 0) for each in (x, updates))
    return ops.move_axis(written_rows(table, as_indices(flat(rows)), updates, reduce, own), 0, axis)


@lower(rules, "index_put _unsafe_index_put")
def index_put(x: Value, values: Value, *indices: Value | None, accumulate: bool) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    (axis, mask), *others = given
    if not others and mask.dtype is DType.BOOL and values.rank <= x.rank - axis - mask.rank:
        # Each selected part gets the same values, so no size depends on the mask.
        mask = ops.reshape(mask, shape=[*mask.shape, *[1] * (x.rank - axis - mask.rank)])
        values = converted(values, x.dtype)
        return ops.select(mask, add(x, values) if accumulate else values, x)
    chosen = selection(x, indices)
    reduce: Reduction | None = "sum" if accumulate else None
    table = _written_along(chosen.table(x), chosen.axis, chosen.rows, values, reduce)
    return chosen.restored(table, x)


@lower(rules, "put")
def put(x: Value, indices: Value, source: Value, *, accumulate: bool) -> Value:
    table = _written_along(flat(x), 0, flat(indices), flat(source), "sum" if accumulate else None)
    return ops.reshape(table, shape=x.shape)


@lower(rules, "index_reduce index_copy index_fill.int_Tensor index_fill.int_Scalar")
def index_reduce(
    x: Value,
    indices: Value,
    source: Operand,
    *,
    dim: int,
    reduce: Reduction | None = None,
    include_self: bool = True,
) -> Value:
    updates = converted(source, x.dtype)
    y = _written_along(with_axis(x), axis_of(x, dim), flat(indices), updates, reduce, include_self)
    return ops.reshape(y, shape=x.shape)


@lower(rules, "index_add")
def index_add(x: Value, indices: Value, source: Value, alpha: Number, *, dim: int) -> Value:
    return index_reduce(x, indices, scaled(source, alpha, x.dtype), dim=dim, reduce="sum")


@lower(rules, "scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def scatter(
    x: Value,
    indices: Value,
    source: Operand,
    *,
    dim: int,
    reduce: Reduction | None = None,
    include_self: bool = True,
) -> Value:
    """The indices may cover only the start of the source."""
    if indices.size == 0:
        return x
    updates = converted(source, x.dtype)
    for axis, size in enumerate(indices.shape[: updates.rank]):
        updates = ops.narrow(updates, axis, 0, size)
    if not indices.rank and updates.rank:
        updates = ops.gather(updates, ops.constant(0), axis=0)
    places = gather(ops.reshape(ops.iota(size=x.size), shape=x.shape), indices, dim=dim)
    return ops.reshape(
        _written_along(flat(x), 0, places, updates, reduce, include_self), shape=x.shape
    )


@lower(rules, "scatter_add")
def scatter_add(x: Value, indices: Value, source: Value, *, dim: int) -> Value:
    return scatter(x, indices, source, dim=dim, reduce="sum")


@lower(rules, "masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    """The n-th selected element takes the n-th of `source`, and all others a spare zero."""
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    chosen = flat(ops.broadcast(truth(mask), shape=shape))
    counted = ops.cast(chosen, dtype=DType.INT64)
    supply = ops.pad(flat(source), before=[1], after=[0])
    taken = ops.gather(supply, ops.cumsum(counted, axis=0) * counted, axis=0)
    return ops.select(truth(mask), ops.reshape(taken, shape=shape), x)


@lower(rules, "embedding", ignore=["padding_idx"])
def embedding(weight: Value, indices: Value) -> Value:
    return ops.gather(weight, indices, axis=0)


@lower(rules, "embedding_bag embedding_bag.padding_idx _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    shares: Value | None = None,
    *,
    node: NodeContext,
    mode: int,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> list[Value]:
    """The modes are sum, mean and max. The further results serve only the backward pass."""
    bags, count = offsets.shape[0] - include_last_offset, indices.shape[0]
    starts = ops.scatter_add(
        ops.full([count + 1], 0, DType.INT64), offsets, ops.full(offsets.shape, 1, DType.INT64)
    )
    owners = ops.narrow(ops.cumsum(starts, axis=0), 0, 0, count) - 1
    is_core = node.source.op_type.startswith("_")  # There, a negative number means no padding.
    if padding_idx is not None and not (is_core and padding_idx < 0):
        owners = ops.select(ops.equal(indices, padding_idx % weight.shape[0]), bags, owners)
    rows = ops.gather(weight, indices, axis=0)
    rows = rows * ops.unsqueeze(shares, 1) if shares else rows
    zeros = ops.full(
        [bags + 1, weight.shape[1]], 0, weight.dtype
    )  # The last row takes the padding.
    reductions: list[Reduction] = ["sum", "mean", "amax"]
    pooled = written_rows(zeros, owners, rows, reductions[mode], include_self=mode == 0)
    return [ops.narrow(pooled, 0, 0, bags)]
