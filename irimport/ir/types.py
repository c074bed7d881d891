"""The types of values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

import attrs

from irimport.ir.dims import Dim
from irimport.ir.dtypes import DType

Shape: TypeAlias = tuple[Dim | None, ...]
"""The dimensions of a tensor; None is a dimension that is unknown."""


def _as_shape(dims: Iterable[Dim | None] | None) -> Shape | None:
    return None if dims is None else tuple(dims)


def shape_text(shape: Iterable[Dim | None] | None) -> str:
    """A shape as `[batch, 3, ?]`, or `[...]` if even its rank is unknown."""
    if shape is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


@attrs.frozen(cache_hash=True)
class TensorType:
    """A dense tensor. A `shape` of None is an unknown rank, and `()` is rank 0."""

    dtype: DType
    shape: Shape | None = attrs.field(default=None, converter=_as_shape)

    def __str__(self) -> str:
        return f"{self.dtype}{shape_text(self.shape)}"


@attrs.frozen
class SparseTensorType:
    """A tensor that is stored as indices and values."""

    dtype: DType
    shape: Shape | None = attrs.field(default=None, converter=_as_shape)

    def __str__(self) -> str:
        return f"sparse<{self.dtype}{shape_text(self.shape)}>"


@attrs.frozen
class SequenceType:
    """A list of values of one type. At run time it is a Python list."""

    element: Type

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@attrs.frozen
class OptionalType:
    """A value that may be absent. At run time it is the value itself, or None."""

    element: Type

    def __str__(self) -> str:
        return f"optional<{self.element}>"


@attrs.frozen
class MapType:
    """A mapping from integers or strings. At run time it is a Python dict."""

    key: DType
    element: Type

    def __str__(self) -> str:
        return f"map<{self.key}, {self.element}>"


Type: TypeAlias = TensorType | SparseTensorType | SequenceType | OptionalType | MapType


def map_dims(type_: Type, change: Callable[[Dim | None], Dim | None]) -> Type:
    """`type_` with `change` applied to each dimension in it, at any depth."""
    if isinstance(type_, TensorType | SparseTensorType):
        if type_.shape is None:
            return type_
        return attrs.evolve(type_, shape=map(change, type_.shape))
    return attrs.evolve(type_, element=map_dims(type_.element, change))


def contradicts(a: Type, b: Type) -> bool:
    """Whether no value can be of both types. Named dimensions may stand for any size."""
    if isinstance(a, TensorType | SparseTensorType) and isinstance(b, type(a)):
        if a.dtype is not b.dtype or a.shape is None or b.shape is None:
            return a.dtype is not b.dtype
        pairs = zip(a.shape, b.shape, strict=False)
        sizes_differ = any(type(x) is type(y) is int and x != y for x, y in pairs)
        return sizes_differ or len(a.shape) != len(b.shape)
    if isinstance(a, SequenceType | OptionalType | MapType) and isinstance(b, type(a)):
        keys_differ = getattr(a, "key", None) is not getattr(b, "key", None)
        return keys_differ or contradicts(a.element, b.element)
    return True


def join(a: Type, b: Type) -> Type | None:
    """The most precise type that covers both `a` and `b`, or None if there is none."""
    if a == b:
        return a
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.dtype is not b.dtype:
            return None
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(a.dtype)
        pairs = zip(a.shape, b.shape, strict=True)
        return TensorType(a.dtype, [x if x == y else None for x, y in pairs])
    if isinstance(a, OptionalType) or isinstance(b, OptionalType):
        element = join(*(t.element if isinstance(t, OptionalType) else t for t in (a, b)))
        return element and OptionalType(element)
    if isinstance(a, SequenceType) and isinstance(b, SequenceType):
        element = join(a.element, b.element)
        return element and SequenceType(element)
    if isinstance(a, MapType) and isinstance(b, MapType) and a.key is b.key:
        element = join(a.element, b.element)
        return element and MapType(a.key, element)
    return None
