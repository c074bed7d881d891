"""Primitives in terms of other core ops, for the file formats that lack them."""

from __future__ import annotations

import math

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import DType


@ops.widened
def expm1(x: Value) -> Value:
    """Near 0 the error of `exp` cancels against that of its logarithm."""
    power = ops.exp(x)
    near = ops.select(ops.equal(power, 1), x, (power - 1) * (x / ops.log(power)))
    return ops.select(ops.absolute(x) < 1, near, power - 1)


@ops.widened
def log1p(x: Value) -> Value:
    """Near 0 the rounding of `1 + x` is divided out again."""
    total = 1 + x
    near = ops.select(ops.equal(total, 1), x, ops.log(total) * (x / (total - 1)))
    return ops.select(ops.absolute(x) < 1, near, ops.log(total))


def argsort(x: Value, *, axis: int) -> Value:
    """A format's `top_k` is stable, but has no place for NaN. So that is sorted by a second key."""

    def order_of(keys: Value) -> Value:
        return ops.top_k(keys, k=x.shape[axis], axis=axis, largest=False)[1]

    if not x.dtype.is_float:
        return order_of(ops.cast(x, dtype=DType.UINT8) if x.dtype is DType.BOOL else x)
    order = order_of(ops.select(ops.is_nan(x), math.inf, x))
    is_last = ops.gather_along(ops.cast(ops.is_nan(x), dtype=DType.INT32), order, axis=axis)
    return ops.gather_along(order, order_of(is_last), axis=axis)


def bit_not(x: Value) -> Value:
    """Of integers, by a subtraction."""
    return ops.sub(x.dtype.finite_range[1] if x.dtype.is_unsigned else -1, x)
