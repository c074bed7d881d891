"""Sorting, searching and counting."""

from typing import Literal

from irimport import Dim, DType, RuleSet, Value, dims, ops
from irimport_mappings.aten.axes import axis_of, flat, with_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Operand, countable, promoted, truth
from irimport_mappings.common.search import coordinates_of, distinct

rules = RuleSet("pt2")


@lower(rules, "topk", ignore=["sorted"])
def topk(x: Value, *, k: Dim, dim: int, largest: bool) -> list[Value]:
    if not x.rank:
        return [x, ops.constant(0)]
    values, indices = ops.top_k(countable(x), k=k, axis=dim, largest=largest)
    return [ops.cast(values, dtype=x.dtype), indices]


@lower(rules, "sort sort.stable", ignore=["stable"])
def sort(x: Value, *, dim: int, descending: bool) -> list[Value]:
    return topk(x, k=with_axis(x).shape[dim], dim=dim, largest=descending)


@lower(rules, "argsort argsort.stable", ignore=["stable"])
def argsort(x: Value, *, dim: int, descending: bool) -> Value:
    return sort(x, dim=dim, descending=descending)[1]


def _at_rank(x: Value, dim: int, rank: Value, keepdim: bool) -> list[Value]:
    """The element that sorting brings to `rank`, which has size 1 along `dim`, and its position."""
    axis, sorted_ = axis_of(x, dim), sort(with_axis(x), dim=dim, descending=False)
    shape = [1 if each == axis else size for each, size in enumerate(sorted_[0].shape)]
    found = [ops.gather_along(v, ops.broadcast(rank, shape=shape), axis=axis) for v in sorted_]
    return found if keepdim and x.rank else [ops.squeeze(each, axis) for each in found]


@lower(rules, "kthvalue")
def kthvalue(x: Value, *, k: Dim, dim: int, keepdim: bool) -> list[Value]:
    return _at_rank(x, dim, ops.as_value(k - 1), keepdim)


def _median(x: Value, dim: int | None, keepdim: bool, *, skips_nan: bool) -> list[Value]:
    """The lower of the two in the middle. NaN is sorted to the end."""
    if dim is None:
        x, dim = flat(x), 0
    count = middle = ops.as_value(with_axis(x).shape[dim])
    if x.dtype.is_float:
        missing = ops.cast(ops.is_nan(with_axis(x)), dtype=DType.INT64)
        middle = count - ops.reduce_sum(missing, axes=[dim], keep=True)
    rank = ops.maximum(middle - 1, 0) / 2
    return _at_rank(
        x, dim, rank if skips_nan else ops.select(middle < count, middle, rank), keepdim
    )


@lower(rules, "median median.dim")
def median(x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return _median(x, dim, keepdim, skips_nan=False)


@lower(rules, "nanmedian nanmedian.dim")
def nanmedian(x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return _median(x, dim, keepdim, skips_nan=True)


@lower(rules, "searchsorted.Tensor searchsorted.Scalar", ignore=["sorter"])
def searchsorted(
    boundaries: Value,
    values: Operand,
    *,
    out_int32: bool,
    right: bool,
    side: Literal["left", "right"] | None = None,
) -> Value:
    """It counts the boundaries before each value, for which their order does not matter."""
    edges, x = promoted(boundaries, values)
    edges, x = ops.unsqueeze(edges, -2) if edges.rank > 1 else edges, ops.unsqueeze(x, -1)
    is_after = x < edges if right or side == "right" else x <= edges
    dtype = DType.INT32 if out_int32 else DType.INT64
    return ops.reduce_sum(ops.cast(~is_after, dtype=dtype), axes=[-1])


@lower(rules, "bucketize.Tensor bucketize.Scalar")
def bucketize(values: Operand, boundaries: Value, *, out_int32: bool, right: bool) -> Value:
    return searchsorted(boundaries, values, out_int32=out_int32, right=right)


@lower(rules, "nonzero argwhere")
def nonzero(x: Value) -> Value:
    return ops.transpose(coordinates_of(truth(x)), perm=(1, 0))


@lower(rules, "nonzero_numpy where")
def nonzero_tuple(x: Value) -> list[Value]:
    found = coordinates_of(truth(with_axis(x)))
    return [ops.gather(found, ops.constant(axis), axis=0) for axis in range(max(x.rank, 1))]


@lower(rules, "nonzero_static")
def nonzero_static(x: Value, *, size: Dim, fill_value: int) -> Value:
    found = nonzero(x)
    padded = ops.pad(found, fill_value, before=[0, 0], after=[size, 0])
    return ops.narrow(padded, 0, 0, size)


def _only_wanted(found: list[Value], inverse: bool, counts: bool) -> list[Value]:
    nothing = ops.full([0], 0, DType.INT64)
    return [found[0], found[1] if inverse else nothing, found[2] if counts else nothing]


@lower(rules, "_unique _unique2 unique_dim", ignore=["sorted"])
def unique(
    x: Value, *, dim: int | None = None, return_inverse: bool, return_counts: bool = False
) -> list[Value]:
    values, _, inverse, counts = distinct(flat(x) if dim is None else x, dim or 0, is_sorted=True)
    if dim is not None:
        return [values, inverse, counts]
    found = [values, ops.reshape(inverse, shape=x.shape), counts]
    return _only_wanted(found, return_inverse, return_counts)


@lower(rules, "unique_consecutive unique_dim_consecutive")
def unique_consecutive(
    x: Value, *, return_inverse: bool, return_counts: bool, dim: int | None = None
) -> list[Value]:
    source, axis = (flat(x), 0) if dim is None else (with_axis(x), axis_of(x, dim))
    here = ops.iota(size=source.shape[axis])
    changes = ~ops.equal(source, ops.gather(source, here - 1, axis=axis))
    others = [each for each in range(source.rank) if each != axis]
    opens = ops.reduce_max(changes, axes=others) | ops.equal(here, 0)
    firsts, runs = ops.nonzero(opens), ops.cumsum(ops.cast(opens, dtype=DType.INT64), axis=0) - 1
    counts = ops.scatter_add(firsts * 0, runs, ops.full(here.shape, 1, DType.INT64))
    values = ops.gather(source, firsts, axis=axis)
    if dim is not None:
        return [values, runs, counts]
    found = [values, ops.reshape(runs, shape=x.shape), counts]
    return _only_wanted(found, return_inverse, return_counts)


@lower(rules, "bincount")
def bincount(x: Value, weights: Value | None = None, *, minlength: Dim) -> Value:
    x = ops.cast(x, dtype=DType.INT64)
    ops.require(x >= 0, "bincount takes no negative number")
    size = dims.maximum(ops.as_dim(ops.reduce_max(ops.maximum(x, -1), axes=[0])) + 1, minlength, 0)
    if weights is not None and weights.dtype is not DType.FLOAT32:
        weights = ops.cast(weights, dtype=DType.FLOAT64)
    weights = weights or ops.full(x.shape, 1, DType.INT64)
    return ops.scatter_add(ops.full([size], 0, weights.dtype), x, weights)


@lower(rules, "histc")
def histc(x: Value, *, bins: int, min: float, max: float) -> Value:
    """Without a range, that of the elements counts."""
    x = flat(x)
    low, high = ops.constant(min, x.dtype), ops.constant(max, x.dtype)
    if min == max:
        if x.size != 0:
            low, high = ops.reduce_min(x, axes=[0]), ops.reduce_max(x, axes=[0])
        margin = ops.cast(ops.equal(low, high), dtype=x.dtype)
        low, high = low - margin, high + margin
    is_inside = (x >= low) & (x <= high)
    places = ops.cast(ops.select(is_inside, (x - low) * bins / (high - low), 0), dtype=DType.INT64)
    counted = ops.cast(is_inside, dtype=x.dtype)
    return ops.scatter_add(ops.full([bins], 0, x.dtype), ops.minimum(places, bins - 1), counted)
