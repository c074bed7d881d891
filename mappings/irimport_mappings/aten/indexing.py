"""Reading elements at given indices."""

from collections.abc import Sequence

import attrs

from irimport import Dim, DType, RuleSet, Value, dims, ops
from irimport_mappings.aten.axes import axis_of, flat, with_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import truth
from irimport_mappings.common.search import coordinates_of

rules = RuleSet("pt2")


def as_indices(x: Value) -> Value:
    """`x` in a type that the core's indices have."""
    return x if x.dtype is DType.INT32 else ops.cast(x, dtype=DType.INT64)


@attrs.frozen
class Selection:
    """What advanced indexing selects: `rows` along `axis` of a table.

    The table is the tensor transposed by `perm`, with the indexed axes merged into one.
    """

    perm: Sequence[int]
    axis: int
    count: int
    rows: Value

    def table(self, x: Value) -> Value:
        """That of `x`."""
        x, end = ops.transpose(x, perm=self.perm), self.axis + self.count
        merged = dims.product(x.shape[self.axis : end])
        return ops.reshape(x, shape=[*x.shape[: self.axis], merged, *x.shape[end:]])

    def restored(self, table: Value, x: Value) -> Value:
        """A table in the shape of `x`."""
        moved = ops.reshape(table, shape=[x.shape[axis] for axis in self.perm])
        return ops.transpose(moved, perm=[self.perm.index(axis) for axis in range(x.rank)])


def selection(x: Value, indices: Sequence[Value | None]) -> Selection:
    """As in NumPy, indexed axes that are not neighbours move to the front."""
    by_axis: dict[int, Value] = {}
    first = 0
    for index in indices:
        is_mask = index is not None and index.dtype in (DType.BOOL, DType.UINT8)
        if index is not None and is_mask:
            for offset, size in enumerate(index.shape):
                ops.require_equal(size, x.shape[first + offset], "a mask must fit the tensor")
            if index.rank and sum(each is not None for each in indices) == 1:
                return Selection(range(x.rank), first, index.rank, ops.nonzero(flat(truth(index))))
            found = coordinates_of(truth(index))
            by_axis |= {
                first + n: ops.gather(found, ops.constant(n), axis=0) for n in range(index.rank)
            }
        elif index is not None:
            by_axis[first] = as_indices(index)
        first += index.rank if index is not None and is_mask else 1
    axes = list(by_axis)
    if len(axes) == 1:
        return Selection(range(x.rank), axes[0], 1, by_axis[axes[0]])
    # Looking an index up counts it from the start, and fails where it would reach another row.
    rows = [
        ops.gather(
            ops.iota(size=x.shape[axis]) * dims.product(x.shape[n] for n in axes if n > axis),
            index,
            axis=0,
        )
        for axis, index in by_axis.items()
    ]
    if axes[-1] - axes[0] < len(axes):
        return Selection(range(x.rank), axes[0], len(axes), sum(rows[1:], rows[0]))
    perm = [*axes, *(axis for axis in range(x.rank) if axis not in by_axis)]
    return Selection(perm, 0, len(axes), sum(rows[1:], rows[0]))


@lower(rules, "index.Tensor _unsafe_index.Tensor")
def index(x: Value, *indices: Value | None) -> Value:
    if not any(indices):
        return x
    chosen = selection(x, indices)
    return ops.gather(chosen.table(x), chosen.rows, axis=chosen.axis)


@lower(rules, "index_select")
def index_select(x: Value, indices: Value, *, dim: int) -> Value:
    return ops.gather(x, as_indices(flat(indices)), axis=dim) if x.rank else x


@lower(rules, "gather")
def gather(x: Value, indices: Value, *, dim: int) -> Value:
    """Along the other axes, the indices may cover only the start of `x`."""
    if indices.size == 0:
        return ops.full(indices.shape, 0, x.dtype)
    axis, x, places = axis_of(x, dim), with_axis(x), as_indices(with_axis(indices))
    for other, size in enumerate(places.shape):
        if other != axis and size != x.shape[other]:
            x = ops.narrow(x, other, 0, size)
    return ops.reshape(ops.gather_along(x, places, axis=axis), shape=indices.shape)


@lower(rules, "take")
def take(x: Value, indices: Value) -> Value:
    return ops.gather(flat(x), indices, axis=0)


@lower(rules, "take_along_dim")
def take_along_dim(x: Value, indices: Value, *, dim: int | None = None) -> Value:
    if dim is None:
        return take(x, flat(indices))
    axis = axis_of(x, dim)
    others = (([*v.shape[:axis], 1, *v.shape[axis + 1 :]]) for v in (x, indices))
    common = ops.broadcast_shapes(*others)
    x, indices = (
        ops.broadcast(v, shape=[*common[:axis], v.shape[axis], *common[axis + 1 :]])
        for v in (x, indices)
    )
    return ops.gather_along(x, indices, axis=axis)


@lower(rules, "masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    x, mask = (flat(ops.broadcast(each, shape=shape)) for each in (x, mask))
    return ops.gather(x, ops.nonzero(truth(mask)), axis=0)


@lower(rules, "one_hot")
def one_hot(x: Value, *, num_classes: int) -> Value:
    count: Dim = num_classes
    if num_classes == -1:
        count = ops.as_dim(ops.reduce_max(x, axes=range(x.rank))) + 1
    return ops.cast(ops.equal(ops.unsqueeze(x, -1), ops.iota(size=count)), dtype=DType.INT64)
