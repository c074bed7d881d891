"""Tensors with data: the interface, and those that hold an array or packed bytes."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np
import numpy.typing as npt

from irimport.ir.dtypes import Array, DType
from irimport.ir.errors import InvalidModelError
from irimport.ir.mapped import check_unchanged
from irimport.ir.packing import pack, packed_size, unpack
from irimport.ir.quotes import quoted
from irimport.ir.types import TensorType


class IRTensor(abc.ABC):
    """A tensor with data. It knows its dtype and shape without touching that data."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The name in the source; may be empty."""

    @property
    @abc.abstractmethod
    def dtype(self) -> DType:
        """The type of the elements."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The dimensions."""

    @abc.abstractmethod
    def numpy(self) -> Array:
        """The data, not to be written to: a view of the mapped file where the layout allows."""

    def packed(self) -> Array:
        """The data as a uint8 vector: little-endian, with narrow types packed. Not for strings."""
        return pack(self.numpy(), self.dtype)

    def check(self) -> None:  # noqa: B027 (most tensors are sound by construction)
        """Raise if the data is missing, changed or unfit for the shape, without reading it."""

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the data when stored."""
        if self.dtype is DType.STRING:
            return sum(len(encode_text(text)) for text in self.numpy().flat)
        return packed_size(self.dtype, self.shape)

    @property
    def type(self) -> TensorType:
        """The dtype and shape."""
        return _static_type(self.dtype, tuple(self.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the data, and nothing of the file or the computation that it comes from."""
        if 0 < self.dtype.bits < 8:
            return PackedTensor, (self.packed(), self.dtype, self.shape, self.name)
        return Tensor, (self.numpy(), self.name)


@functools.lru_cache(maxsize=1024)
def _static_type(dtype: DType, shape: tuple[int, ...]) -> TensorType:
    """Tensors that are alike share one type, so that what is inferred for one serves for all."""
    return TensorType(dtype, map(int, shape))


def checked_shape(dims: Iterable[int], name: str) -> tuple[int, ...]:
    """The shape of the stored tensor `name`, which must be one that an array can have."""
    shape = tuple(dims)
    if len(shape) > 32 or (shape and min(shape) < 0) or math.prod(filter(None, shape)) >= 2**59:
        raise InvalidModelError(
            f"tensor {quoted(name)} has the impossible shape {list(shape[:32])}"
        )
    return shape


def decode_text(data: bytes | str) -> str:
    """`data` as text. Bytes that are not UTF-8 survive, and `encode_text` gives them back."""
    return data if isinstance(data, str) else data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    """The bytes that `decode_text` read."""
    return text.encode("utf-8", "surrogateescape")


def as_array(data: npt.ArrayLike, dtype: DType | None = None) -> Array:
    """`data` as an array in native byte order, with strings as an object array of `str`."""
    array = np.asarray(data, None if dtype is None else dtype.numpy)
    if array.dtype.kind in "OSUT":
        texts = np.empty(array.size, object)
        texts[:] = [decode_text(text) for text in array.ravel().tolist()]
        return texts.reshape(array.shape)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


_dtype_of = functools.cache(DType.from_numpy)


def _read_only(data: npt.ArrayLike) -> Array:
    array = as_array(data)
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


@attrs.frozen(eq=False)
class Tensor(IRTensor):
    """A tensor that holds a NumPy array, without copying it."""

    _array: Array = attrs.field(converter=_read_only)
    name: str = ""

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return _dtype_of(self._array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions."""
        return self._array.shape

    def numpy(self) -> Array:
        """The array, read-only."""
        self.check()
        return self._array

    def check(self) -> None:
        """Raise if the array is a view of a file that has changed."""
        check_unchanged(self._array)


@attrs.frozen(eq=False)
class PackedTensor(IRTensor):
    """A tensor that holds its bytes as they are stored, usually in a mapped file."""

    _data: Array
    dtype: DType
    shape: tuple[int, ...]
    name: str = ""

    def __attrs_post_init__(self) -> None:
        needed = packed_size(self.dtype, self.shape)
        if self._data.size != needed:
            fault = "short" if self._data.size < needed else "long"
            raise InvalidModelError(
                f"the data of tensor {quoted(self.name)} is too {fault}: {self.type} takes "
                f"{needed} bytes, and it has {self._data.size}. Export the model again"
            )

    def numpy(self) -> Array:
        """A view of the bytes, unless the dtype is narrower than a byte."""
        return unpack(self.packed(), self.dtype, self.shape)

    def packed(self) -> Array:
        """The bytes."""
        self.check()
        return self._data

    def check(self) -> None:
        """Raise if the bytes lie in a file that has changed."""
        check_unchanged(self._data)


@attrs.frozen(eq=False)
class SparseTensor(IRTensor):
    """A tensor that is zero except at `indices`: flat positions, or rows of coordinates."""

    values: IRTensor
    indices: IRTensor
    shape: tuple[int, ...]

    @property
    def name(self) -> str:
        """The name of the values."""
        return self.values.name

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """The size of the values and the indices."""
        return self.values.nbytes + self.indices.nbytes

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor, (self.values, self.indices, self.shape)

    def positions(self) -> Array:
        """The flat position of each value."""
        indices = self.indices.numpy()
        extent = (self.size,) if indices.ndim == 1 else self.shape
        try:
            columns = indices.reshape(self.values.size, len(extent)).T
            return np.asarray(np.ravel_multi_index(tuple(columns), extent), np.int64)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidModelError(
                f"the indices of sparse tensor {quoted(self.name)} do not fit {self.type}"
            ) from error

    def numpy(self) -> Array:
        """The dense tensor."""
        dense = np.full(self.size, "" if self.dtype is DType.STRING else 0, self.dtype.numpy)
        dense[self.positions()] = self.values.numpy().reshape(-1)
        return dense.reshape(self.shape)
