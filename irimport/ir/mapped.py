"""A mapped file that knows whether it still holds what it held."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import weakref
from typing import Any, BinaryIO

import numpy as np

from irimport.ir.errors import FileError

_VIEWS = (np.ndarray, memoryview)

_MAX_DESCRIPTORS = 32
"""Python's `mmap` keeps a descriptor open. A model may have a file for every tensor, and a process
may have as few as 256 descriptors, so further files are mapped without one."""

_holding_descriptors: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class MappedFile:
    """The whole of an open file, read-only. `numpy.asarray` gives its bytes."""

    def __init__(self, file: BinaryIO) -> None:
        self._path, self._status = os.path.realpath(file.name), os.fstat(file.fileno())
        self._mapping: mmap.mmap | None = None
        size = self._status.st_size
        if os.name != "posix" or len(_holding_descriptors) < _MAX_DESCRIPTORS:
            self._mapping = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
            _holding_descriptors.add(self._mapping)
            address = np.frombuffer(self._mapping, np.uint8).ctypes.data
        else:
            address = _map_without_descriptor(file, size)
            # At exit, other threads and handlers may still read the pages.
            weakref.finalize(self, _libc().munmap, address, size).atexit = False
        self._address = address
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }

    def release(self, address: int, size: int) -> None:
        """Drop the pages that hold these bytes from the process's memory."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED") and size:
            start = address - self._address
            slack = start % mmap.PAGESIZE
            self._mapping.madvise(mmap.MADV_DONTNEED, start - slack, size + slack)

    def check(self) -> None:
        """Raise `FileError` if the file has been written to. Replacing or deleting it is harmless.

        Its pages would then hold another model's numbers, or be gone, which kills the process.
        """
        before = self._status
        try:
            now = os.stat(self._path)  # noqa: PTH116 (this runs at every call of a model)
        except OSError:
            now = before
        if not os.path.samestat(now, before):
            now = before
        # A descriptor tells the size even if the file has another name by now.
        size = now.st_size if self._mapping is None else self._mapping.size()
        if now.st_mtime_ns != before.st_mtime_ns or size != before.st_size:
            raise FileError(
                f"{self._path}: the file was overwritten or truncated after the model was loaded, "
                "and the model's weights lie in it. Load the model again"
            )


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    extent: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.argtypes = [*extent, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = extent
    return libc


def _map_without_descriptor(file: BinaryIO, size: int) -> int:
    """The address of a new mapping. From Python 3.13 on, `mmap` can do this with `trackfd`."""
    address: int = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return address


def file_behind(data: object) -> MappedFile | None:
    """The mapped file that an array or a memoryview is a view of, if any."""
    while isinstance(data, _VIEWS):
        data = data.obj if isinstance(data, memoryview) else data.base
    return data if isinstance(data, MappedFile) else None


def release(data: Any) -> None:
    """Let the system have the pages of a contiguous array back, if it is a view of a mapped file.

    They are read again if they are needed.
    """
    if (file := file_behind(data)) is not None:
        file.release(data.ctypes.data, data.nbytes)


def check_unchanged(data: object) -> None:
    """Raise `FileError` if `data` is a view of a mapped file that has been written to."""
    if (file := file_behind(data)) is not None:
        file.check()
