"""Constants, and the passage between dimensions and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport.core.builder import current_builder
from irimport.core.declaration import primitive
from irimport.core.folding import INDEX_DTYPES, dims_of
from irimport.core.graph import NotStaticError, Value
from irimport.core.overflow import wrapped
from irimport.core.size_tensors import sizes_in
from irimport.core.type_rules import INTEGERS, Indices, common_dtype, expect
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ir.tensors import as_array
from irimport.ops.tensor.index_types import in_index_dtype, index_dtype
from irimport.ops.tensor.movement import broadcast, reshape

__all__ = [
    "as_dim",
    "as_dims",
    "as_ints",
    "as_value",
    "constant",
    "from_dims",
    "full",
    "iota",
    "is_size",
    "read_dims",
    "shape_of",
]


def constant(data: Any, dtype: DType | None = None) -> Value:
    """A constant that holds a number, a string, a nested list or an array."""
    if dtype is None:  # Nothing is cast, and silencing NumPy takes longer than all the rest.
        return current_builder().constant(as_array(data))
    with np.errstate(over="ignore"):
        return current_builder().constant(as_array(data, dtype))


def as_value(data: Any, dtype: DType = DType.INT64) -> Value:
    """A tensor of `dtype` from a number, a dimension, an array, or a list of numbers or dims."""
    return current_builder().as_value(data, dtype)


def full(shape: Sequence[Dim], fill: Any, dtype: DType) -> Value:
    """A tensor of `shape` whose every element is the number or dimension `fill`."""
    return broadcast(as_value(fill, dtype), shape=shape)


def as_ints(x: Value) -> tuple[int, ...] | None:
    """The elements of an integer tensor, or None if they are known only at run time."""
    common_dtype(x, among=INTEGERS)
    array = x.constant
    return None if array is None else tuple(array.reshape(-1).tolist())


def as_dims(x: Value) -> tuple[Dim, ...]:
    """The elements of an integer tensor as dimensions, whether or not they are constant."""
    common_dtype(x, among=INTEGERS)
    if not isinstance(x.size, int):
        expect(x.rank == 1, f"a list of dimensions must be a vector, not {x.type}")
        raise NotStaticError(x, "length")
    return tuple(sizes_in(x).flat) if x.size else ()


def is_size(x: Value) -> bool:
    """Whether the elements of `x` are known as expressions of dimensions."""
    return x.symbolic is not None


def as_dim(x: Value) -> Dim:
    """The one element of an integer tensor as a dimension."""
    return as_dims(reshape(x, shape=()) if x.symbolic is None or x.size != 1 else x)[0]


@primitive
def from_dims(
    *, values: Sequence[Dim], shape: Sequence[int], dtype: DType = DType.INT64
) -> TensorType:
    """An int64 or int32 tensor of `shape` that holds the dimensions `values`, wrapped around."""
    expect(dtype in INDEX_DTYPES and math.prod(shape) == len(values), "values do not fit the type")
    return TensorType(dtype, shape)


@from_dims.kernel
def _(*, values: Sequence[int], shape: Sequence[int], dtype: DType) -> Array:
    return np.array([wrapped(int(value), dtype) for value in values], dtype.numpy).reshape(shape)


@from_dims.content
def _(*, values: Sequence[Dim], shape: Sequence[int], dtype: DType) -> Array:
    return np.array(values, object).reshape(shape)


MAX_DIMS_READ = 1024
"""No shape, and no list of sizes, is longer than this."""


@primitive
def read_dims(x: Indices) -> TensorType:
    """The vector `x` itself. Each element becomes a symbol that later ops may mention."""
    expect(x.rank == 1, f"needs a vector, not {x.type}")
    length = x.shape[0]
    expect(isinstance(length, int) and length <= MAX_DIMS_READ, f"cannot read {length} elements")
    return x.tensor_type


@read_dims.kernel
def _(x: Array) -> Array:
    return x


@read_dims.simplification
def _(x: Value) -> Value | None:
    return None if dims_of(x) is None else x


@read_dims.content
def _(x: Value) -> Array:
    return np.full(x.shape, None)  # type: ignore[type-var]


@primitive.having(variants=("dtype",))
def shape_of(x: Value, *, dtype: DType = DType.INT64) -> TensorType:
    """The dimensions of `x` as a vector. A node remains only where the rank is unknown."""
    return TensorType(index_dtype(dtype), [x.rank if x.has_rank else None])


@shape_of.kernel
@in_index_dtype
def _(x: Array) -> Array:
    return np.array(x.shape, np.int64)


@shape_of.simplification
@in_index_dtype
def _(x: Value) -> Value | None:
    return from_dims(values=[*map(dims.as_size, x.shape)], shape=[x.rank]) if x.has_rank else None


@primitive.having(variants=("dtype",))
def iota(*, size: Dim, dtype: DType = DType.INT64) -> TensorType:
    """The vector 0, 1, ..., `size` - 1."""
    return TensorType(index_dtype(dtype), [size])


@iota.kernel
@in_index_dtype
def _(*, size: int) -> Array:
    if size < 0:
        raise ValueError(f"the size is {size}")
    return np.arange(size, dtype=np.int64)
