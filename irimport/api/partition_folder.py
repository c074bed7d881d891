"""A folder of parts with their `manifest.json`: writing it, reading it, and running the parts.

The manifest is the one file whose replacement commits anything. New parts are written to a hidden
subfolder, and a manifest is committed that lists them there. Only then do they take the names of
the earlier parts, which a second manifest records.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import attrs

from irimport.diagnosis import diagnose_folder
from irimport.files import check_not_input, map_file, replacing
from irimport.ir import IRModel
from irimport.ir.errors import FileError, InputError
from irimport.ir.quotes import quoted
from irimport.surgery.partition import Part

MANIFEST = "manifest.json"
_FORMAT = "irimport partition 1"
_STAGE = re.compile(r"\.[0-9a-f]{16}\.partial")
_OURS = re.compile(r"(\.[0-9a-f]{16}\.partial/)?part_\d+(\.\w+)+")


@attrs.frozen
class PartFile:
    """A part on disk, and the names of the values that it takes and gives."""

    path: Path
    device: str
    inputs: Sequence[str]
    outputs: Sequence[str]


@attrs.frozen
class Manifest:
    """What a folder holds. `model` is the whole model's file; None if it is not to be found."""

    model: Path | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    parts: Sequence[PartFile]

    def run(
        self,
        feeds: Mapping[str, Any],
        runner: Callable[[Path, Mapping[str, Any]], Sequence[Any]],
    ) -> list[Any]:
        """The whole model's outputs. `runner` gives a part's, from its file and its feeds."""
        values = dict(feeds)

        def fetch(names: Iterable[str]) -> dict[str, Any]:
            if missing := [name for name in names if name not in values]:
                raise InputError(f"neither an input nor an earlier part gives {quoted(missing[0])}")
            return {name: values[name] for name in names}

        for part in self.parts:
            results = runner(part.path, fetch(part.inputs))
            if len(results) != len(part.outputs):
                raise FileError(f"{part.path}: its outputs are not those that {MANIFEST} lists")
            values.update(zip(part.outputs, results, strict=True))
        found = fetch(self.outputs)
        return [found[name] for name in self.outputs]


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a partition's folder."""
    if not os.path.lexists(folder / MANIFEST) and (verdict := diagnose_folder(folder)):
        raise FileError(f"{folder}: {verdict}")
    content = _content(folder)

    def part(entry: Mapping[str, Any]) -> PartFile:
        file = PurePosixPath(entry["file"])
        if file.is_absolute() or ".." in file.parts:
            raise FileError(f"{folder / MANIFEST}: {quoted(str(file))} lies outside the folder")
        names = _texts(entry["inputs"]), _texts(entry["outputs"])
        return PartFile(folder / file, str(entry["device"]), *names)

    try:
        places = [content.get("model"), content.get("model_absolute")]
        model = next((folder / p for p in places if p and (folder / p).is_file()), None)
        parts = [part(entry) for entry in content["parts"]]
        return Manifest(model, _texts(content["inputs"]), _texts(content["outputs"]), parts)
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise FileError(f"{folder / MANIFEST}: damaged ({error!r}). Partition again") from error


def _texts(names: Any) -> list[str]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise TypeError("a list of names is needed")
    return names


def _content(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        content = json.loads(map_file(path).tobytes())
    except (ValueError, RecursionError) as error:
        raise FileError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise FileError(f"{path}: not the manifest of a partition. Use another folder")
    return content


def write(
    folder: Path,
    model: IRModel,
    source: Path | None,
    parts: Sequence[Part],
    suffix: str,
    save: Callable[[IRModel, Path], None],
) -> None:
    """Write `parts` of `model`, whose own file is `source`, in place of any earlier ones.

    `save` writes one part to a path that ends in `suffix`.
    """
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    stage = folder / f".{secrets.token_hex(8)}.partial"
    names = [f"part_{index:03}{suffix}" for index in range(len(parts))]
    try:
        earlier = _listed(folder)
        _check_room(folder, source, names, earlier)
        stage.mkdir(parents=True)
        for part, name in zip(parts, names, strict=True):
            save(part.model, stage / name)
        files = sorted(path.name for path in stage.iterdir())
        manifest = _manifest(folder, model, source, parts, names)
        # If the process ends between the two commits, the next write clears up what is listed.
        owned = [*earlier, *files, *(f"{stage.name}/{file}" for file in files)]
        _commit(folder, manifest, f"{stage.name}/", owned)
        _remove(folder, [*earlier, *files])
        for file in files:
            _link(stage / file, folder / file)
        _commit(folder, manifest, "", files)
        for left in folder.iterdir():  # This stage, and those of writes that were killed.
            if _STAGE.fullmatch(left.name):
                shutil.rmtree(left, ignore_errors=True)  # It follows no link.
    except OSError as error:
        raise FileError(f"{folder}: cannot be written: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError, FileError):
            if not any(file.startswith(stage.name) for file in _listed(folder)):
                shutil.rmtree(stage, ignore_errors=True)
                for path in created:
                    path.rmdir()  # It fails if the folder holds anything.


def _listed(folder: Path) -> list[str]:
    """The files that an earlier partition wrote. No manifest can have anything else deleted."""
    if not (folder / MANIFEST).exists():
        return []
    files = _content(folder).get("files")
    files = files if isinstance(files, list) else []
    return [file for file in files if isinstance(file, str) and _OURS.fullmatch(file)]


def _check_room(
    folder: Path, source: Path | None, names: Sequence[str], earlier: Sequence[str]
) -> None:
    for name in sorted(set(names).difference(earlier)):
        if os.path.lexists(folder / name):
            raise FileError(
                f"{folder / name}: is in the way, and no manifest lists it. "
                "Move it, or use another folder"
            )
    if source is not None and source.resolve() in {folder.resolve() / file for file in earlier}:
        raise FileError(f"{source}: its own parts would take its place. Use another folder")
    for file in earlier:
        check_not_input(folder / file)


def _manifest(
    folder: Path, model: IRModel, source: Path | None, parts: Sequence[Part], names: Sequence[str]
) -> dict[str, Any]:
    relative = None
    if source is not None:
        with contextlib.suppress(ValueError):  # On Windows, no path leads to another drive.
            # The last link is not followed: external data may lie beside it.
            place = source.parent.resolve() / source.name
            relative = Path(os.path.relpath(place, folder.resolve())).as_posix()
    return {
        "format": _FORMAT,
        "model": relative,
        "model_absolute": source and str(source),
        "inputs": [value.name for value in model.graph.inputs if value.initializer is None],
        "outputs": [value.name for value in model.graph.outputs],
        "parts": [
            {
                "file": name,
                "device": part.device,
                "inputs": part.inputs,
                "outputs": part.outputs,
                "nodes": len(part.nodes),
                "weight_bytes": part.weight_bytes,
            }
            for part, name in zip(parts, names, strict=True)
        ],
    }


def _commit(folder: Path, manifest: dict[str, Any], prefix: str, files: Sequence[str]) -> None:
    parts = [entry | {"file": prefix + entry["file"]} for entry in manifest["parts"]]
    with replacing(folder / MANIFEST, is_update=True) as file:
        file.write(json.dumps(manifest | {"parts": parts, "files": files}, indent=2).encode())
        file.write(b"\n")


def _remove(folder: Path, files: Iterable[str]) -> None:
    for path in (folder / file for file in files):
        if path.parent == folder or not path.parent.is_symlink():
            path.unlink(missing_ok=True)
            if path.parent != folder:
                with contextlib.suppress(OSError):
                    path.parent.rmdir()


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # Not every file system has links.
        with source.open("rb") as reader, replacing(target) as writer:
            shutil.copyfileobj(reader, writer)
