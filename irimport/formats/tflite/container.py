"""Laying out a file: the tables first, and then each buffer's data, one at a time."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import flatbuffers
import numpy as np

from irimport.formats.tflite.reader import IDENTIFIER
from irimport.formats.tflite.schema import layout, number_types
from irimport.ir import Array, DType, IRTensor
from irimport.ir.errors import LimitError
from irimport.ir.mapped import release
from irimport.ir.tensors import encode_text

ALIGNMENT = 16
MAX_FLATBUFFER = 2**31 - 2**20
"""A larger file has its data behind the flatbuffer. The rest is room for an appended archive."""

_CHUNK = 2**22
_PENDING = 1
"""Stands for an offset until the size of the tables is known."""


def write_container(
    file: BinaryIO,
    model: Mapping[str, Any],
    tensors: Sequence[IRTensor],
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write the fields of a table `Model`, with `tensors` as its buffers from 1 on.

    A table is a pair of its type and its fields. An offset may lead any way forward, so data can
    follow all tables and still be part of the flatbuffer.
    """
    sizes = [_stored(each).size if each.dtype is DType.STRING else each.nbytes for each in tensors]
    spans = [ALIGNMENT + size + -size % ALIGNMENT for size in sizes]
    head, fields = _tables(model, sizes, is_outside=False)
    if is_outside := len(head) + sum(spans) > MAX_FLATBUFFER:
        head, fields = _tables(model, sizes, is_outside=True)
    head += bytes(-len(head) % ALIGNMENT)
    starts = itertools.accumulate(spans, initial=len(head) + ALIGNMENT)
    for field, start in zip(fields, starts, strict=False):
        form, offset = ("<Q", start) if is_outside else ("<I", start - 4 - field)
        struct.pack_into(form, head, field, offset)
    file.write(head)
    done, total = 0, sum(sizes)
    for tensor, size in zip(tensors, sizes, strict=True):
        data = _stored(tensor)
        file.write(bytes(ALIGNMENT - 4) + struct.pack("<I", 0 if is_outside else size))
        for start in range(0, size, _CHUNK):
            file.write(data[start : start + _CHUNK].data)
            release(data[start : start + _CHUNK])
        file.write(bytes(-size % ALIGNMENT))
        done += size
        if progress is not None:
            progress(done, total)


def _tables(
    model: Mapping[str, Any], sizes: Sequence[int], *, is_outside: bool
) -> tuple[bytearray, list[int]]:
    """The flatbuffer, and where it has the offset of each buffer's data."""
    builder, buffers, fields = flatbuffers.Builder(), [], []
    formals = layout("Buffer")
    for size in sizes:
        builder.StartObject(formals.slots)
        if is_outside:
            builder.PrependUint64Slot(formals.fields["size"].slot, size, 0)
            builder.PrependUint64Slot(formals.fields["offset"].slot, _PENDING, 0)
        else:
            builder.PrependUint32Slot(formals.fields["data"].slot, _PENDING, 0)
        fields.append(builder.Offset())
        buffers.append(builder.EndObject())
    try:
        root = _place(builder, ("Model", {**model, "buffers": [("Buffer", {}), *buffers]}))
        builder.Finish(root, IDENTIFIER)
    except flatbuffers.builder.BuilderSizeError as error:
        raise LimitError(
            "the operators of a TensorFlow Lite model cannot take over 2 GB"
        ) from error
    head = bytearray(builder.Output())
    return head, [len(head) - from_end for from_end in fields]


def _place(builder: Any, item: Any) -> Any:
    """Write a table, a vector or a string, and return its offset. A scalar is its own."""
    if isinstance(item, str):
        return builder.CreateString(encode_text(item))
    if isinstance(item, np.ndarray):
        return builder.CreateNumpyVector(item)
    if isinstance(item, list):
        offsets = [_place(builder, each) for each in item]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if not isinstance(item, tuple):
        return item
    formals = layout(item[0])
    placed = {formals.fields[key]: _place(builder, each) for key, each in item[1].items()}
    builder.StartObject(formals.slots)
    for field, value in placed.items():
        if field.flags is number_types.UOffsetTFlags:
            builder.PrependUOffsetTRelativeSlot(field.slot, value, 0)
        else:
            builder.PrependSlot(field.flags, field.slot, value, field.default)
    return builder.EndObject()


def _stored(tensor: IRTensor) -> Array:
    if tensor.dtype is not DType.STRING:
        return tensor.packed()
    texts = [encode_text(text) for text in tensor.numpy().flat]
    offsets = itertools.accumulate(map(len, texts), initial=4 * (len(texts) + 2))
    header = np.array([len(texts), *offsets], "<i4")
    return np.frombuffer(header.tobytes() + b"".join(texts), np.uint8)
