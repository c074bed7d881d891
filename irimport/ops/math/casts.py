"""Changing the element type."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from irimport.core.declaration import primitive
from irimport.core.folding import INDEX_DTYPES, fold_dims
from irimport.core.graph import Value
from irimport.core.type_rules import expect
from irimport.ir import Array, DType, TensorType

__all__ = ["bitcast", "cast", "widened"]

F = TypeVar("F", bound=Callable[..., Any])


@primitive.having(elementwise=True)
def cast(x: Value, *, dtype: DType) -> TensorType:
    """`x` as `dtype`, as in C.

    Floats round to the nearest, ties to even, and do not saturate; they become integers by
    truncation. Integers wrap around. Anything but zero is true.
    """
    expect(x.dtype is dtype or DType.STRING not in (x.dtype, dtype), "does not apply to strings")
    return TensorType(dtype, x.tensor_type.shape)


@cast.kernel
def _(x: Array, *, dtype: DType) -> Array:
    if not np.can_cast(x.dtype, dtype.numpy, "unsafe"):  # Between two of ml_dtypes' types.
        x = x.astype(np.float32)
    return x.astype(dtype.numpy)


@cast.simplification
def _(x: Value, *, dtype: DType) -> Value | None:
    if x.dtype is dtype:
        return x
    if dtype not in INDEX_DTYPES:
        return None
    return fold_dims(lambda content: content, x, dtype=dtype, exact=dtype is DType.INT64)


@primitive.having(elementwise=True)
def bitcast(x: Value, *, dtype: DType) -> TensorType:
    """The bits of `x` read as `dtype`, which has the same width."""
    expect(x.dtype.bits == dtype.bits > 0, f"{x.dtype} and {dtype} differ in width")
    return TensorType(dtype, x.tensor_type.shape)


@bitcast.kernel
def _(x: Array, *, dtype: DType) -> Array:
    return x.view(dtype.numpy)


@bitcast.simplification
def _(x: Value, *, dtype: DType) -> Value | None:
    return x if x.dtype is dtype else None


def widened(function: F) -> F:
    """Decorate a rule or a decomposition, so that it computes in float32 on narrower floats.

    Where the first operand is such a float, all operands of its type are cast to float32, and all
    float32 results are cast back.
    """

    @functools.wraps(function)
    def wrapper(*operands: Any, **params: Any) -> Any:
        narrow = operands[0].dtype
        if narrow.widened is narrow:
            return function(*operands, **params)

        def recast(value: Value | None, before: DType, after: DType) -> Value | None:
            return cast(value, dtype=after) if value and value.dtype is before else value

        results = function(*(recast(v, narrow, DType.FLOAT32) for v in operands), **params)
        if isinstance(results, Value):
            return recast(results, DType.FLOAT32, narrow)
        return tuple(recast(value, DType.FLOAT32, narrow) for value in results)

    return typing.cast(F, wrapper)
