"""A model as the files `model.py` and `model.safetensors`, which do not need irimport."""

from __future__ import annotations

import ast
import hashlib
import io
import re
from pathlib import Path
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreModel
from irimport.formats.pytorch.layout_check import refuse_transposed
from irimport.formats.pytorch.weights_file import write_weights
from irimport.ir.errors import FileError, UnsupportedError
from irimport.modules import Layer, ModuleTree
from irimport.modules.report import active_layers
from irimport.targets.code_folder import is_unfinished, replacing_code
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.formatter import formatted
from irimport.targets.torch.source.loader import instance_of
from irimport.targets.torch.source.target import TORCH_NN
from irimport.targets.torch.state import Stateful
from irimport.targets.torch.tensors import from_numpy

CODE, WEIGHTS, CONSTANTS = "model.py", "model.safetensors", "constants.safetensors"

_STAMP = "# Written by irimport, which replaces these files only while they match {}.\n"
_DOCSTRING = '"""A model in PyTorch. `load()` returns it with its weights, {}."""\n\n'
_LOAD = f"""
def load(path=None):
    model = Model()
    load_model(model, path or Path(__file__).with_name({WEIGHTS!r}))
    return model.eval()
"""
_AS_EXPORTED = """
model.eval()
for name in {}:
    model.get_submodule(name).train()
return model
"""
_CHECKED_LOAD = f"""
load_model(model, Path(__file__).with_name({WEIGHTS!r}))
for name in {{names}}:
    model.get_submodule(name).register_load_state_dict_pre_hook({{hook}})
if path:
    load_model(model, path)
"""
_LOAD_CONSTANT = f"""
def load_constant(key):
    with safe_open(Path(__file__).with_name({CONSTANTS!r}), "pt") as file:
        return file.get_tensor(key)
"""


def write_folder(model: CoreModel, path: Path, force: bool) -> None:
    """Write a model that was converted for "torch.nn"."""
    if not force:
        _check_replaceable(path)
    code = TORCH_NN.code(model)
    if code.definitions.foreign:
        names = ", ".join(code.definitions.foreign)
        raise UnsupportedError(f"a kernel calls {names}, whose code needs more than PyTorch")
    module, constants = instance_of(code), dict(code.constants)
    load: Any = ast.parse(_LOAD).body[0]
    if squares := _square_layers(code.tree):
        hook = code.definitions.name_of(refuse_transposed)
        load.body[1:2] = ast.parse(_CHECKED_LOAD.format(names=squares, hook=hook)).body
    docstring = _DOCSTRING.format("in eval mode")
    if active := active_layers(code.tree):
        load.body[-1:] = ast.parse(_AS_EXPORTED.format(active)).body
        docstring = _DOCSTRING.format("training as it was exported")
    if model.state:
        initial = {f"state_{i}": from_numpy(s.initial.numpy()) for i, s in enumerate(model.state)}
        names = module._parameter_names()[-len(initial) :]
        state = {n: syntax.call("load_constant", k) for n, k in zip(names, initial, strict=True)}
        wrapped = syntax.call(code.definitions.name_of(Stateful), syntax.name("model"), state)
        load.body.insert(-1, syntax.assign(syntax.name("model"), wrapped))
        constants |= initial
    loaders = [*ast.parse(_LOAD_CONSTANT).body[: bool(constants)], load]
    text = formatted(docstring + code.definitions.module(*code.classes, *loaders))
    with replacing_code(path / CODE) as stage:
        write_weights(_untied(module), stage / WEIGHTS)
        if constants:
            write_weights(constants, stage / CONSTANTS)
        files = [stage / name for name in (WEIGHTS, CONSTANTS)[: 1 + bool(constants)]]
        stamp = _STAMP.format(":".join([_digest(text.encode()), *map(_digest, files)]))
        (stage / CODE).write_text(stamp + text, "utf-8")


def _square_layers(tree: ModuleTree) -> list[str]:
    """The linear layers whose weight is [in, out], if none of those has two different sizes."""
    layers = [each for each in tree.modules.values() if isinstance(each, Layer)]
    turned = [x for x in layers if x.node.op is ops.linear and not x.node.params["transposed"]]
    are_square = all(len(set(layer.weights["weight"].shape)) == 1 for layer in turned)
    return [".".join(layer.path) for layer in turned if are_square]


def _untied(module: Any) -> dict[str, torch.Tensor]:
    """The `state_dict` with each tied weight under its first name, as `load_model` takes it."""
    firsts: dict[int, tuple[str, torch.Tensor]] = {}
    for key, tensor in module.state_dict(keep_vars=True).items():
        firsts.setdefault(id(tensor), (key, tensor.detach()))
    return dict(firsts.values())


def _digest(held: bytes | Path) -> str:
    with io.BytesIO(held) if isinstance(held, bytes) else held.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def _check_replaceable(folder: Path) -> None:
    """Raise `FileError` if the folder has one of the files, and it is not as it was written."""
    try:
        if is_unfinished(folder / CODE):
            return
        whole = (folder / CODE).read_text("utf-8", "replace") if (folder / CODE).is_file() else ""
        stamp, _, text = whole.partition("\n")
        found = re.fullmatch(_STAMP.format(r"([\w:]+)"), f"{stamp}\n")
        digests = [*(found[1].split(":") if found else ()), "", "", ""]
        for name, digest in zip((CODE, WEIGHTS, CONSTANTS), digests, strict=False):
            path = folder / name
            if path.exists() and digest[:8] != _digest(text.encode() if name == CODE else path):
                raise FileError(
                    f"{path}: irimport did not write this file, or it has been changed since. "
                    "Choose another folder, or replace it with --force"
                )
    except OSError as error:
        raise FileError(f"{error.filename}: cannot be read: {error.strerror}") from error
