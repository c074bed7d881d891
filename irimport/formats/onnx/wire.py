"""Cutting large tensor data out of a serialized model, so that protobuf never copies it.

The scan steps over length prefixes, and enters only fields large enough to hold such data. It
gives no field a meaning: each `raw_data` that it cuts is replaced by a short mark in the same
place, so protobuf's own rules for repeated, unknown and reordered fields still decide.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence, Sized
from typing import Any, TypeVar

import attrs
import onnx

MIN_CUT_BYTES = 2048
"""Smaller data is cheaper to copy than to find."""

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_MAX_DEPTH = 100
_RAW_DATA = onnx.TensorProto.DESCRIPTOR.fields_by_name["raw_data"]

Content = TypeVar("Content", bound=Sized)


class _IrregularError(Exception):
    """The bytes use a corner of the wire format, or break it: protobuf is left to judge."""


@attrs.frozen
class Skeleton:
    """A serialized model without its large data, and where that data lies in the original."""

    data: bytes
    spans: dict[bytes, slice]
    """The place in the original for each mark. Marks are random, so a file cannot forge one."""


def cut_raw_data(data: memoryview, min_bytes: int = MIN_CUT_BYTES) -> Skeleton:
    """`data` with each `raw_data` of at least `min_bytes` replaced by a mark."""
    cutter = _Cutter(data, min_bytes)
    try:
        pieces = cutter.message(onnx.ModelProto.DESCRIPTOR, 0, len(data), 0)
    except (_IrregularError, IndexError):
        return Skeleton(bytes(data), {})
    return Skeleton(b"".join(pieces), cutter.spans)


def paste_raw_data(
    data: bytes, secret: bytes, contents: Sequence[Content]
) -> list[memoryview | Content]:
    """The reverse: `data` in pieces, with a content for each mark of `secret` and its index."""
    view = memoryview(data)

    def message(start: int, end: int) -> list[memoryview | Content]:
        pieces: list[memoryview | Content] = []
        copied = position = start
        while position < end:
            _, prefix, first, position = _field(view, position)
            found = data.find(secret, first, position)
            if found >= 0:
                index = view[first + len(secret) : position]
                is_mark = found == first
                inner = [contents[int.from_bytes(index)]] if is_mark else message(first, position)
                length = _encode_varint(sum(map(len, inner)))
                pieces += [view[copied:prefix], memoryview(length), *inner]
                copied = position
        return [*pieces, view[copied:end]]

    return message(0, len(data))


def missing_bytes(data: memoryview) -> int:
    """How far the last top-level field of a model reaches past the end of `data`."""
    position, known = 0, onnx.ModelProto.DESCRIPTOR.fields_by_number
    try:
        while position < len(data):
            tag, _, _, position = _field(data, position)
            if tag >> 3 not in known:
                return 0
    except IndexError:
        return 1
    except _IrregularError:
        return 0
    return position - len(data)


class _Cutter:
    def __init__(self, data: memoryview, min_bytes: int) -> None:
        self.spans: dict[bytes, slice] = {}
        self._data = data
        self._min_bytes = min_bytes
        self._secret = secrets.token_bytes(16)

    def message(self, descriptor: Any, start: int, end: int, depth: int) -> list[Any]:
        """The pieces that make up the message between `start` and `end`, once it is cut."""
        if depth > _MAX_DEPTH:
            raise _IrregularError
        data, pieces, copied, position = self._data, [], start, start
        short = min(self._min_bytes, 0x80)
        while position < end:
            if data[position] & 0x87 == _DELIMITED and data[position + 1] < short:
                position += 2 + data[position + 1]  # Most nodes: a byte each for tag and length.
                continue
            tag, prefix, first, position = _field(data, position)
            if position > end:
                break
            if tag & 7 != _DELIMITED or position - first < self._min_bytes:
                continue
            field = descriptor.fields_by_number.get(tag >> 3)
            if field is _RAW_DATA:
                content = self._secret + len(self.spans).to_bytes(8, "little")
                self.spans[content] = slice(first, position)
            elif field is not None and field.message_type is not None:
                content = b"".join(self.message(field.message_type, first, position, depth + 1))
            else:
                continue
            pieces += [data[copied:prefix], _encode_varint(len(content)), content]
            copied = position
        if position > end:
            raise _IrregularError
        return [*pieces, data[copied:end]]


def _field(data: memoryview, position: int) -> tuple[int, int, int, int]:
    """A field's tag, and where its length prefix starts, its content starts, and it ends."""
    tag, prefix = _varint(data, position, 5)
    wire_type = tag & 7
    if wire_type == _DELIMITED:
        length, first = _varint(data, prefix, 5)
        return tag, prefix, first, first + length
    if wire_type == _VARINT:
        return tag, prefix, prefix, _varint(data, prefix, 10)[1]
    if wire_type not in (_FIXED32, _FIXED64):
        raise _IrregularError
    return tag, prefix, prefix, prefix + (4 if wire_type == _FIXED32 else 8)


def _varint(data: memoryview, position: int, max_bytes: int) -> tuple[int, int]:
    number = data[position]
    if number < 0x80:
        return number, position + 1
    number &= 0x7F
    for index in range(1, max_bytes):
        byte = data[position + index]
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, position + index + 1
    raise _IrregularError


def _encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
