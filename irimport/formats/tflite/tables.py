"""Reading the tables of a flatbuffer that may be damaged: every offset and length is checked."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from irimport.formats.tflite.schema import layout, number_types
from irimport.ir import Array
from irimport.ir.errors import FileError, LimitError
from irimport.ir.tensors import decode_text

_WORK_PER_BYTE, _SPARE_WORK = 16, 2**22
_WORK_PER_TABLE = 64


class Buffer:
    """The bytes of a file.

    Many offsets may lead to one place, so a small file can declare a vast model. What is decoded
    is therefore counted, and limited by the size of the file.
    """

    def __init__(self, data: Array) -> None:
        self.data = data
        self._view = data.data
        self._budget = _SPARE_WORK + _WORK_PER_BYTE * min(data.size, 2**24)

    def spend(self, amount: int) -> None:
        """Count the decoding of `amount` bytes."""
        self._budget -= amount
        if self._budget < 0:
            raise LimitError(
                "the model declares far more tensors and operators than a file of its size can hold"
            )

    def span(self, start: int, size: int, what: str) -> Array:
        """A view of `size` bytes."""
        self._check(start, size, what)
        return self.data[start : start + size]

    def number(self, flags: Any, position: int, what: str) -> Any:
        """The scalar at `position`."""
        self._check(position, flags.bytewidth, what)
        return flags.packer_type.unpack_from(self._view, position)[0]

    def follow(self, position: int, what: str) -> int:
        """Where the offset at `position` leads."""
        offset: int = self.number(number_types.UOffsetTFlags, position, what)
        return position + offset

    def _check(self, start: int, size: int, what: str) -> None:
        if start < 0 or start + size > self.data.size:
            raise FileError(
                f"the model is truncated or corrupt: an offset is out of range. {what} would "
                f"take bytes {start:,} to {start + size:,} of {self.data.size:,}. "
                "Download or export it again"
            )


class Table:
    """A table of the schema, whose fields are asked for by name."""

    def __init__(self, buffer: Buffer, position: int, name: str) -> None:
        buffer.spend(_WORK_PER_TABLE)
        self.name, self._buffer, self._position = name, buffer, position
        self._layout, what = layout(name), f"A table {name}"
        start = position - buffer.number(number_types.SOffsetTFlags, position, what)
        size = buffer.number(number_types.VOffsetTFlags, start, what)
        if size < 4 or size % 2:
            raise FileError(
                f"the model is corrupt: there is no table {name} at byte {position:,}. "
                "Download or export it again"
            )
        buffer.spend(size)
        self._offsets: list[int] = buffer.span(start + 4, size - 4, what).view("<u2").tolist()

    def has(self, field: str) -> bool:
        """Whether the field is stored."""
        return self._place(field) is not None

    def newer_slots(self) -> list[int]:
        """The stored fields that the schema does not know."""
        known = self._layout.slots
        return [slot for slot, offset in enumerate(self._offsets[known:], known) if offset]

    def scalar(self, field: str) -> Any:
        """A number or a bool."""
        place, formal = self._place(field), self._layout.fields[field]
        if place is None:
            return formal.flags.py_type(formal.default)
        return self._buffer.number(formal.flags, place, self._what(field))

    def vector(self, field: str, dtype: npt.DTypeLike) -> Array:
        """A view of a vector of scalars; empty if it is absent."""
        start, count = self._extent(field)
        size = count * np.dtype(dtype).itemsize
        return self._buffer.span(start, size, self._what(field)).view(dtype)

    def items(self, field: str, dtype: npt.DTypeLike = "<i4") -> list[Any]:
        """A vector of scalars, as Python's numbers."""
        vector = self.vector(field, dtype)
        self._buffer.spend(8 * vector.size)
        items: list[Any] = vector.tolist()
        return items

    def text(self, field: str) -> str:
        """A string; empty if it is absent."""
        data = self.vector(field, np.uint8)
        self._buffer.spend(data.size)
        return decode_text(data.tobytes())

    def table(self, field: str, name: str) -> Table | None:
        """A table of the type `name`, if it is stored."""
        if (place := self._place(field)) is None:
            return None
        return Table(self._buffer, self._buffer.follow(place, self._what(field)), name)

    def tables(self, field: str, name: str) -> list[Table]:
        """A vector of tables of the type `name`."""
        start, _ = self._extent(field)
        offsets = enumerate(self.items(field, "<u4"))
        return [Table(self._buffer, start + 4 * index + offset, name) for index, offset in offsets]

    def _extent(self, field: str) -> tuple[int, int]:
        if (place := self._place(field)) is None:
            return 0, 0
        start = self._buffer.follow(place, self._what(field))
        return start + 4, self._buffer.number(number_types.UOffsetTFlags, start, self._what(field))

    def _place(self, field: str) -> int | None:
        slot = self._layout.fields[field].slot
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._position + offset if offset else None

    def _what(self, field: str) -> str:
        return f"{self.name}.{field}"
