"""The file that `run` writes: .npz, .npy or .json. Nothing in it is pickled."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from irimport.files import replacing
from irimport.ir import Array, DType
from irimport.ir.errors import FileError

_OTHER_FORMATS = {".csv", ".irm", ".onnx", ".pb", ".pkl", ".pt", ".pth", ".safetensors", ".txt"}


def check_output_path(path: Path, names: Sequence[str]) -> None:
    """Raise unless outputs of these names can be written to `path`."""
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise FileError(f"{path}: outputs are written as .npz, .npy or .json, not as {suffix}")
    if suffix == ".npy" and len(names) != 1:
        raise FileError(f"{path}: an .npy file holds one array, not {len(names)}. Use .npz")


def write_outputs(path: Path, outputs: Iterable[tuple[str, Any]]) -> None:
    """Write the outputs, in order, in the form that the suffix names; by default as .npz."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        text = json.dumps(
            dict(outputs), default=lambda array: _storable(np.asarray(array)).tolist()
        )
        with replacing(path) as file:
            file.write(f"{text}\n".encode())
        return
    arrays = [item for output in outputs for item in _as_arrays(*output)]
    if suffix == ".npy":
        check_output_path(path, [name for name, _ in arrays])
        with replacing(path) as file:
            np.lib.format.write_array(file, arrays[0][1], allow_pickle=False)
        return
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        taken: set[str] = set()
        for name, array in arrays:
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
    yield name, _storable(np.asarray([] if value is None else value))


def _storable(array: Array) -> Array:
    if array.dtype.isbuiltin == 2:  # One of ml_dtypes' types, which .npy cannot name.
        array = array.astype(np.float32 if DType.from_numpy(array.dtype).is_float else np.int8)
    return array.astype(str) if array.dtype == object else array
