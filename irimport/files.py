"""Reading files by mapping them, and writing files so that a failure loses nothing."""

from __future__ import annotations

import contextlib
import contextvars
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
from irimport.ir.quotes import quoted

_inputs: contextvars.ContextVar[dict[tuple[int, int], bool]] = contextvars.ContextVar("inputs")
"""By device and inode, the files that the running command has read, and whether each is a model."""


@contextlib.contextmanager
def protected_inputs() -> Iterator[None]:
    """A scope in which no file that has been read is replaced, but for a model by its new form."""
    token = _inputs.set({})
    try:
        yield
    finally:
        _inputs.reset(token)


def record_input(path: Path, *, is_model: bool = False) -> None:
    """Tell `protected_inputs` of a file that is read. `map_file` does so itself."""
    if (inputs := _inputs.get(None)) is not None and (identity := _identity(path)):
        inputs[identity] = is_model or inputs.get(identity, False)


def check_not_input(path: Path, *, except_model: bool = False) -> None:
    """Raise `FileError` if `path` is, by any name, a file that `protected_inputs` protects."""
    inputs, identity = _inputs.get({}), _identity(path)
    if identity in inputs and not (except_model and inputs[identity]):
        what = "the model" if inputs[identity] else "a file that this command reads"
        raise FileError(f"{path}: the output would replace {what}. Name another file")


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (OSError, ValueError):
        return None


def _identity(path: Path) -> tuple[int, int] | None:
    status = _status(path)
    # Some file systems have no inodes, and give 0 for every file.
    return (status.st_dev, status.st_ino or hash(os.path.realpath(path))) if status else None


def is_folder(path: Path) -> bool:
    """Unlike `Path.is_dir`, it leaves a path that cannot be examined to whoever opens it."""
    status = _status(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def _check_name(path: Path) -> None:
    if "\0" in str(path):
        raise FileError(f"{quoted(str(path))} is not a file name: it holds a null character")


def map_file(path: Path) -> Array:
    """The bytes of a file as a read-only uint8 vector, paged in when they are touched.

    A tensor that holds a view of them raises `FileError` once the file has been written to.
    """
    _check_name(path)
    record_input(path)
    try:
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise FileError(f"{path}: this is {kind}. Pass the path of a file")
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size == 0:
                return np.frombuffer(b"", np.uint8)
            return np.asarray(MappedFile(file))
    except FileNotFoundError as error:
        raise FileError(f"{path}: no such file. Check the path") from error
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}") from error


@contextlib.contextmanager
def replacing(path: Path, *, is_update: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk.

    Mappings of the earlier file stay valid, so a model can be written over its own source.
    Windows does not allow that. `is_update` is for a file that is meant to be read and rewritten.
    """
    _check_name(path)
    if not is_update:
        check_not_input(path, except_model=True)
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
