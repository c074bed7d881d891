"""The files that `--inputs` names, as people save them. Nothing in them is unpickled."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from irimport.files import is_folder, map_file, record_input
from irimport.ir import Array, DType, IRValue, OptionalType, SequenceType, TensorType, Type
from irimport.ir.errors import FileError, InputError
from irimport.ir.lossless_cast import cast_without_loss
from irimport.ir.quotes import quoted

_Found: TypeAlias = Iterator[tuple[str | None, Any]]
"""Values, each with the name of its input, or None if it is for the next one that has no value."""

_Load: TypeAlias = Callable[[Path], Any]
"""Gives the array of an .npy file, or those of an .npz file by name."""

_KINDS = "Give an .npz, .npy, .pb or .json file, or a test_data_set folder"


def input_paths(texts: Sequence[str], formals: Sequence[IRValue]) -> list[tuple[str | None, Path]]:
    """The path in each `FILE` or `NAME=FILE`, and that name. Both may hold "=" themselves."""
    names = sorted((formal.name for formal in formals), key=len, reverse=True)

    def split(text: str) -> tuple[str | None, Path]:
        name = next((name for name in names if text.startswith(f"{name}=")), None)
        if name is not None:
            return name, Path(text[len(name) + 1 :])
        name, _, path = text.partition("=")
        if path and not os.path.lexists(text):
            return name, Path(path)  # The call will say that there is no such input.
        return None, Path(text)

    return list(map(split, texts))


def _arrays(path: Path) -> Any:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def read_inputs(texts: Sequence[str], formals: Sequence[IRValue]) -> dict[str, Any]:
    """The values in the files by input name, in the model's types where only rounding is lost."""
    types = {formal.name: formal.type for formal in formals}
    return {
        name: _fitted(value, types.get(name), f"{path}: input {quoted(name)}")
        for path, name, value in assigned_inputs(texts, formals, _arrays)
    }


def assigned_inputs(
    texts: Sequence[str], formals: Sequence[IRValue], load: _Load
) -> Iterator[tuple[Path, str, Any]]:
    """Each value as its file has it, with that file and the name of its input."""
    types = {formal.name: formal.type for formal in formals}
    given: set[str] = set()
    for chosen, path in sorted(input_paths(texts, formals), key=lambda entry: entry[0] is None):
        free = [formal for formal in formals if formal.name not in given]
        if chosen is None:
            found = list(_read(path, free, types, load))
        else:
            found = [(chosen, _only(path, chosen, types, load))]
        for name, value in found:
            name = name or next((each for each in types if each not in given), None)
            if name is None:
                raise InputError(f"{path}: there are more arrays than the {len(types)} inputs")
            if name in given:
                raise InputError(f"{path}: input {quoted(name)} was given twice")
            given.add(name)
            yield path, name, value


def read_array(path: Path) -> Any:
    """The one array in a file."""
    return _only(path, path.stem, {}, _arrays)


def _only(path: Path, name: str, types: dict[str, Type | None], load: _Load) -> Any:
    """The one value in a file, or the one that it calls `name`."""
    if path.suffix.lower() == ".pb":
        return _read_proto(path, types.get(name))[1]
    found = list(_read(path, (), types, load))
    values = [value for key, value in found if key == name or len(found) == 1]
    if not values:
        raise InputError(f"{path}: holds {len(found)} arrays, and none is called {quoted(name)}")
    return values[0]


def _read(
    path: Path, free: Sequence[IRValue], types: dict[str, Type | None], load: _Load
) -> _Found:
    if is_folder(path):
        return _read_data_set(path, free)
    if path.suffix.lower() == ".pb":
        name, value = _read_proto(path, free[0].type if free else None)
        return iter([(name if name in types else None, value)])
    if path.suffix.lower() == ".json":
        return _read_json(path)
    return _read_numpy(path, types, load)


def _read_proto(path: Path, like: Type | None) -> tuple[str, Any]:
    from irimport.formats.onnx.data_sets import read_value  # It imports onnx.

    return read_value(path, like)


def _read_data_set(folder: Path, formals: Sequence[IRValue]) -> _Found:
    matches = (re.fullmatch(r"input_(\d+)\.pb", path.name) for path in folder.iterdir())
    numbered = sorted((int(match[1]), folder / match[0]) for match in matches if match)
    if not numbered:
        inner = sorted(folder.glob("test_data_set*"))
        hint = f"Name one of its data sets, such as {inner[0]}" if inner else _KINDS
        raise FileError(f"{folder}: has no input_0.pb. {hint}")
    names = {formal.name for formal in formals}
    for index, path in numbered:
        formal = formals[index] if index < len(formals) else None
        name, value = _read_proto(path, formal.type if formal else None)
        yield (name if name in names else formal.name if formal else None), value


def _read_json(path: Path) -> _Found:
    """An object has a value for each input, by name. Anything else is one value."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        return dict(pairs)

    try:
        content = json.loads(map_file(path).tobytes(), object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path}: not valid JSON: {error}") from error
    yield from content.items() if isinstance(content, dict) else [(None, content)]


def _read_numpy(path: Path, types: dict[str, Type | None], load: _Load) -> _Found:
    record_input(path)
    try:
        arrays = load(path)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except MemoryError as error:
        raise FileError(f"{path}: damaged, or its arrays are too large for the memory") from error
    except Exception as error:  # They come from zip, its codecs, and Python's parser for headers.
        raise FileError(
            f"{path}: not an .npz file of plain arrays, or a damaged array file. {_KINDS}"
        ) from error
    if not isinstance(arrays, dict):
        yield None, arrays
        return
    if any(isinstance(array, bytes) for array in arrays.values()):
        is_torch = any(name.endswith("data.pkl") for name in arrays)
        what = "a PyTorch file, which is never unpickled" if is_torch else "a zip of other files"
        raise FileError(f"{path}: this is {what}. Save the arrays with numpy.savez")
    # `numpy.savez(path, a, b)` numbers its arrays.
    is_numbered = list(arrays) == [f"arr_{index}" for index in range(len(arrays))]
    is_unnamed = is_numbered and not arrays.keys() <= types.keys()
    yield from ((None if is_unnamed else name, array) for name, array in arrays.items())


def _fitted(value: Any, type_: Type | None, what: str) -> Any:
    if isinstance(type_, OptionalType):
        return None if value is None else _fitted(value, type_.element, what)
    if isinstance(type_, SequenceType) and isinstance(value, list):
        return [_fitted(item, type_.element, what) for item in value]
    if not isinstance(type_, TensorType) or type_.dtype is DType.STRING:
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{what} has rows of different lengths") from error
    if array.dtype == object and None in array.flat:
        raise InputError(f"{what} holds a null, which is no number. For NaN, write NaN")
    return _cast(array, type_.dtype, what)


def _cast(array: Array, dtype: DType, what: str) -> Array:
    wanted = dtype.numpy
    if array.dtype.kind == "V" and array.dtype.isbuiltin != 2:
        # An .npy file holds a type that NumPy lacks, such as bfloat16, as bare bytes.
        fits = wanted.isbuiltin != 1 and wanted.itemsize == array.itemsize
        return array.view(wanted) if fits else array
    try:
        return array if array.dtype == wanted else cast_without_loss(array, dtype)
    except ValueError as error:
        raise InputError(f"{what} is not {dtype}: {error}") from error
