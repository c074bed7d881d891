"""The safetensors container: an 8-byte length, a JSON header, then the tensors back to back.

The safetensors library can neither stream a tensor out nor map one in without copying it, and
it orders metadata differently from run to run; so the container is written and read here.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from irimport.ir import Array, DType

FORMAT_VERSION = 3
ALIGNMENT = 64
METADATA = "__metadata__"
VERSION_KEY = "irimport.version"
GRAPH_KEY = "irimport.graph"
CHECKSUM_KEY = "irimport.graph_sha256"
CRCS_KEY = "irimport.tensor_crc32"

MAX_HEADER_BYTES = 100_000_000
"""The safetensors library opens no file with a longer header."""

NATIVE_DTYPES: Mapping[DType, str] = {
    DType.BOOL: "BOOL",
    DType.INT8: "I8",
    DType.INT16: "I16",
    DType.INT32: "I32",
    DType.INT64: "I64",
    DType.UINT8: "U8",
    DType.UINT16: "U16",
    DType.UINT32: "U32",
    DType.UINT64: "U64",
    DType.BFLOAT16: "BF16",
    DType.FLOAT16: "F16",
    DType.FLOAT32: "F32",
    DType.FLOAT64: "F64",
}
"""The types that are stored as safetensors' own. All others are stored as bytes."""


def to_json(document: Any) -> str:
    """Compact ASCII JSON, which is the same for the same document."""
    return json.dumps(document, separators=(",", ":"), allow_nan=False, check_circular=False)


def header_bytes(header: Mapping[str, Any]) -> bytes:
    """The start of a file, padded so that the data begins at a multiple of 64."""
    text = to_json(header).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def is_ours(data: Array) -> bool:
    """Whether a file's header holds a format version, or is cut off where it might."""
    length = int.from_bytes(data[:8].tobytes(), "little")
    if data.size - 8 < length <= MAX_HEADER_BYTES and data[8:9].tobytes() == b"{":
        return True
    return (
        re.search(re.escape(VERSION_KEY.encode()), data[8:][: min(length, MAX_HEADER_BYTES)].data)
        is not None
    )


def check_layout(header: Mapping[str, Any]) -> None:
    """Raise `ValueError` unless the tensors lie back to back, as safetensors demands."""
    position = 0
    for start, end in sorted(e["data_offsets"] for key, e in header.items() if key != METADATA):
        if start != position or end < start:
            raise ValueError("its tensors overlap or leave a gap")
        position = end


def split(data: Array) -> tuple[dict[str, Any], Array]:
    """The header of a file, and the bytes after it. Raises `ValueError` if it has none."""
    length = int.from_bytes(data[:8].tobytes(), "little")
    if data.size < 9 or data[8] != ord("{") or length > MAX_HEADER_BYTES:
        raise ValueError("it does not begin with a safetensors header")
    if 8 + length > data.size:
        raise ValueError("it is truncated")
    return json.loads(data[8 : 8 + length].tobytes()), data[8 + length :]
