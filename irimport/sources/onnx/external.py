"""Finding the files that hold a model's external data. The model decides, so it is not trusted."""

from __future__ import annotations

import os
from pathlib import Path, PureWindowsPath

from irimport.ir.errors import FileError
from irimport.ir.quoting import quoted


def locate(model_path: Path, location: str) -> Path:
    """The real file for `location`, which must lie in the model's folder.

    A model that is itself a link has a second folder, that of its real file. That is how the
    Hugging Face cache works, where model and data are both links into one folder of blobs.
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
        if not any(path.is_relative_to(allowed) for allowed in folders):
            raise refusal
        if os.path.lexists(path):
            return path
    raise FileError(f"{what} is missing. Put that file beside the model")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike Path.resolve, it does not raise on a loop.
