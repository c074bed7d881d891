"""The bytes of a tensor: little-endian, row-major, narrow types packed from the low bit up."""

from __future__ import annotations

import math

import numpy as np

from irimport.ir.dtypes import Array, DType


def packed_size(dtype: DType, shape: tuple[int, ...]) -> int:
    """How many bytes a tensor takes."""
    return (math.prod(shape) * dtype.bits + 7) // 8


def pack(array: Array, dtype: DType) -> Array:
    """The bytes of `array`, as a uint8 vector. A view where the layout allows."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if dtype.bits >= 8:
        return data
    bits = np.unpackbits(data[:, None], axis=1, count=dtype.bits, bitorder="little")
    return np.packbits(bits, bitorder="little")


def unpack(data: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    """The tensor that the uint8 vector `data` holds. A view, unless `dtype` is packed."""
    count = math.prod(shape)
    if dtype.bits in (2, 4):
        shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
        data = ((data[:, None] >> shifts) & np.uint8(2**dtype.bits - 1)).reshape(-1)[:count]
    elif dtype.bits < 8:
        bits = np.unpackbits(data, count=count * dtype.bits, bitorder="little")
        data = np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little").reshape(-1)
    return data.view(dtype.numpy).reshape(shape)
