"""Operators that make tensors. What PyTorch leaves uninitialized is zero here."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from irimport import Dim, DType, RuleSet, Value, dims, ops
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Number, Operand, converted, result_type
from irimport_mappings.aten.sizes import whole_number
from irimport_mappings.common.search import coordinates_of
from irimport_mappings.common.shapes import integer_range

rules = RuleSet("pt2")

_MAX_CONSTANT = 2**16
_LAYOUT = ["stride", "physical_layout"]


def _filling(fill: int, plain: str, new: str, like: str) -> None:
    @lower(rules, plain, ignore=_LAYOUT)
    def filled(*, size: Sequence[Dim], dtype: DType | None = None) -> Value:
        return ops.full(size, fill, dtype or DType.FLOAT32)

    @lower(rules, f"{new} {like}", ignore=_LAYOUT)
    def filled_like(
        x: Value, *, size: Sequence[Dim] | None = None, dtype: DType | None = None
    ) -> Value:
        return ops.full(x.shape if size is None else size, fill, dtype or x.dtype)


_filling(1, "ones", "new_ones", "ones_like")
_filling(0, "zeros", "new_zeros", "zeros_like zero")
_filling(
    0,
    "empty.memory_format empty_strided empty_permuted",
    "new_empty new_empty_strided",
    "empty_like",
)


@lower(rules, "full")
def full(fill: Number, *, size: Sequence[Dim], dtype: DType | None = None) -> Value:
    return ops.broadcast(converted(fill, dtype or result_type(fill)), shape=size)


@lower(rules, "full_like new_full fill.Scalar fill.Tensor prims::fill prims::full_like")
def full_like(
    x: Value, fill: Operand, *, size: Sequence[Dim] | None = None, dtype: DType | None = None
) -> Value:
    return ops.broadcast(converted(fill, dtype or x.dtype), shape=x.shape if size is None else size)


@lower(rules, "scalar_tensor prims::scalar_tensor")
def scalar_tensor(number: Number, *, dtype: DType | None = None) -> Value:
    return converted(number, dtype or DType.FLOAT32)


@lower(rules, "arange")
def arange_to(end: Number, *, dtype: DType | None = None) -> Value:
    return arange(Number(ops.constant(0)), end, dtype=dtype)


@lower(rules, "arange.start arange.start_step")
def arange(
    start: Number, end: Number, step: Number | None = None, *, dtype: DType | None = None
) -> Value:
    given = [start, end, step or Number(ops.constant(1))]
    dtype = dtype or (DType.FLOAT32 if result_type(*given).is_float else DType.INT64)
    if dtype is DType.INT64 or not any(each.value.dtype.is_float for each in given):
        return ops.cast(
            integer_range(*(converted(each, DType.INT64) for each in given)), dtype=dtype
        )
    first, last, stride = (converted(each, DType.FLOAT64) for each in given)
    whole = [whole_number(each) for each in (first, last, stride)]
    if None not in whole:
        return ops.cast(integer_range(*(ops.as_value(each) for each in whole)), dtype=dtype)
    count = dims.maximum(ops.as_dim(ops.count_steps(first, last, stride)), 0)
    return _progression(first, stride, count, dtype)


def _progression(first: Value, step: Value, count: Dim, dtype: DType) -> Value:
    """A constant one is worked out in float64, as PyTorch does. Few targets have that type."""
    if (
        isinstance(count, int)
        and count <= _MAX_CONSTANT
        and first.known is not None
        and step.known is not None
    ):
        return ops.constant((first.known + step.known * np.arange(count)).astype(dtype.numpy))
    working = dtype.widened if dtype.is_float else DType.FLOAT64
    first, step, counts = (ops.cast(v, dtype=working) for v in (first, step, ops.iota(size=count)))
    return ops.cast(counts * step + first, dtype=dtype)


@lower(rules, "linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def linspace(start: Operand, end: Operand, *, steps: int, dtype: DType | None = None) -> Value:
    """Each half counts from its own end, so both ends are exact."""
    dtype = dtype or DType.FLOAT32
    first, last = (
        converted(converted(each, dtype if dtype.is_integer else None), DType.FLOAT64)
        for each in (start, end)
    )
    step, half = (last - first) / max(steps - 1, 1), max(steps // 2, min(steps, 1))
    upper = ops.flip(_progression(last, -step, steps - half, dtype), 0)
    return ops.concat(_progression(first, step, half, dtype), upper, axis=0)


@lower(rules, "eye eye.m")
def eye(*, n: Dim, m: Dim | None = None, dtype: DType | None = None) -> Value:
    rows, columns = ops.iota(size=n), ops.iota(size=n if m is None else m)
    return converted(ops.equal(ops.unsqueeze(rows, 1), columns), dtype or DType.FLOAT32)


def _window(
    length: int, periodic: bool, dtype: DType | None, shape: Callable[[Value], Value]
) -> Value:
    """`shape` of the phases from 0 to 2 pi."""
    dtype = dtype or DType.FLOAT32
    if length <= 1:
        return ops.full([length], 1, dtype)
    step = ops.constant(2 * math.pi / (length - (not periodic)))
    return ops.cast(
        shape(_progression(ops.constant(0.0), step, length, dtype.widened)), dtype=dtype
    )


@lower(rules, "hamming_window hamming_window.periodic hamming_window.periodic_alpha")
@lower(rules, "hamming_window.periodic_alpha_beta")
def hamming_window(
    *,
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: DType | None = None,
) -> Value:
    return _window(window_length, periodic, dtype, lambda phase: alpha - beta * ops.cos(phase))


@lower(rules, "hann_window hann_window.periodic")
def hann_window(*, window_length: int, periodic: bool = True, dtype: DType | None = None) -> Value:
    return _window(window_length, periodic, dtype, lambda phase: 0.5 - 0.5 * ops.cos(phase))


def _triangle_indices(name: str, keeps: Callable[[Value, Value], Value]) -> None:
    @lower(rules, name)
    def indices(*, row: int, col: int, offset: int, dtype: DType | None = None) -> Value:
        mask = keeps(ops.iota(size=col), ops.unsqueeze(ops.iota(size=row) + offset, 1))
        lengths = np.clip(np.arange(row) + offset + (keeps is ops.less_equal), 0, col)
        count = int(lengths.sum() if keeps is ops.less_equal else row * col - lengths.sum())
        return converted(ops.reshape(coordinates_of(mask), shape=[2, count]), dtype)


_triangle_indices("tril_indices", ops.less_equal)
_triangle_indices("triu_indices", lambda column, edge: column >= edge)
