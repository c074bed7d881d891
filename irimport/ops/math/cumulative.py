"""Running totals along an axis, each element included in its own."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irimport.core.declaration import composite, primitive
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.signature import Axis
from irimport.core.type_rules import Floats, Numbers
from irimport.ir import Array, TensorType
from irimport.ops.control.flow import repeat
from irimport.ops.math.arithmetic import absolute, maximum, mul
from irimport.ops.math.casts import widened
from irimport.ops.math.logic import equal, select
from irimport.ops.math.transcendental import exp, log1p
from irimport.ops.tensor.constants import constant, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import unsqueeze

__all__ = ["cumprod", "cumsum", "log_cumsum_exp"]


def running(
    x: Value, combine: Callable[[Value, Value], Value], *, axis: int, runs: Value | None = None
) -> Value:
    """The running totals of an associative `combine`, in passes that each double their reach.

    With the sorted vector `runs`, a total starts afresh wherever that changes.
    """
    length = x.shape[axis]
    here = iota(size=length)

    def extended(totals: Value, reach: Value) -> Value:
        there, joins = maximum(here - reach, 0), here >= reach
        if runs is not None:
            joins = joins & equal(gather(runs, there, axis=0), runs)
        joins = unsqueeze(joins, *range(1, x.rank - axis))
        return select(joins, combine(gather(totals, there, axis=axis), totals), totals)

    def step(totals: Value, reach: Value) -> list[Value]:
        return [reach * 2 < length, extended(totals, reach), reach * 2]

    if not isinstance(length, int):
        one = constant(1)
        return repeat(one < length, [x, one], step)[0]
    totals = x
    for power in range(max(length - 1, 0).bit_length()):
        totals = extended(totals, constant(2**power))
    return totals


@primitive.having(axiswise=True)
def cumsum(x: Numbers, *, axis: Axis) -> TensorType:
    """The running total along `axis`, each element included in its own."""
    return x.tensor_type


@cumsum.kernel
@in_float32
def _(x: Array, *, axis: int) -> Array:
    return x.cumsum(axis, x.dtype)


@composite.having(axiswise=True)
def cumprod(x: Numbers, *, axis: Axis) -> TensorType:
    """The running product along `axis`."""
    return x.tensor_type


@cumprod.kernel
@in_float32
def _(x: Array, *, axis: int) -> Array:
    return x.cumprod(axis, x.dtype)


@cumprod.decomposition
@widened
def _(x: Value, *, axis: int) -> Value:
    return running(x, mul, axis=axis)


@composite.having(axiswise=True)
def log_cumsum_exp(x: Floats, *, axis: Axis) -> TensorType:
    """`log(cumsum(exp(x)))`, without overflow or underflow."""
    return x.tensor_type


@log_cumsum_exp.kernel
def _(x: Array, *, axis: int) -> Array:
    return np.logaddexp.accumulate(x.astype(np.float64), axis)


@log_cumsum_exp.decomposition
@widened
def _(x: Value, *, axis: int) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        apart = maximum(a, b) + log1p(exp(-absolute(a - b)))
        return select(equal(a, b), a + math.log(2), apart)  # inf - inf is NaN.

    return running(x, log_add_exp, axis=axis)
