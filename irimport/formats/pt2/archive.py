"""The zip archive: its JSON members, and tensors that stay in the mapped file."""

from __future__ import annotations

import functools
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from irimport.ir import Array, DType, IRTensor
from irimport.ir.errors import FileError, LimitError
from irimport.ir.mapped import check_unchanged
from irimport.ir.quotes import quoted

MAX_JSON_BYTES = 2**29
MAX_INFLATION, INFLATION_ALLOWANCE = 20, 2**26
"""PyTorch does not compress. What was zipped again may unpack to so many times its size, plus."""

_HEADER = struct.Struct("<4s22xHH")


class _Reader(io.RawIOBase):
    """A file over bytes in memory, which `io.BytesIO` would copy."""

    def __init__(self, data: Array) -> None:
        self._data, self._position = data, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        end = None if size is None or size < 0 else self._position + size
        data = self._data[self._position : end].tobytes()
        self._position += len(data)
        return data


@attrs.define(eq=False, slots=False)
class Member:
    """One file in the archive."""

    where: str
    info: zipfile.ZipInfo
    stored: Array

    @functools.cached_property
    def data(self) -> Array:
        """Its bytes, checked against their checksum."""
        data, size = self.stored, self.info.file_size
        if self.info.compress_type == zipfile.ZIP_DEFLATED:
            try:
                data = np.frombuffer(
                    zlib.decompressobj(-15).decompress(data.data, size + 1), np.uint8
                )
            except zlib.error as error:
                raise damaged(self.where, f"{self} cannot be unpacked") from error
        # PyTorch can be told to leave checksums out.
        if data.size != size or (self.info.CRC and zlib.crc32(data.data) != self.info.CRC):
            raise damaged(self.where, f"{self} does not match its checksum")
        return data

    def __str__(self) -> str:
        return f"member {quoted(self.info.filename)}"


def damaged(where: str, cause: str) -> FileError:
    """The error for an archive that PyTorch cannot have written."""
    return FileError(f"{where}: the archive is damaged: {cause}. Download or export it again")


class Archive:
    """The members of a .pt2 file, by their names below its one top folder."""

    def __init__(self, data: Array, where: str) -> None:
        self.where, self._data = where, data
        try:
            listed = zipfile.ZipFile(_Reader(data)).infolist()
        except (
            zipfile.BadZipFile,
            OSError,
            ValueError,
            NotImplementedError,
            OverflowError,
        ) as error:
            raise damaged(where, "it is cut short, or its directory cannot be read") from error
        marks = (i.filename for i in listed if i.filename.rpartition("/")[2] == "archive_format")
        root = min(marks, key=len, default="").removesuffix("archive_format")
        self._infos = {i.filename[len(root) :]: i for i in listed if i.filename.startswith(root)}
        self._members: dict[str, Member] = {}
        self._budget = MAX_INFLATION * data.size + INFLATION_ALLOWANCE

    @property
    def names(self) -> Sequence[str]:
        """Those of all members."""
        return list(self._infos)

    def member(self, name: str) -> Member:
        """A member, whose bytes are not read yet."""
        if name not in self._members:
            if (info := self._infos.get(name)) is None:
                raise damaged(self.where, f"it lacks {quoted(name)}")
            self._budget -= info.file_size
            if self._budget < 0:
                raise LimitError(
                    f"{self.where}: the archive unpacks to more than {MAX_INFLATION} times its "
                    "size. Pass it as torch.export.save wrote it"
                )
            self._members[name] = Member(self.where, info, self._stored(info))
        return self._members[name]

    def _stored(self, info: zipfile.ZipInfo) -> Array:
        name, at = quoted(info.filename), info.header_offset
        if info.flag_bits & 1 or info.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise FileError(
                f"{self.where}: member {name} is encrypted, or compressed in an unknown way. "
                "Pass the archive as torch.export.save wrote it"
            )
        if 0 <= at <= self._data.size - _HEADER.size:
            signature, *lengths = _HEADER.unpack_from(self._data.data, at)
            start = at + _HEADER.size + sum(lengths)
            if signature == b"PK\x03\x04" and start + info.compress_size <= self._data.size:
                return self._data[start : start + info.compress_size]
        raise damaged(self.where, f"member {name} is not where its directory says")

    def json(self, name: str) -> Any:
        """What a member holds."""
        member = self.member(name)
        if member.info.file_size > MAX_JSON_BYTES:
            raise LimitError(f"{self.where}: {member} has more than {MAX_JSON_BYTES:,} bytes")
        try:
            return json.loads(member.data.tobytes())
        except (ValueError, RecursionError) as error:
            raise damaged(self.where, f"{member} is not JSON") from error


@attrs.frozen(eq=False)
class MemberTensor(IRTensor):
    """A view of a member, with `strides` and an `offset` in elements."""

    member: Member
    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: Sequence[int]
    offset: int

    def numpy(self) -> Array:
        """The elements, where they lie in the file."""
        self.check()
        width = self.dtype.numpy.itemsize
        if not self.size:
            return np.zeros(self.shape, self.dtype.numpy)
        steps = [
            step * width * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return np.ndarray(
            self.shape, self.dtype.numpy, self.member.data, self.offset * width, steps
        )

    def check(self) -> None:
        """Raise if the file has changed."""
        check_unchanged(self.member.stored)
