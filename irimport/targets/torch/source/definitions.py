"""What generated code calls its functions, and a copy of each that PyTorch does not have."""

from __future__ import annotations

import ast
import builtins
import inspect
import math
import operator
import re
import sys
import textwrap
import types
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from irimport.ir.errors import UnsupportedError
from irimport.ir.names import Names, ascii_word
from irimport.targets.torch.source import syntax

_SPACES = {
    "F": functional,
    "nn": nn,
    "torch": torch,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
    "": builtins,
    "math": math,
    "operator": operator,
}
_IMPORTABLE = frozenset([*sys.stdlib_module_names, "torch", "numpy"])
_IMPORTS = {
    "F": "from torch.nn import functional as F",
    "nn": "from torch import nn",
    "Path": "from pathlib import Path",
    "load_model": "from safetensors.torch import load_model",
    "safe_open": "from safetensors import safe_open",
    **{name: f"import {name}" for name in ("torch", "math", "operator")},
}
_OWN_NAMES = ("Model", "load", "load_constant", "getattr", "range", "slice", "sum", "super", "zip")


class Definitions:
    """The helpers of one file.

    Attributes:
        names: Every name that the code has outside its classes.
        copies: The code of each helper, after that of those it uses.
        foreign: What could not be copied, by the name that the code has for it.
    """

    def __init__(self) -> None:
        self.names = {*_OWN_NAMES, *_IMPORTS}
        self.copies: list[ast.stmt] = []
        self.foreign: dict[str, Any] = {}
        self._imports = dict(_IMPORTS)
        self._known: dict[int, tuple[Any, str]] = {}

    def name_of(self, function: Any) -> str:
        """What the code calls a function or a class."""
        if id(function) not in self._known:
            self._known[id(function)] = function, public_name(function) or self._own(function)
        return self._known[id(function)][1]

    def module(self, *statements: ast.stmt) -> str:
        """The text of a file with the imports that it needs, the helpers and `statements`."""
        body = ast.Module([*self.copies, *statements], [])
        used = {node.id for node in ast.walk(body) if isinstance(node, ast.Name)}
        lines = [line for name, line in self._imports.items() if name in used]
        lines.sort(key=lambda line: (line.startswith("from"), line))
        standard = [line for line in lines if line.split()[1] in sys.stdlib_module_names]
        others = [line for line in lines if line not in standard]
        return "\n".join([*standard, "", *others, "", ast.unparse(body), ""])

    def _own(self, function: Any) -> str:
        word = ascii_word(getattr(function, "__name__", "function"))
        name = Names({*self.names, *dir(builtins)}).fresh(word)
        self.names.add(name)
        self._known[id(function)] = function, name  # It may call itself.
        try:
            self.copies.append(self._copy(function, name))
        except (OSError, TypeError, SyntaxError, UnsupportedError):
            self.foreign[name] = function
        return name

    def _copy(self, function: Any, name: str) -> ast.stmt:
        """Raises `TypeError` for code that needs more than PyTorch and Python have."""
        module = inspect.getmodule(function)
        if module is None or not function.__qualname__.isidentifier():
            raise TypeError("it is not defined at the top of a module")
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        definition.name = name
        definition.decorator_list = [
            d for d in definition.decorator_list if ast.unparse(d) != "named"
        ]
        definition = _WithoutAnnotations().visit(definition)
        nodes = list(ast.walk(definition))
        used = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.id for node in used if isinstance(node.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        outer = {node.id for node in used} & vars(module).keys() - local
        renamed = {word: self.expression_of(word, vars(module)[word]) for word in sorted(outer)}
        return _Renamer(renamed).visit(definition)  # type: ignore[no-any-return]

    def expression_of(self, name: str, held: Any) -> ast.expr:
        """What takes the place of a global name in a copy."""
        if not isinstance(held, types.ModuleType):
            is_code = callable(held)
            return (
                syntax.name(self.name_of(inspect.unwrap(held))) if is_code else syntax.literal(held)
            )
        if prefix := next((prefix for prefix, space in _SPACES.items() if space is held), None):
            return syntax.name(prefix)
        if held.__name__.partition(".")[0] not in _IMPORTABLE:
            raise TypeError(f"it needs {held.__name__}")
        self._imports[name] = f"import {held.__name__}" + f" as {name}" * (name != held.__name__)
        self.names.add(name)
        return syntax.name(name)


def public_name(function: Any) -> str | None:
    """The name of a function or a class of PyTorch's or Python's."""
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return f"torch.ops.{function}"
    name = re.sub("^(linalg|fft|special)_", "", getattr(function, "__name__", ""))
    found = (prefix for prefix, space in _SPACES.items() if getattr(space, name, None) is function)
    return next((f"{prefix}.{name}".lstrip(".") for prefix in found), None)


class _WithoutAnnotations(ast.NodeTransformer):
    """Removes them, since they name our own types."""

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and syntax.assign(node.target, node.value)


class _Renamer(ast.NodeTransformer):
    def __init__(self, names: dict[str, ast.expr]) -> None:
        self._names = names

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._names.get(node.id, node)
