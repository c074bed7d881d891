"""ZIP archives in mapped bytes: a MediaPipe .task, and the files at the end of a model."""

from __future__ import annotations

import functools
import io
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from irimport.ir import Array
from irimport.ir.errors import FileError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FAULTS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


class _View(io.RawIOBase):
    """Bytes as a file, without a copy of them."""

    def __init__(self, data: Array) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._data.size)[whence]
        if not 0 <= position <= self._data.size:
            raise OSError("an offset is out of range")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        part = self._data[self._position :][: None if size < 0 else size]
        self._position += part.size
        return part.tobytes()


def members(data: Array, spend: Callable[[int], None]) -> Mapping[str, Callable[[], Array]]:
    """For each file, a function that gives its bytes: a view, unless they are compressed.

    `spend` is told the size of each that is read. Raises `FileError` if there is no archive.
    """
    view: Any = _View(data)
    try:
        archive = zipfile.ZipFile(view)
    except _FAULTS as error:
        raise FileError(f"the archive is truncated or corrupt: {error}") from error

    def read(entry: zipfile.ZipInfo) -> Array:
        try:
            spend(entry.file_size)
            if entry.compress_type != zipfile.ZIP_STORED:
                return np.frombuffer(archive.read(entry), np.uint8)
            mark, *lengths = _LOCAL_HEADER.unpack_from(data.data, entry.header_offset)
            start = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
            if mark != b"PK\3\4" or entry.header_offset < 0 or start + entry.file_size > data.size:
                raise EOFError("a file lies outside it")
            return data[start : start + entry.file_size]
        except _FAULTS as error:
            raise FileError(f"the archive is truncated or corrupt: {error}") from error

    files = (entry for entry in archive.infolist() if entry.filename and not entry.is_dir())
    return {entry.filename: functools.partial(read, entry) for entry in files}
