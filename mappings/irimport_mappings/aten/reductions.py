"""Reductions and running totals."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from irimport import DType, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.axes import axis_of, flat, reduced_axes, with_axis
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.functions import absolute
from irimport_mappings.aten.joins import cat
from irimport_mappings.aten.promotion import converted, countable, floats, is_complex, truth
from irimport_mappings.common.complex_numbers import complex_of, parts_of

rules = RuleSet("pt2")

Axes: TypeAlias = Sequence[int] | None


def _summable(x: Value, dtype: DType | None) -> Value:
    """Bools and integers add up as int64."""
    is_exact = x.dtype is DType.BOOL or x.dtype.is_integer
    return converted(x, dtype or (DType.INT64 if is_exact else None))


def _in_type(reduce: Callable[[Value], Value], x: Value) -> Value:
    if is_complex(x.dtype):
        return complex_of(*map(reduce, parts_of(x)))
    return ops.cast(reduce(countable(x)), dtype=x.dtype)


@lower(rules, "sum sum.dim_IntList")
def sum_(x: Value, *, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    axes = reduced_axes(x, dim)
    return _in_type(lambda y: ops.reduce_sum(y, axes=axes, keep=keepdim), _summable(x, dtype))


@lower(rules, "mean mean.dim")
def mean(x: Value, *, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    axes = reduced_axes(x, dim)
    return _in_type(lambda y: ops.reduce_mean(y, axes=axes, keep=keepdim), converted(x, dtype))


@lower(rules, "prod prod.dim_int")
def prod(x: Value, *, dim: Axes = None, keepdim: bool = False, dtype: DType | None = None) -> Value:
    x = _summable(x, dtype)
    total = ops.reduce_prod(countable(x), axes=reduced_axes(x, dim), keep=keepdim)
    return ops.cast(total, dtype=x.dtype)


@lower(rules, "amax max")
def amax(x: Value, *, dim: Axes = None, keepdim: bool = False) -> Value:
    return ops.reduce_max(x, axes=reduced_axes(x, dim), keep=keepdim)


@lower(rules, "amin min")
def amin(x: Value, *, dim: Axes = None, keepdim: bool = False) -> Value:
    return ops.reduce_min(x, axes=reduced_axes(x, dim), keep=keepdim)


@lower(rules, "aminmax")
def aminmax(x: Value, *, dim: Axes = None, keepdim: bool) -> list[Value]:
    return [each(x, dim=dim, keepdim=keepdim) for each in (amin, amax)]


def _logical(reduce: Callable[..., Value], x: Value, dim: Axes, keepdim: bool) -> Value:
    """Here an empty list of axes is none. A uint8 stays one."""
    y = reduce(truth(x), axes=() if dim == () else reduced_axes(x, dim), keep=keepdim)
    return ops.cast(y, dtype=x.dtype) if x.dtype is DType.UINT8 else y


@lower(rules, "any any.dim any.dims _is_any_true")
def any_(x: Value, *, dim: Axes = None, keepdim: bool = False) -> Value:
    return _logical(ops.reduce_max, x, dim, keepdim)


@lower(rules, "all all.dim all.dims _is_all_true")
def all_(x: Value, *, dim: Axes = None, keepdim: bool = False) -> Value:
    return _logical(ops.reduce_min, x, dim, keepdim)


@lower(rules, "count_nonzero count_nonzero.dim_IntList")
def count_nonzero(x: Value, *, dim: Axes = None) -> Value:
    return sum_(truth(x), dim=dim)


def _position(find: Callable[..., Value], x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None or not x.rank:
        return ops.reshape(find(flat(countable(x)), axis=0), shape=[1] * x.rank * keepdim)
    return find(countable(x), axis=dim, keep=keepdim)


@lower(rules, "argmax")
def argmax(x: Value, *, dim: int | None = None, keepdim: bool) -> Value:
    return _position(ops.argmax, x, dim, keepdim)


@lower(rules, "argmin")
def argmin(x: Value, *, dim: int | None = None, keepdim: bool) -> Value:
    return _position(ops.argmin, x, dim, keepdim)


@lower(rules, "max.dim")
def max_dim(x: Value, *, dim: int, keepdim: bool) -> list[Value]:
    return [amax(x, dim=[dim], keepdim=keepdim), argmax(x, dim=dim, keepdim=keepdim)]


@lower(rules, "min.dim")
def min_dim(x: Value, *, dim: int, keepdim: bool) -> list[Value]:
    return [amin(x, dim=[dim], keepdim=keepdim), argmin(x, dim=dim, keepdim=keepdim)]


@lower(rules, "var_mean var_mean.dim var_mean.correction var var.dim var.correction")
@ops.widened
def var_mean(
    x: Value,
    *,
    dim: Axes = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Value]:
    axes, lost = reduced_axes(x, dim), float(unbiased) if correction is None else correction
    centre = ops.reduce_mean(x, axes=axes, keep=True)
    squares = (deviations := x - centre) * deviations
    if lost:
        count = ops.as_value(dims.product(x.shape[axis] for axis in axes), x.dtype)
        variance = ops.reduce_sum(squares, axes=axes, keep=keepdim) / ops.maximum(count - lost, 0)
    else:
        variance = ops.reduce_mean(squares, axes=axes, keep=keepdim)
    return [variance, ops.reshape(centre, shape=variance.shape)]


@lower(rules, "std_mean std_mean.dim std_mean.correction std std.dim std.correction")
@ops.widened
def std_mean(
    x: Value,
    *,
    dim: Axes = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Value]:
    variance, centre = var_mean(
        x, dim=dim, unbiased=unbiased, correction=correction, keepdim=keepdim
    )
    return [ops.sqrt(variance), centre]


@lower(rules, "logsumexp special_logsumexp")
def logsumexp(x: Value, *, dim: Sequence[int], keepdim: bool) -> Value:
    (x,), axes = floats(x), reduced_axes(x, dim)
    peak = ops.reduce_max(x, axes=axes, keep=True)
    peak = ops.select(ops.absolute(peak) < math.inf, peak, 0)
    total = ops.reduce_sum(ops.exp(x - peak), axes=axes, keep=keepdim)
    return ops.log(total) + ops.reshape(peak, shape=total.shape)


def norm_of(x: Value, order: float, axes: Sequence[int], keep: bool = False) -> Value:
    """The vector norm of real numbers over `axes`, whose powers add up in float32 at least."""
    return ops.cast(_norm(ops.cast(x, dtype=x.dtype.widened), order, axes, keep), dtype=x.dtype)


def _norm(x: Value, order: float, axes: Sequence[int], keep: bool) -> Value:
    if order == 2:
        return ops.sqrt(ops.reduce_sum(x * x, axes=axes, keep=keep))
    if order == 0:
        return ops.reduce_sum(ops.cast(truth(x), dtype=x.dtype), axes=axes, keep=keep)
    x = ops.absolute(x)
    if math.isinf(order):
        return (ops.reduce_max if order > 0 else ops.reduce_min)(x, axes=axes, keep=keep)
    if order == 1:
        return ops.reduce_sum(x, axes=axes, keep=keep)
    return ops.power(ops.reduce_sum(ops.power(x, order), axes=axes, keep=keep), 1 / order)


@lower(rules, "linalg_vector_norm")
def vector_norm(
    x: Value, *, ord: float, dim: Axes = None, keepdim: bool, dtype: DType | None = None
) -> Value:
    x = converted(x, dtype)
    return norm_of(absolute(x) if is_complex(x.dtype) else x, ord, reduced_axes(x, dim), keepdim)


@lower(rules, "norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype norm.ScalarOpt_dtype")
@lower(rules, "frobenius_norm.dim")
def norm(
    x: Value,
    *,
    p: float | None = None,
    dim: Axes = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    return vector_norm(x, ord=2 if p is None else p, dim=dim, keepdim=keepdim, dtype=dtype)


@rules.lower("aten::linalg_norm", partial=True)
def linalg_norm(
    x: Value,
    *,
    ord: float | None = None,
    dim: Axes = None,
    keepdim: bool,
    dtype: DType | None = None,
) -> Value:
    """A matrix norm with an order is left to PyTorch's decomposition."""
    if ord is not None and len(reduced_axes(x, dim)) == 2:
        raise UnsupportedError("only the Frobenius norm of a matrix has a rule")
    return norm(x, p=ord, dim=dim, keepdim=keepdim, dtype=dtype)


def _running(op: Callable[..., Value], x: Value, dim: int) -> Value:
    totals = op(countable(with_axis(x)), axis=axis_of(x, dim))
    return ops.reshape(ops.cast(totals, dtype=x.dtype), shape=x.shape)


@lower(rules, "cumsum")
def cumsum(x: Value, *, dim: int, dtype: DType | None = None) -> Value:
    return _running(ops.cumsum, _summable(x, dtype), dim)


@lower(rules, "cumprod")
def cumprod(x: Value, *, dim: int, dtype: DType | None = None) -> Value:
    return _running(ops.cumprod, _summable(x, dtype), dim)


@lower(rules, "logcumsumexp")
def logcumsumexp(x: Value, *, dim: int) -> Value:
    return _running(ops.log_cumsum_exp, x, dim)


def _running_best(x: Value, dim: int, beats: Callable[[Value, Value], Value]) -> list[Value]:
    """The best element so far, and its position: of equal ones the last. NaN beats all."""
    rows = ops.move_axis(with_axis(x), axis := axis_of(x, dim), 0)

    def step(index: Value, best: Value, place: Value) -> list[Value]:
        row = ops.gather(rows, index, axis=0)
        wins = beats(row, best) | ops.is_nan(row) if x.dtype.is_float else beats(row, best)
        return [ops.select(wins, row, best), ops.select(wins, index, place)] * 2

    if rows.size == 0:
        return [x, ops.full(x.shape, 0, DType.INT64)]
    start = [ops.gather(rows, ops.constant(0), axis=0), ops.full(rows.shape[1:], 0, DType.INT64)]
    stacked = ops.loop(rows.shape[0], start, step)[2:]
    return [ops.reshape(ops.move_axis(each, 0, axis), shape=x.shape) for each in stacked]


@lower(rules, "cummax")
def cummax(x: Value, *, dim: int) -> list[Value]:
    return _running_best(x, dim, lambda new, best: new >= best)


@lower(rules, "cummin")
def cummin(x: Value, *, dim: int) -> list[Value]:
    return _running_best(x, dim, lambda new, best: new <= best)


@lower(rules, "diff")
def diff(
    x: Value, prepend: Value | None = None, append: Value | None = None, *, n: int, dim: int
) -> Value:
    if n == 0:
        return x
    x = cat(*filter(None, (prepend, x, append)), dim=dim)
    for _ in range(n):
        count = dims.maximum(x.shape[dim] - 1, 0)
        earlier, later = (ops.narrow(x, dim, start, count) for start in (0, x.shape[dim] - count))
        x = later ^ earlier if x.dtype is DType.BOOL else later - earlier
    return x
