"""The .npz files that carry a model's inputs and outputs. Nothing in them is pickled."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from irimport.files import replacing
from irimport.ir import Array, DType, IRValue, TensorType
from irimport.ir.errors import FileError


def read_inputs(path: Path, formals: Sequence[IRValue]) -> dict[str, Array]:
    """The arrays of an .npz file by input name. Those saved without names go by position."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays: dict[str, Array] = dict(archive)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise FileError(
            f"{path}: not an .npz file of plain arrays. Write one with numpy.savez"
        ) from error
    names = [formal.name for formal in formals]
    positions = [f"arr_{index}" for index in range(len(names))]
    if list(arrays) == positions and arrays.keys() != set(names):
        arrays = dict(zip(names, arrays.values(), strict=True))
    for formal in formals:
        array = arrays.get(formal.name)
        if array is not None and array.dtype.kind == "V" and isinstance(formal.type, TensorType):
            arrays[formal.name] = _as_narrow(array, formal.type.dtype)
    return arrays


def read_array(path: Path) -> Array:
    """The array of an .npy file."""
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (ValueError, EOFError) as error:
        raise FileError(f"{path}: not an .npy file of a plain array") from error


def _as_narrow(array: Array, dtype: DType) -> Array:
    """An .npy file holds a type that NumPy lacks, such as bfloat16, as bare bytes."""
    fits = dtype.numpy.isbuiltin != 1 and dtype.numpy.itemsize == array.itemsize
    return array.view(dtype.numpy) if fits else array


def write_outputs(path: Path, outputs: Iterable[tuple[str, Any]]) -> None:
    """Write one array for each output, in order."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        taken: set[str] = set()
        for name, array in (item for output in outputs for item in _as_arrays(*output)):
            while name in taken:
                name += "_"
            taken.add(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _as_arrays(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """A map becomes a record, a sequence is stacked (or else numbered), and None is empty."""
    if isinstance(value, dict):
        value = [value]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        fields = [(str(key), np.asarray(item).dtype) for key, item in value[0].items()]
        value = np.array([tuple(row.values()) for row in value], fields)
    elif isinstance(value, list) and len({np.shape(item) for item in value}) > 1:
        for index, item in enumerate(value):
            yield from _as_arrays(f"{name}.{index}", item)
        return
    array = np.asarray([] if value is None else value)
    if array.dtype.isbuiltin == 2:  # One of ml_dtypes' types, which .npy cannot name.
        array = array.astype(np.float32 if DType.from_numpy(array.dtype).is_float else np.int8)
    yield name, array.astype(str) if array.dtype == object else array
