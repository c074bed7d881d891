"""A mapped file that knows whether it still holds what it held."""

from __future__ import annotations

import mmap
import os
from typing import BinaryIO, Self

import numpy as np

from irimport.ir.errors import FileError

_VIEWS = (np.ndarray, memoryview)


class MappedFile(mmap.mmap):
    """The whole of an open file, read-only."""

    _path: str
    _status: os.stat_result

    def __new__(cls, file: BinaryIO) -> Self:
        """Map `file`, and note its state."""
        status = os.fstat(file.fileno())
        self = super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)
        self._path, self._status = os.path.realpath(file.name), status
        return self

    def check(self) -> None:
        """Raise `FileError` if the file has been written to. Replacing or deleting it is harmless.

        Its pages would then hold another model's numbers, or be gone, which kills the process.
        """
        before = self._status
        try:
            now = os.stat(self._path)  # noqa: PTH116 (this runs at every call of a model)
        except OSError:
            now = before
        is_written = os.path.samestat(now, before) and now.st_mtime_ns != before.st_mtime_ns
        if is_written or self.size() != before.st_size:
            raise FileError(
                f"{self._path}: the file was overwritten or truncated after the model was loaded, "
                "and the model's weights lie in it. Load the model again"
            )


def file_behind(data: object) -> MappedFile | None:
    """The mapped file that an array or a memoryview is a view of, if any."""
    while isinstance(data, _VIEWS):
        data = data.obj if isinstance(data, memoryview) else data.base
    return data if isinstance(data, MappedFile) else None


def check_unchanged(data: object) -> None:
    """Raise `FileError` if `data` is a view of a mapped file that has been written to."""
    if (file := file_behind(data)) is not None:
        file.check()
