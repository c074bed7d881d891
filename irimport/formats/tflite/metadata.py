"""A file's metadata, as the properties of a model, so that every pass and an .irm keep it.

Each named buffer is a property. Files such as labels follow the flatbuffer as a ZIP archive, and
are the properties `file:NAME`. Bytes that are not text are held as a data URL.
"""

from __future__ import annotations

import base64
import binascii
import contextlib
import zipfile
from collections.abc import Mapping
from typing import BinaryIO

from irimport.formats.tflite.archives import members
from irimport.formats.tflite.tables import Buffer, Table
from irimport.formats.tflite.tensors import item_at, stored_bytes
from irimport.ir.errors import FileError
from irimport.ir.tensors import encode_text

_FILE, _BYTES = "file:", "data:application/octet-stream;base64,"

_ABOUT_THE_LAYOUT = frozenset(
    {
        "min_runtime_version",
        "buffer_location",
        "model_control_dependencies",
        "OfflineMemoryAllocation",
        "COMPRESSION_METADATA",
    }
)
"""These tell of a file's own operators, tensors and buffers, and would be false of another."""


def read_properties(root: Table, file: Buffer) -> dict[str, str]:
    """Those of the file whose table `Model` is `root`."""
    found: dict[str, bytes] = {}
    if entries := root.tables("metadata", "Metadata"):
        buffers = root.tables("buffers", "Buffer")
        for entry in entries:
            if (name := entry.text("name")) not in _ABOUT_THE_LAYOUT:
                data = stored_bytes(item_at(buffers, entry.scalar("buffer"), "buffer"), name, file)
                file.spend(0 if data is None else data.size)
                found[name] = b"" if data is None else data.tobytes()
        with contextlib.suppress(FileError):  # Most files end in no archive.
            for name, read in members(file.data, file.spend).items():
                found[_FILE + name] = read().tobytes()
    return {name: _as_text(data) for name, data in found.items()}


def _as_text(data: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode()) and not text.startswith(_BYTES):
            return text
    return _BYTES + base64.b64encode(data).decode()


def _as_bytes(text: str) -> bytes:
    with contextlib.suppress(binascii.Error):
        if text.startswith(_BYTES):
            return base64.b64decode(encode_text(text.removeprefix(_BYTES)), validate=True)
    return encode_text(text)


def named_buffers(properties: Mapping[str, str]) -> dict[str, bytes]:
    """The properties that lie inside the flatbuffer."""
    kept = (name for name in properties if name not in _ABOUT_THE_LAYOUT)
    return {name: _as_bytes(properties[name]) for name in kept if not name.startswith(_FILE)}


def append_files(file: BinaryIO, properties: Mapping[str, str]) -> None:
    """Write the others. They are not compressed, since MediaPipe maps them."""
    if names := [name for name in properties if name.startswith(_FILE)]:
        with zipfile.ZipFile(file, "w") as archive:
            for name in names:
                entry = zipfile.ZipInfo(name.removeprefix(_FILE))
                archive.writestr(entry, _as_bytes(properties[name]))
