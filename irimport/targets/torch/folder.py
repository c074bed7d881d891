"""A flat module as a Python package, as `fx.GraphModule.to_folder` means to write one."""

from __future__ import annotations

import keyword
import textwrap
from pathlib import Path
from typing import Any

import torch
from torch import fx

from irimport.ir.errors import InputError
from irimport.targets.code_folder import replacing_code

_MODULE = """\
import pathlib

import torch
{imports}


class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        path = pathlib.Path(__file__).with_name("state.pt")
        parameters, buffers, unsaved, modules = torch.load(path, weights_only=False)
        for name, parameter in parameters.items():
            self.register_parameter(name, parameter)
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=name not in unsaved)
        for name, module in modules.items():
            self.add_module(name, module)

{forward}
"""


def write_folder(module: fx.GraphModule, folder: Path, name: str) -> None:
    """fx's own forgets which buffers are not in the `state_dict`, and what the code imports."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f"{name!r} cannot be the name of a class")
    code = module.graph.python_code("self")
    forward = code.src.strip()
    used = [(key, held) for key, held in code.globals.items() if key != "torch" and key in forward]
    imports = "\n".join(_import(key, held) for key, held in used)
    text = _MODULE.format(imports=imports, name=name, forward=textwrap.indent(forward, " " * 4))
    state = module._parameters, module._buffers, module._non_persistent_buffers_set, module._modules
    with replacing_code(folder / "module.py") as stage:
        with (stage / "state.pt").open("wb") as file:
            torch.save(state, file)
        (stage / "module.py").write_text(text, encoding="utf-8")
        (stage / "__init__.py").write_text(f"from .module import {name}\n", encoding="utf-8")


def _import(key: str, held: Any) -> str:
    if key in fx.graph._custom_builtins:
        return str(fx.graph._custom_builtins[key].import_str)
    return f"from {held.__module__} import {held.__name__} as {key}"
