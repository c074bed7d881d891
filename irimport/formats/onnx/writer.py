"""Writing a model and its external data, streamed from wherever the weights lie.

Two files cannot be replaced at once. So the data file is named after its content, and never
takes the place of another: the one rename of the model's file commits both. The earlier data
file stays, since a copy of the earlier model may need it.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs
import onnx

from irimport.files import replacing
from irimport.formats.onnx.encoder import Encoder, Weight
from irimport.formats.onnx.wire import paste_raw_data
from irimport.ir import IRModel, IRTensor
from irimport.ir.errors import FileError

MAX_PROTO_BYTES = 2**31 - 1
"""The most that protobuf parses."""

_ALIGNMENT = 64
_MAPPED_BYTES, _MAPPED_ALIGNMENT = 2**20, 2**16  # Runtimes map large tensors one by one.
_CHUNK_BYTES = 2**24

Progress = Callable[[int, int], None]


@attrs.frozen
class _Stored:
    """The bytes of a weight. One that is computed exists only while it is being written."""

    tensor: IRTensor

    def __len__(self) -> int:
        return self.tensor.nbytes


_Piece: TypeAlias = memoryview | _Stored


def _bytes_of(piece: _Piece) -> memoryview:
    return piece.tensor.packed().data if isinstance(piece, _Stored) else piece


def write_file(
    model: IRModel, path: Path, external_data: bool | None = None, progress: Progress | None = None
) -> None:
    """Write `model`. By default only what was external, or what 2 GB cannot hold, is external."""
    encoder = Encoder()
    proto = encoder.model(model)
    # Weights that are inside the proto leave it before it is measured, if they alone are too much.
    too_large = sum(weight.tensor.nbytes for weight in encoder.weights) > MAX_PROTO_BYTES
    if too_large and external_data is False:
        raise _too_large(path)
    external = [
        weight
        for weight in encoder.weights
        if (weight.was_external and external_data is not False)
        or ((external_data or too_large) and not weight.is_sparse)
    ]
    data = _lay_out(external)
    data_path = _data_path(path, data)
    for weight in external:
        weight.proto.external_data.insert(0, _entry("location", data_path.name))
    placed = set(external)
    pieces = _serialize(proto, [w for w in encoder.weights if not w.is_filled and w not in placed])
    if sum(map(len, pieces)) > MAX_PROTO_BYTES:
        if external_data is not None:
            raise _too_large(path)
        write_file(model, path, True, progress)
    else:
        _commit(path, pieces, data_path if external else None, data, progress)


def _too_large(path: Path) -> FileError:
    return FileError(f"{path}: an ONNX file holds at most 2 GB, besides its external data")


def _entry(key: str, value: object) -> onnx.StringStringEntryProto:
    return onnx.StringStringEntryProto(key=key, value=str(value))


def _lay_out(weights: Iterable[Weight]) -> list[_Piece]:
    """The pieces of the data file. Each weight's proto is told its place there."""
    pieces: list[_Piece] = []
    end = 0
    for weight in weights:
        content = _Stored(weight.tensor)
        padding = -end % (_MAPPED_ALIGNMENT if len(content) >= _MAPPED_BYTES else _ALIGNMENT)
        weight.empty()
        weight.proto.data_location = onnx.TensorProto.EXTERNAL
        place = [_entry("offset", end + padding), _entry("length", len(content))]
        weight.proto.external_data.extend(place)
        pieces += [memoryview(bytes(padding)), content]
        end += padding + len(content)
    return pieces


def _data_path(path: Path, pieces: Iterable[_Piece]) -> Path:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(_bytes_of(piece))
    return path.parent / f"{path.name}.{digest.hexdigest()[:16]}.data"


def _serialize(proto: onnx.ModelProto, inline: Sequence[Weight]) -> list[_Piece]:
    secret = secrets.token_bytes(16)
    for index, weight in enumerate(inline):
        weight.fill(secret + index.to_bytes(8))
    contents = [_Stored(weight.tensor) for weight in inline]
    return paste_raw_data(proto.SerializeToString(), secret, contents)


def _commit(
    path: Path,
    pieces: Sequence[_Piece],
    data_path: Path | None,
    data: Sequence[_Piece],
    progress: Progress | None,
) -> None:
    total, done = sum(map(len, [*data, *pieces])), 0

    def write(target: Path, content: Iterable[_Piece]) -> None:
        nonlocal done
        # A data file of this name has this content, so a model that reads it loses nothing.
        with replacing(target, is_update=target == data_path) as file:
            for piece in map(_bytes_of, content):
                for start in range(0, len(piece), _CHUNK_BYTES):
                    done += file.write(piece[start : start + _CHUNK_BYTES])
                    if progress:
                        progress(done, total)

    if data_path is None:
        write(path, pieces)
        return
    is_new, earlier = not os.path.lexists(data_path), _inode(path)
    try:
        write(data_path, data)
        write(path, pieces)
    except BaseException:
        if is_new and _inode(path) == earlier:  # An interrupt may come just after the rename.
            with contextlib.suppress(OSError, ValueError):
                data_path.unlink()
        raise


def _inode(path: Path) -> int | None:
    try:
        return path.lstat().st_ino
    except (OSError, ValueError):
        return None
