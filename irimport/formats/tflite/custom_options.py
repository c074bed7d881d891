"""The options of custom operators: a FlexBuffers map, or else bytes that only they understand."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from irimport.formats.tflite.tables import Buffer
from irimport.ir import Array, Attribute, IRAttribute, Kind, Tensor
from irimport.ir.tensors import decode_text

RAW = "custom_options"
"""The attribute that holds, as uint8, options that are not a map of plain values."""

_MAX_DEPTH = 8
_MAP_TYPES = range(flexbuffers.Type.MAP << 2, (flexbuffers.Type.MAP + 1) << 2)
_PLURALS = {Kind.INT: Kind.INTS, Kind.FLOAT: Kind.FLOATS, Kind.STRING: Kind.STRINGS}


class _Options(dict[str, Attribute]):
    """They remember their bytes, whose types of bools and vectors a kernel may depend on."""

    def __init__(self, entries: Mapping[str, Attribute], data: Array) -> None:
        super().__init__(entries)
        self.data = data


def read_custom_options(data: Array, buffer: Buffer) -> dict[str, Attribute]:
    """An attribute for each entry. Those of an inner map are called `outer.inner`."""
    if not data.size:
        return {}
    if data.size > 2 and int(data[-2]) in _MAP_TYPES:
        buffer.spend(data.size)
        try:
            root = flexbuffers.GetRoot(data.tobytes())
            return _Options({each.name: each for each in _entries(root, (), buffer)}, data)
        except (ValueError, TypeError, LookupError, OverflowError, struct.error):
            pass
    return {RAW: Attribute(RAW, Kind.TENSOR, Tensor(data))}


def _entries(reference: Any, path: tuple[str, ...], buffer: Buffer) -> Iterator[Attribute]:
    if len(path) > _MAX_DEPTH:
        raise ValueError("maps nest too deeply")
    if reference.IsMap:
        entries = reference.AsMap
        keys, values = entries.Keys, entries.Values
        for index in range(len(values)):
            yield from _entries(values[index], (*path, _plain(keys[index], buffer)[1]), buffer)
    elif reference.IsVector or reference.IsTypedVector or reference.IsFixedTypedVector:
        vector = (
            reference.AsVector
            if reference.IsVector
            else reference.AsTypedVector
            if reference.IsTypedVector
            else reference.AsFixedTypedVector
        )
        items = [_plain(vector[index], buffer) for index in range(len(vector))]
        (kind,) = {kind for kind, _ in items} or {Kind.INT}
        yield Attribute(".".join(path), _PLURALS[kind], tuple(value for _, value in items))
    elif not reference.IsNull:
        yield Attribute(".".join(path), *_plain(reference, buffer))


def _plain(reference: Any, buffer: Buffer) -> tuple[Kind, Any]:
    """A bool is an int, so that a rule can take it as either."""
    buffer.spend(64)
    if reference.IsBool or reference.IsInt:
        return Kind.INT, reference.Value
    if reference.IsFloat:
        return Kind.FLOAT, reference.Value
    if reference.IsBlob:
        data = reference.AsBlob
    else:
        data = reference.AsKeyBytes if reference.IsKey else reference.AsStringBytes
    buffer.spend(len(data))
    if reference.IsBlob:
        return Kind.TENSOR, Tensor(np.frombuffer(data, np.uint8))
    return Kind.STRING, decode_text(bytes(data))


def encode_custom_options(attributes: Mapping[str, IRAttribute]) -> bytes:
    """The reverse of `read_custom_options`."""
    if isinstance(attributes, _Options):
        return attributes.data.tobytes()
    if attributes.keys() == {RAW}:
        return attributes[RAW].as_tensor().packed().tobytes()
    root: dict[str, Any] = {}
    for name, attribute in attributes.items():
        *outer, key = name.split(".")
        entries = root
        for step in outer:
            entries = entries.setdefault(step, {})
        is_blob = attribute.kind is Kind.TENSOR
        entries[key] = attribute.value.packed().tobytes() if is_blob else attribute.value
    return bytes(flexbuffers.Dumps(root)) if root else b""
