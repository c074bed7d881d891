"""A model as the files `model.py` and `model.safetensors`, which do not need irimport."""

from __future__ import annotations

import hashlib
import io
import re
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from irimport.core.graph import CoreModel
from irimport.ir.errors import FileError, UnsupportedError
from irimport.targets.torch.tensors import from_numpy
from irimport.targets.torch.tree.literals import literal
from irimport.targets.torch.tree.running import instance_of
from irimport.targets.torch.tree.target import TORCH_NN
from irimport.targets.torch.tree.wrapping import wrapped

CODE, WEIGHTS = "model.py", "model.safetensors"

_STAMP = "# Written by irimport, which replaces these files only while they match {}.\n"
_DOCSTRING = '"""A model in PyTorch. `load()` returns it with its weights, in eval mode."""'
_IMPORTS = ("from pathlib import Path", "from safetensors.torch import load_model")

_LOAD = """\
def load(path=None):
    model = {class_}()
    load_model(model, path or Path(__file__).with_name("model.safetensors")){reset}
    return model.eval()
"""

_STATEFUL = '''\
class Stateful(nn.Module):
    """Keeps from call to call what `Model` takes and returns last."""

    def __init__(self):
        super().__init__()
        self.model = Model()
        for index, (shape, dtype) in enumerate({types}):
            self.register_buffer(f"initial_{{index}}", torch.empty(shape, dtype=dtype))
            self.register_buffer(f"state_{{index}}", None, persistent=False)

    def reset(self):
        for index in range({count}):
            setattr(self, f"state_{{index}}", getattr(self, f"initial_{{index}}").clone())

    def forward(self, {inputs}):
        state = [getattr(self, f"state_{{index}}") for index in range({count})]
        results = self.model({passed}*state){as_tuple}
        for index, tensor in enumerate(results[-{count}:]):
            setattr(self, f"state_{{index}}", tensor.detach().clone())
        return results[{own}]
'''


def write_source(model: CoreModel, folder: Path, *, force: bool) -> int:
    """Write the files of a model that was converted for "torch.nn". Returns the code's lines.

    Raises:
        FileError: If, without `force`, that would replace a file that is not as it was written.
        UnsupportedError: If a kernel calls something whose code cannot be copied.
    """
    if not force:
        _check_replaceable(folder)
    source = TORCH_NN.source(model)
    if source.foreign:
        names = ", ".join(source.foreign)
        raise UnsupportedError(f"a kernel calls {names}, whose code needs more than PyTorch")
    module = instance_of(source)
    tensors, parts, imports = _untied(module), [source.code], {*source.imports, *_IMPORTS}
    if model.state:
        initial = [from_numpy(each.initial.numpy()) for each in model.state]
        tensors = {f"model.{key}": tensor for key, tensor in tensors.items()}
        tensors |= {f"initial_{index}": tensor for index, tensor in enumerate(initial)}
        parts.append(_stateful(module._parameter_names(), len(model.graph.outputs), initial))
        imports.add("import torch")
    class_, reset = ("Stateful", "\n    model.reset()") if model.state else ("Model", "")
    parts.append(_LOAD.format(class_=class_, reset=reset))
    text = f"{_DOCSTRING}\n\n{_in_order(imports)}\n\n\n" + "\n\n".join(parts)
    _write(folder, text, tensors)
    return text.count("\n") + 1


def _untied(module: Any) -> dict[str, torch.Tensor]:
    """The `state_dict` with each tied weight under its first name, as `load_model` takes it."""
    firsts: dict[int, tuple[str, torch.Tensor]] = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        firsts.setdefault(id(tensor), (key, tensor.detach()))
    return dict(firsts.values())


def _stateful(names: Sequence[str], outputs: int, initial: Sequence[torch.Tensor]) -> str:
    count = len(initial)
    own = [f"{name}_" if name in ("state", "results") else name for name in names[:-count]]
    text = _STATEFUL.format(
        types=literal([(tuple(tensor.shape), tensor.dtype) for tensor in initial]),
        count=count,
        inputs=", ".join(own),
        passed="".join(f"{name}, " for name in own),
        as_tuple="," * (outputs == 1),
        own="0" if outputs == count + 1 else f":-{count}",
    )
    return "\n".join(each for line in text.split("\n") for each in wrapped(line))


def _in_order(imports: Collection[str]) -> str:
    """The standard library's, then the others, as isort has them."""
    lines = sorted(imports, key=lambda line: (line.startswith("from"), line))
    own = [line for line in lines if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    return "\n".join([*own, "", *(line for line in lines if line not in own)])


def _digest(held: bytes | Path) -> str:
    with io.BytesIO(held) if isinstance(held, bytes) else held.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _check_replaceable(folder: Path) -> None:
    """Raise `FileError` if the folder has one of the files, and it is not as it was written."""
    code, weights = folder / CODE, folder / WEIGHTS
    try:
        whole = code.read_text("utf-8", "replace") if code.is_file() else ""
        stamp, _, text = whole.partition("\n")
        found = re.fullmatch(_STAMP.format(r"(\w+):(\w+)"), f"{stamp}\n")
        if code.exists() and not (found and found[1] == _digest(text.encode())):
            changed = code
        elif weights.exists() and not (found and found[2] == _digest(weights)):
            changed = weights
        else:
            return
    except OSError as error:
        raise FileError(f"{error.filename}: cannot be read: {error.strerror}") from error
    raise FileError(
        f"{changed}: irimport did not write this file, or it has been changed since. "
        "Choose another folder, or replace it with --force"
    )


def _write(folder: Path, text: str, tensors: Mapping[str, torch.Tensor]) -> None:
    """Neither file is replaced until both are whole."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            code, weights = Path(scratch, CODE), Path(scratch, WEIGHTS)
            save_file(dict(tensors), weights)
            stamp = _STAMP.format(f"{_digest(text.encode())}:{_digest(weights)}")
            code.write_text(stamp + text, "utf-8")
            weights.chmod(code.stat().st_mode)
            for path in (weights, code):
                path.replace(folder / path.name)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", error)
        raise FileError(f"{folder}: cannot be written: {reason}") from error
