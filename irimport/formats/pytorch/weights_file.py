"""The safetensors file from which generated code loads its weights."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save, save_file

from irimport.ir.errors import FileError, UnsupportedError
from irimport.ir.quotes import quoted


def write_weights(tensors: Mapping[str, torch.Tensor], path: Path) -> None:
    """Write a new file, with the permissions that any new file gets.

    Raises:
        UnsupportedError: If safetensors has no type for one of the tensors.
        OSError: If the file cannot be written.
    """
    for dtype, name in {tensor.dtype: name for name, tensor in tensors.items()}.items():
        if not _is_storable(dtype):
            raise UnsupportedError(
                f"weight {quoted(name)} is {str(dtype).removeprefix('torch.')}, which safetensors "
                'cannot store. Save the model as .irm, and build that for the target "torch.nn"'
            )
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(dict(tensors), os.fspath(path))
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(mode)  # safetensors makes its file private.


def read_weights(path: str | os.PathLike[str]) -> Mapping[str, torch.Tensor]:
    """The `state_dict` in a file of safetensors or of `torch.save`. No code in it is run."""
    try:
        with Path(path).open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        state = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except OSError as error:
        raise FileError(f"{path}: cannot be read: {error.strerror}") from error
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        state = None
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise FileError(
            f"{path}: this is no state_dict. It must hold tensors by key and nothing else, "
            "in the format of safetensors or of torch.save"
        )
    return state


def _is_storable(dtype: torch.dtype) -> bool:
    """The types differ from release to release of safetensors, so it is asked."""
    try:
        save({"sample": torch.empty(1, dtype=dtype)})
    except (KeyError, SafetensorError):
        return False
    return True
