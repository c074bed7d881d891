"""Reading files by mapping them, and writing files so that a failure loses nothing."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from irimport.ir import Array
from irimport.ir.errors import FileError
from irimport.ir.mapped import MappedFile


def map_file(path: Path) -> Array:
    """The bytes of a file as a read-only uint8 vector, paged in when they are touched.

    A tensor that holds a view of them raises `FileError` once the file has been written to.
    """
    try:
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise FileError(f"{path}: this is {kind}. Pass the path of a file")
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return np.frombuffer(b"", np.uint8)
            return np.frombuffer(MappedFile(file), np.uint8)
    except FileNotFoundError as error:
        raise FileError(f"{path}: no such file. Check the path") from error
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk.

    Mappings of the earlier file stay valid, so a model can be written over its own source.
    Windows does not allow that.
    """
    temporary = path.parent / f".{secrets.token_hex(8)}.partial"
    try:
        if path.exists() and not path.is_file():
            raise FileError(f"{path}: cannot be written: it is a folder or a device, not a file")
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            temporary.replace(path)
        except PermissionError as error:
            raise FileError(
                f"{path}: cannot be replaced: {error.strerror}. On Windows, a file cannot be "
                "replaced while it is open, as that of a loaded model is. Write to another name"
            ) from error
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
