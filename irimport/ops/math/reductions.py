"""Reductions. With `keep`, a reduced axis stays, with size 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irimport.core.declaration import composite, primitive
from irimport.core.elementwise import in_float32
from irimport.core.folding import fold_dims
from irimport.core.graph import Value
from irimport.core.signature import Axes
from irimport.core.type_rules import (
    FLOATS,
    NUMBERS,
    ORDERED,
    Floats,
    Numbers,
    Ordered,
    common_dtype,
)
from irimport.ir import Array, DType, TensorType, dims
from irimport.ops.math.arithmetic import neg
from irimport.ops.math.casts import widened
from irimport.ops.math.logic import bit_not

__all__ = ["reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_sum"]


def _reduced(x: Value, axes: Sequence[int], keep: bool, among: frozenset[DType]) -> TensorType:
    shape = [1 if i in axes else dim for i, dim in enumerate(x.shape) if keep or i not in axes]
    return TensorType(common_dtype(x, among=among), shape)


def _extremes(x: Array) -> tuple[float, float]:
    dtype = DType.from_numpy(x.dtype)
    return (-math.inf, math.inf) if dtype.is_float else dtype.finite_range


@primitive.having(axiswise=True)
def reduce_sum(x: Numbers, *, axes: Axes, keep: bool = False) -> TensorType:
    """The sum over `axes`. Floats narrower than float32 add up in float32."""
    return _reduced(x, axes, keep, NUMBERS)


@reduce_sum.kernel
@in_float32
def _(x: Array, *, axes: tuple[int, ...], keep: bool) -> Any:
    return x.sum(axes, x.dtype, keepdims=keep)


@primitive.having(axiswise=True)
def reduce_prod(x: Numbers, *, axes: Axes, keep: bool = False) -> TensorType:
    """The product over `axes`."""
    return _reduced(x, axes, keep, NUMBERS)


@reduce_prod.kernel
@in_float32
def _(x: Array, *, axes: tuple[int, ...], keep: bool) -> Any:
    return x.prod(axes, x.dtype, keepdims=keep)


@reduce_prod.simplification
def _(x: Value, *, axes: tuple[int, ...], keep: bool) -> Value | None:
    return fold_dims(lambda content: content.prod(axes, keepdims=keep), x) if axes else x


@primitive.having(axiswise=True, selecting=True)
def reduce_max(x: Ordered, *, axes: Axes, keep: bool = False) -> TensorType:
    """The greatest element over `axes`, or NaN. Of none it is -inf, or the least integer."""
    return _reduced(x, axes, keep, ORDERED)


@reduce_max.kernel
@in_float32
def _(x: Array, *, axes: tuple[int, ...], keep: bool) -> Any:
    return x.max(axes, keepdims=keep, initial=_extremes(x)[0])


@composite.having(axiswise=True, selecting=True)
def reduce_min(x: Ordered, *, axes: Axes, keep: bool = False) -> TensorType:
    """The least element over `axes`, or NaN. Of none it is inf, or the greatest integer."""
    return _reduced(x, axes, keep, ORDERED)


@reduce_min.kernel
@in_float32
def _(x: Array, *, axes: tuple[int, ...], keep: bool) -> Any:
    return x.min(axes, keepdims=keep, initial=_extremes(x)[1])


@reduce_min.decomposition
def _(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    mirror = neg if x.dtype.is_float else bit_not  # Negating an integer may overflow.
    return mirror(reduce_max(mirror(x), axes=axes, keep=keep))


@composite.having(axiswise=True)
def reduce_mean(x: Floats, *, axes: Axes, keep: bool = False) -> TensorType:
    """The mean over `axes`. Of no elements it is NaN."""
    return _reduced(x, axes, keep, FLOATS)


@reduce_mean.kernel
@in_float32
def _(x: Array, *, axes: tuple[int, ...], keep: bool) -> Any:
    return x.sum(axes, keepdims=keep) / math.prod(x.shape[axis] for axis in axes)


@reduce_mean.decomposition
@widened
def _(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    return reduce_sum(x, axes=axes, keep=keep) / dims.product(x.shape[axis] for axis in axes)


def _over_no_axes(x: Value, *, axes: Sequence[int], keep: bool) -> Value | None:
    """No node has empty `axes`, which frameworks tend to read as all axes."""
    return None if axes else x


for _op in (reduce_sum, reduce_max, reduce_min, reduce_mean):
    _op.simplification(_over_no_axes)
