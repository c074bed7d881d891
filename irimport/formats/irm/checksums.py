"""The tensors of an .irm file, each checked against its CRC-32 when it is first read."""

from __future__ import annotations

import zlib
from pathlib import Path

import attrs

from irimport.ir import Array
from irimport.ir.errors import FileError
from irimport.ir.quotes import quoted
from irimport.ir.tensors import PackedTensor


@attrs.define(eq=False)
class Checksum:
    """What the file at `path` records for the tensor `key`, as 8 hex digits."""

    path: Path
    key: str
    recorded: str
    _is_verified: bool = False

    def verify(self, data: Array) -> None:
        """Raise `FileError` unless `data` matches. Once it has, it is not read again."""
        if not self._is_verified and f"{zlib.crc32(data.data):08x}" != self.recorded.lower():
            raise FileError(
                f"{self.path}: the file is damaged: tensor {quoted(self.key)} does not match its "
                "checksum. Copy it again, or convert the model again"
            )
        self._is_verified = True


@attrs.frozen(eq=False)
class CheckedTensor(PackedTensor):
    """A tensor that hands out its data only if that matches `checksum`."""

    checksum: Checksum = attrs.field(kw_only=True)

    def packed(self) -> Array:
        """The bytes."""
        data = super().packed()
        self.checksum.verify(data)
        return data
