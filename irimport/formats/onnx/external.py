"""Finding the files that hold a model's external data. The model decides, so it is not trusted."""

from __future__ import annotations

import os
import re
from pathlib import Path, PureWindowsPath

from irimport.ir.errors import FileError
from irimport.ir.quotes import quoted

_HUB_REPOSITORY = re.compile(r"[a-z]+s--.+")
_HUB_SHARED_BLOB = re.compile(r"([0-9a-f]{2})/\1[0-9a-f]{62}")


def locate(model_path: Path, location: str) -> Path:
    """The real file for `location`, which must lie in the model's folder.

    A model that is itself a link has a second folder, that of its real file. In the Hugging
    Face cache, a link beside the model may also lead to one of the cache's blobs.
    """
    what = f"{model_path}: external data {quoted(location)}"
    refusal = FileError(f"{what} lies outside the model's folder, and is refused. Move it inside")
    if not location or "\0" in location:
        raise FileError(f"{what} is not a file name. Export the model again")
    if PureWindowsPath(location).anchor or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise refusal
    folders = [_real(model_path.parent), _real(model_path).parent]
    for folder in folders:
        path = _real(folder / location)
        if not any(map(path.is_relative_to, folders)) and not _is_hub_blob(path, folders[0]):
            raise refusal
        if os.path.lexists(path):
            return path
    raise FileError(f"{what} is missing. Put that file beside the model")


def _is_hub_blob(path: Path, folder: Path) -> bool:
    """Whether `folder` is in `<cache>/<repository>/snapshots`, and `path` is a blob of that cache.

    A blob is `<repository>/blobs/<hash>` or, for a Xet file, `<cache>/blobs/<2 hex>/<hash>`.
    Both paths are real, so a link in place of a folder of blobs does not count.
    """
    for snapshots in folder.parents:
        repository = snapshots.parent
        if snapshots.name == "snapshots" and _HUB_REPOSITORY.fullmatch(repository.name):
            is_shared = path.parent.parent == repository.parent / "blobs" and (
                _HUB_SHARED_BLOB.fullmatch(f"{path.parent.name}/{path.name}")
            )
            if is_shared or path.parent == repository / "blobs":
                return True
    return False


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it does not raise on a loop.
