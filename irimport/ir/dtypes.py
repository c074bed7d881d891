"""Element types."""

from __future__ import annotations

import enum
import functools
import importlib
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


class DType(enum.Enum):
    """The type of a tensor's elements. `DType("float32")` finds one by name.

    In NumPy a string tensor is an object array of `str`, and a type narrower than a byte takes
    one byte for each element.
    """

    bits: int
    is_float: bool
    is_integer: bool
    is_unsigned: bool

    BOOL = "bool", 8
    INT2 = "int2", 2
    INT4 = "int4", 4
    INT8 = "int8", 8
    INT16 = "int16", 16
    INT32 = "int32", 32
    INT64 = "int64", 64
    UINT2 = "uint2", 2
    UINT4 = "uint4", 4
    UINT8 = "uint8", 8
    UINT16 = "uint16", 16
    UINT32 = "uint32", 32
    UINT64 = "uint64", 64
    FLOAT4_E2M1FN = "float4_e2m1fn", 4
    FLOAT6_E2M3FN = "float6_e2m3fn", 6
    FLOAT6_E3M2FN = "float6_e3m2fn", 6
    FLOAT8_E4M3FN = "float8_e4m3fn", 8
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz", 8
    FLOAT8_E5M2 = "float8_e5m2", 8
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz", 8
    FLOAT8_E8M0FNU = "float8_e8m0fnu", 8
    BFLOAT16 = "bfloat16", 16
    FLOAT16 = "float16", 16
    FLOAT32 = "float32", 32
    FLOAT64 = "float64", 64
    COMPLEX64 = "complex64", 64
    COMPLEX128 = "complex128", 128
    STRING = "string", 0

    def __new__(cls, name: str, bits: int = 0) -> DType:
        """Derive a member's properties from its name."""
        member = object.__new__(cls)
        member._value_ = name
        member.bits = bits
        member.is_float = "float" in name
        member.is_integer = "int" in name
        member.is_unsigned = name.startswith("uint")
        return member

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    @classmethod
    def from_numpy(cls, dtype: npt.DTypeLike) -> DType:
        """The element type of arrays of `dtype`. Raises `ValueError` if there is none."""
        dtype = np.dtype(dtype)
        if (known := _BY_NUMPY.get(dtype)) is None:
            known = (
                cls.STRING if dtype.kind in "OSUT" else _BY_NUMPY.setdefault(dtype, cls(dtype.name))
            )
        return known

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """The dtype of arrays of this type."""
        if self is DType.STRING:
            return np.dtype(object)
        dtype: np.dtype[Any] = np.dtype(getattr(_home(self), self.value))
        return dtype

    @property
    def finite_range(self) -> tuple[float, float]:
        """The least and the greatest finite value; exact ints for an integer type."""
        if self is DType.BOOL:
            return False, True
        if self.is_integer:
            integers = _home(self).iinfo(self.numpy)
            return int(integers.min), int(integers.max)
        floats = float_info(self)
        return float(floats.min), float(floats.max)

    @property
    def widened(self) -> DType:
        """The type to accumulate in: float32 for narrower floats, otherwise this type."""
        return DType.FLOAT32 if self.is_float and self.bits < 32 else self


def _home(dtype: DType) -> Any:
    """The module that defines `dtype`. ml_dtypes is slow to import, so it waits for a use."""
    return np if hasattr(np, dtype.value) else importlib.import_module("ml_dtypes")


def float_info(dtype: DType) -> Any:
    """What `numpy.finfo` tells, for any float type."""
    return _home(dtype).finfo(dtype.numpy)


_BY_NUMPY: dict[np.dtype[Any], DType] = {}
