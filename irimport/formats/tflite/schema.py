"""The tables and enumerations of the file format, as the `tflite` package describes them."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from irimport.ir.errors import PluginError

try:
    import tflite
    from flatbuffers import number_types as number_types
except ImportError as error:
    raise PluginError('TensorFlow Lite models need: pip install "irimport[tflite]"') from error


@attrs.frozen
class Field:
    """A field of a table. `flags` is flatbuffers' description of a scalar, or of an offset."""

    slot: int
    flags: Any
    default: Any


@attrs.frozen
class Layout:
    """The fields of a table by name, and how many slots it has, retired ones included."""

    slots: int
    fields: Mapping[str, Field]


_BLOCKWISE = ("scales", "zero_points", "block_size")
_NEWER_TABLES = {
    "BlockwiseQuantization": Layout(
        3, {name: Field(slot, number_types.Int32Flags, 0) for slot, name in enumerate(_BLOCKWISE)}
    )
}
"""What LiteRT 2.4 has, and the `tflite` package lacks."""

BLOCKWISE = 2
"""That table's number in the union `QuantizationDetails`."""


class _Recorder:
    """Stands in for a builder: the generated functions that write a table give its layout."""

    def __getattr__(self, method: str) -> Callable[..., None]:
        return lambda *arguments: setattr(self, "call", (method, *arguments))


@functools.cache
def layout(table: str) -> Layout:
    """The layout of the table of this name."""
    if table in _NEWER_TABLES:
        return _NEWER_TABLES[table]
    functions, fields = vars(importlib.import_module(f"tflite.{table}")), {}
    recorder: Any = _Recorder()
    for name, add in functions.items():
        if name.startswith(f"{table}Add"):
            add(recorder, 0)
            method, slot, _, default = recorder.call
            type_ = re.sub("^Prepend|(Relative)?Slot$", "", method)
            words = re.sub("(?<!^)(?=[A-Z])", "_", name.removeprefix(f"{table}Add"))
            fields[words.lower()] = Field(slot, getattr(number_types, f"{type_}Flags"), default)
    functions[f"{table}Start"](recorder)
    return Layout(recorder.call[1], fields)


@functools.cache
def members(enumeration: str) -> Mapping[int, str]:
    """The name of each value of an enumeration, or of each table of a union."""
    return {n: name for name, n in vars(getattr(tflite, enumeration)).items() if name[0] != "_"}


@functools.cache
def numbers(enumeration: str) -> Mapping[str, int]:
    """The reverse of `members`."""
    return {name: number for number, name in members(enumeration).items()}
