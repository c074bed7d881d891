"""The samples that `--calibration` names. Only one is in memory at a time."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from irimport.cli.images import IMAGE_SUFFIXES, ImageFormat, image_samples
from irimport.cli.inputs import assigned_inputs, input_paths, read_inputs
from irimport.core.graph import CoreModel, Value
from irimport.core.state import as_called
from irimport.files import is_folder
from irimport.ir import Array, TensorType
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.quantizer.samples import Sample

_ARRAY_SUFFIXES = (".json", ".npy", ".npz", ".pb")


def read_samples(texts: Sequence[str], model: CoreModel, images: ImageFormat) -> Iterator[Sample]:
    """The rows of stacked files, the files of a folder, or its images."""
    formals = as_called(model).inputs
    paths = input_paths(texts, formals)
    folders = [(name, p) for name, p in paths if is_folder(p) and not (p / "input_0.pb").exists()]
    if not folders:
        return _rows(texts, formals)
    if len(folders) < len(paths):
        raise InputError("--calibration takes stacked files or folders of samples, but not both")
    if len(folders) == 1 and (found := _files(folders[0][1], "**/*", IMAGE_SUFFIXES)):
        return image_samples(found, model, images)
    return _files_side_by_side(folders, formals)


def _files(folder: Path, glob: str, suffixes: Sequence[str]) -> list[Path]:
    """Hidden files are left out, such as those that macOS adds."""

    def is_sample(path: Path) -> bool:
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        return not is_hidden and (path.suffix.lower() in suffixes or _is_data_set(path, suffixes))

    return sorted(filter(is_sample, folder.glob(glob)), key=lambda p: (len(p.name), p))


def _is_data_set(path: Path, suffixes: Sequence[str]) -> bool:
    return ".pb" in suffixes and (path / "input_0.pb").exists()


def _files_side_by_side(
    folders: Sequence[tuple[str | None, Path]], formals: Sequence[Value]
) -> Iterator[Sample]:
    columns = [_files(folder, "*", _ARRAY_SUFFIXES) for _, folder in folders]
    for (_, folder), files in zip(folders, columns, strict=True):
        if not files:
            raise InputError(f"{folder}: has no samples: images, or .npz, .npy, .pb or .json files")
        if len(files) != len(columns[0]):
            raise InputError(f"{folder}: has {len(files)} samples, and not {len(columns[0])}")
    for row in zip(*columns, strict=True):
        texts = [f"{n}={p}" if n else str(p) for (n, _), p in zip(folders, row, strict=True)]
        yield Sample(", ".join(map(str, row)), read_inputs(texts, formals))


@attrs.frozen
class _Stack:
    """An .npy file. It is mapped anew for each read, so that no page stays in memory."""

    path: Path
    shape: tuple[int, ...]

    def __getitem__(self, index: Any) -> Array:
        return np.array(np.load(self.path, mmap_mode="r")[index])


def _stacks(path: Path, scratch: Path) -> Any:
    """What `numpy.load` finds in a file, left on disk."""
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return _Stack(path, loaded.shape)
    with loaded:
        folder = tempfile.mkdtemp(dir=scratch)
        members = zip(loaded.files, loaded.zip.infolist(), strict=True)
        return {name: _stacks(Path(loaded.zip.extract(m, folder)), scratch) for name, m in members}


def _rows(texts: Sequence[str], formals: Sequence[Value]) -> Iterator[Sample]:
    where, types = ", ".join(texts), {formal.name: formal.type for formal in formals}
    with tempfile.TemporaryDirectory() as scratch:
        load = functools.partial(_stacks, scratch=Path(scratch))
        given = {name: value for _, name, value in assigned_inputs(texts, formals, load)}
        stacks = {name: _stack(value, types.get(name)) for name, value in given.items()}
        indices = {name: _indices(stack, types.get(name)) for name, stack in stacks.items()}
        for row in range(_count(indices, where)):
            inputs = {n: each[indices[n][row % len(indices[n])]] for n, each in stacks.items()}
            yield Sample(f"{where}: sample {row}", inputs)


def _stack(value: Any, type_: Any) -> Any:
    if isinstance(value, _Stack | np.ndarray):
        return value
    try:
        return np.asarray(value) if isinstance(type_, TensorType) else [value]
    except ValueError:  # The samples differ in size.
        return value


def _indices(stack: Any, type_: Any) -> Sequence[Any]:
    """What picks each sample. They lie along a first axis of their own, or along the batch."""
    if isinstance(stack, list):
        return range(len(stack))
    declared = getattr(type_, "shape", None)
    if not stack.shape or (declared == stack.shape):
        return [...]
    count = stack.shape[0]
    if declared is not None and len(stack.shape) != len(declared):
        return range(count) if len(stack.shape) > len(declared) else [...]
    batch = declared[0] if declared and isinstance(declared[0], int) and declared[0] else 1
    # What is left over is less than a batch, and is refused only if it is all there is.
    starts = range(0, count - batch + 1, batch) if count >= batch else range(count > 0)
    return [slice(start, start + batch) for start in starts]


def _count(indices: Mapping[str, Sequence[Any]], where: str) -> int:
    """The number of samples. An input that has only one has it in all."""
    most = max(map(len, indices.values()), default=0)
    for name, each in indices.items():
        if not each or len(each) not in (1, most):
            others = f", and another has {most}" if most else ""
            raise InputError(f"{where}: input {quoted(name)} has {len(each)} samples{others}")
    return most
