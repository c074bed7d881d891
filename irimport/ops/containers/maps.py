"""Maps, and looking strings up. At run time a map is a dict of Python numbers or strings."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irimport.core.declaration import extension
from irimport.core.graph import Value
from irimport.core.type_rules import INTEGERS, Strings, common_dtype, expect, same_dim
from irimport.ir import Array, DType, MapType, SequenceType, TensorType
from irimport.ir.errors import OperandError
from irimport.ops.tensor.index_types import in_index_dtype, index_dtype

__all__ = ["look_up", "map_items", "zip_maps"]


@extension.having(variants=("dtype",))
def look_up(x: Strings, *, keys: Sequence[str], dtype: DType = DType.INT64) -> TensorType:
    """The position of each string of `x` in `keys`: the last of several, and -1 of none."""
    return TensorType(index_dtype(dtype), x.tensor_type.shape)


@functools.lru_cache(maxsize=32)
def _positions(keys: tuple[str, ...]) -> Mapping[str, int]:
    return {key: position for position, key in enumerate(keys)}


@look_up.kernel
@in_index_dtype
def _(x: Array, *, keys: Sequence[str]) -> Array:
    positions = _positions(tuple(keys))
    return np.array([positions.get(text, -1) for text in x.flat], np.int64).reshape(x.shape)


@extension
def zip_maps(keys: Value, rows: Value) -> SequenceType:
    """A map for each row of a matrix, from the vector `keys` to the elements of that row."""
    expect(keys.rank == 1 and rows.rank == 2, "needs a vector and a matrix")
    same_dim(keys.shape[0], rows.shape[1], "the numbers of keys and of columns")
    key = common_dtype(keys, among=INTEGERS | {DType.STRING})
    return SequenceType(MapType(key, TensorType(rows.dtype, ())))


@zip_maps.kernel
def _(keys: Array, rows: Array) -> list[dict[Any, Any]]:
    names = keys.tolist()
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


@extension
def map_items(x: Value, *, key: DType, element: DType) -> tuple[TensorType, ...]:
    """The keys of a map of scalars and its elements, as two vectors of those types."""
    if not isinstance(x.type, MapType) or not isinstance(x.type.element, TensorType):
        raise OperandError(f"expected a map of scalars, not {x.type}")
    expect((x.type.key, x.type.element.dtype) == (key, element), f"the map is {x.type}")
    return TensorType(key, [None]), TensorType(element, [None])


@map_items.kernel
def _(x: Mapping[Any, Any], *, key: DType, element: DType) -> tuple[Array, ...]:
    return _vector(list(x), key), _vector(list(x.values()), element)


def _vector(items: Sequence[Any], dtype: DType) -> Array:
    """A dict comes straight from the caller, and NumPy would quietly read "3" or 3.5 as 3."""
    kinds = "U" if dtype is DType.STRING else "biuf" if dtype.is_float else "biu"
    for item in items:
        if np.asarray(item).dtype.kind not in kinds:
            raise ValueError(f"the map holds {item!r} where it must hold {dtype}")
    return np.array(items, dtype.numpy).reshape(len(items))
