"""A flat module as a Python package, as `fx.GraphModule.to_folder` means to write one."""

from __future__ import annotations

import ast
import keyword
from pathlib import Path

import torch
from torch import fx

from irimport.ir.errors import InputError
from irimport.targets.code_folder import replacing_code
from irimport.targets.torch.kept import KeepsTypes
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.definitions import Definitions
from irimport.targets.torch.source.formatter import formatted

_CLASS = """
class Module(nn.Module):
    def __init__(self):
        super().__init__()
        self.__dict__.update(torch.load(Path(__file__).with_name("state.pt"), weights_only=False))
"""
_STATE = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules", "training")


def write_folder(module: fx.GraphModule, folder: Path, name: str) -> None:
    """fx's own forgets which buffers are not in the `state_dict`, and what the code imports."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot be the name of a class")
    definitions, code = Definitions(), module.graph.python_code("self")
    forward = ast.parse(code.src).body[-1]
    used = {node.id for node in ast.walk(forward) if isinstance(node, ast.Name)}
    aliases = [
        syntax.assign(syntax.name(key), value)
        for key, held in code.globals.items()
        if key in used and ast.unparse(value := definitions.expression_of(key, held)) != key
    ]
    (class_,) = ast.parse(_CLASS).body
    assert isinstance(class_, ast.ClassDef)
    class_.name, class_.body = name, [*class_.body, forward]
    kept = getattr(module, "kept", ())
    if kept:
        class_.bases = [syntax.name(definitions.name_of(KeepsTypes))]
    text = formatted(definitions.module(*aliases, class_))
    with replacing_code(folder / "module.py") as stage:
        with (stage / "state.pt").open("wb") as file:
            torch.save({key: getattr(module, key) for key in _STATE} | {"kept": kept}, file)
        (stage / "module.py").write_text(text, encoding="utf-8")
        (stage / "__init__.py").write_text(f"from .module import {name}\n", encoding="utf-8")
