"""Regular parts of a tensor, and tensors with such a part replaced."""

from collections.abc import Callable, Sequence

from irimport import Dim, DType, RuleSet, Value, dims, ops
from irimport_mappings.aten.axes import along, axis_of, flat, with_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import converted
from irimport_mappings.common.axes import from_start
from irimport_mappings.common.slices import FAR, python_slice

rules = RuleSet("pt2")


def _extent(x: Value, dim: int, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim]:
    """Read from the shape, even a length that is written h - 2 is known not to be negative."""
    length = x.shape[dim] if dims.at_most(0, x.shape[dim]) else ops.as_dims(ops.shape_of(x))[dim]
    last = FAR if end is None or dims.at_most(FAR, end) else end
    return python_slice(length, 0 if start is None else start, last, step)


@lower(rules, "slice.Tensor slice_copy.Tensor")
def slice_(
    x: Value, *, dim: int, start: Dim | None = None, end: Dim | None = None, step: Dim
) -> Value:
    return ops.narrow(x, dim, *_extent(x, dim, start, end, step), step)


@lower(rules, "narrow narrow_copy")
def narrow(x: Value, *, dim: int, start: Dim, length: Dim) -> Value:
    return ops.narrow(x, dim, from_start(start, x.shape[dim]), length)


@lower(rules, "narrow.Tensor")
def narrow_at_tensor(x: Value, start: Value, *, dim: int, length: Dim) -> Value:
    return narrow(x, dim=dim, start=ops.as_dim(start), length=length)


@lower(rules, "select.int select_copy.int")
def select(x: Value, *, dim: int, index: Dim) -> Value:
    return ops.gather(x, ops.as_value(index), axis=dim)


@lower(rules, "slice_scatter")
def slice_scatter(
    x: Value, part: Value, *, dim: int, start: Dim | None = None, end: Dim | None = None, step: Dim
) -> Value:
    return _replaced(x, part, axis_of(x, dim), *_extent(x, dim, start, end, step), step)


@lower(rules, "select_scatter")
def select_scatter(x: Value, part: Value, *, dim: int, index: Dim) -> Value:
    axis = axis_of(x, dim)
    return _replaced(x, ops.unsqueeze(part, axis), axis, from_start(index, x.shape[axis]), 1, 1)


def _replaced(x: Value, part: Value, axis: int, first: Dim, count: Dim, step: Dim) -> Value:
    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    part = ops.broadcast(converted(part, x.dtype), shape=shape)
    if step != 1:
        rows = (ops.move_axis(each, axis, 0) for each in (x, part))
        places = ops.iota(size=count) * step + first
        return ops.move_axis(ops.scatter(next(rows), places, next(rows)), 0, axis)
    before = ops.narrow(x, axis, 0, first)
    after = ops.narrow(x, axis, first + count, x.shape[axis] - first - count)
    pieces = [each for each in (before, part, after) if each is part or each.shape[axis] != 0]
    return ops.reshape(ops.concat(*pieces, axis=axis), shape=x.shape)


def _written_through(view: Callable[[Value], Value], x: Value, part: Value) -> Value:
    """The same view of the elements' positions tells where each one of `part` goes."""
    places = view(ops.reshape(ops.iota(size=x.size), shape=x.shape))
    updates = ops.broadcast(converted(part, x.dtype), shape=places.shape)
    return ops.reshape(ops.scatter(flat(x), flat(places), flat(updates)), shape=x.shape)


@lower(rules, "diagonal diagonal_copy linalg_diagonal")
def diagonal_of(x: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    pair = ops.normalize_axes([dim1, dim2], x.rank)
    x = ops.transpose(x, perm=[*(axis for axis in range(x.rank) if axis not in pair), *pair])
    *lead, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    start = dims.if_zero(count, 0, row * columns + column)
    return ops.narrow(ops.reshape(x, shape=[*lead, rows * columns]), -1, start, count, columns + 1)


@lower(rules, "diagonal_scatter")
def diagonal_scatter(x: Value, part: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    return _written_through(lambda y: diagonal_of(y, offset=offset, dim1=dim1, dim2=dim2), x, part)


@lower(rules, "diag_embed")
def diag_embed(x: Value, *, offset: int, dim1: int, dim2: int) -> Value:
    pair, others = ops.normalize_axes([dim1, dim2], x.rank + 1), iter(x.shape)
    shape = [x.shape[-1] + abs(offset) if n in pair else next(others) for n in range(x.rank + 1)]
    return diagonal_scatter(ops.full(shape, 0, x.dtype), x, offset=offset, dim1=dim1, dim2=dim2)


@lower(rules, "diag")
def diag(x: Value, *, diagonal: int) -> Value:
    return (diag_embed if x.rank == 1 else diagonal_of)(x, offset=diagonal, dim1=0, dim2=1)


@lower(rules, "as_strided as_strided_copy prims::as_strided")
def as_strided(
    x: Value, *, size: Sequence[Dim], stride: Sequence[Dim], storage_offset: Dim | None = None
) -> Value:
    """The reader refuses a tensor whose elements do not lie in row-major order."""
    offset = 0 if storage_offset is None else storage_offset
    steps = [dims.product(size[axis + 1 :]) for axis in range(len(size))]
    if all(n == 1 or a == b for n, a, b in zip(size, stride, steps, strict=True)):
        return ops.reshape(ops.narrow(flat(x), 0, offset, dims.product(size)), shape=size)
    places = ops.as_value(offset)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + along(ops.iota(size=count) * step, axis, len(size))
    return ops.gather(flat(x), places, axis=0)


@lower(rules, "as_strided_scatter prims::as_strided_scatter")
def as_strided_scatter(
    x: Value,
    part: Value,
    *,
    size: Sequence[Dim],
    stride: Sequence[Dim],
    storage_offset: Dim | None = None,
) -> Value:
    def view(y: Value) -> Value:
        return as_strided(y, size=size, stride=stride, storage_offset=storage_offset)

    return _written_through(view, x, part)


@lower(rules, "unfold unfold_copy")
def unfold(x: Value, *, dimension: int, size: int, step: int) -> Value:
    if not x.rank:
        return ops.narrow(with_axis(x), 0, 0, size)
    axis = axis_of(x, dimension)
    starts = ops.iota(size=(x.shape[axis] - size) // step + 1) * step
    windows = ops.gather(x, ops.unsqueeze(starts, 1) + ops.iota(size=size), axis=axis)
    return ops.move_axis(windows, axis + 1, -1)


def _triangle(x: Value, keeps: Callable[[Value, Value], Value], diagonal: Dim) -> Value:
    rows, columns = (ops.iota(size=size) for size in x.shape[-2:])
    mask = keeps(columns, ops.unsqueeze(rows + diagonal, 1))
    return x & mask if x.dtype is DType.BOOL else ops.select(mask, x, 0)


@lower(rules, "tril")
def tril(x: Value, *, diagonal: Dim) -> Value:
    return _triangle(x, lambda column, edge: column <= edge, diagonal)


@lower(rules, "triu")
def triu(x: Value, *, diagonal: Dim) -> Value:
    return _triangle(x, lambda column, edge: column >= edge, diagonal)
