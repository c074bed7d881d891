"""What generated code calls its functions, and a copy of each that PyTorch does not have."""

from __future__ import annotations

import ast
import builtins
import inspect
import math
import operator
import re
import sys
import types
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from irimport.ir.errors import UnsupportedError
from irimport.targets.torch.naming import Names, word_of
from irimport.targets.torch.tree.literals import literal

_SPACES = (
    ("F.", functional, "from torch.nn import functional as F"),
    ("nn.", nn, "from torch import nn"),
    ("torch.", torch, "import torch"),
    ("torch.linalg.", torch.linalg, "import torch"),
    ("torch.fft.", torch.fft, "import torch"),
    ("torch.special.", torch.special, "import torch"),
    ("", builtins, ""),
    ("math.", math, "import math"),
    ("operator.", operator, "import operator"),
)
_IMPORTABLE = frozenset([*sys.stdlib_module_names, "torch", "numpy"])
_OWN_NAMES = ("Model", "Stateful", "load", "load_model", "Path", "F", "nn", "torch")


class Definitions:
    """The imports and the helpers of one file.

    Attributes:
        names: Every name that the code uses outside its classes.
        sources: The code of each helper, after that of those it uses.
        foreign: What could not be copied, by the name that the code has for it.
    """

    def __init__(self) -> None:
        self.imports = {"from torch import nn"}
        self.names = {*_OWN_NAMES, "getattr", "range", "slice", "zip"}
        self.sources: list[str] = []
        self.foreign: dict[str, Any] = {}
        self._known: dict[int, tuple[Any, str]] = {}

    def name_of(self, function: Any) -> str:
        """What the code calls a function or a class."""
        if id(function) not in self._known:
            self._known[id(function)] = function, self._public(function) or self._own(function)
        return self._known[id(function)][1]

    def _public(self, function: Any) -> str | None:
        if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return f"torch.ops.{function}"
        name = re.sub("^(linalg|fft|special)_", "", getattr(function, "__name__", ""))
        for prefix, space, line in _SPACES:
            if getattr(space, name, None) is function:
                self.imports.add(line)
                self.names.add(prefix.partition(".")[0] or name)
                return prefix + name
        return None

    def _own(self, function: Any) -> str:
        own = word_of(getattr(function, "__name__", "function"))
        name = Names().free(own, lambda name: name in self.names or hasattr(builtins, name))
        self.names.add(name)
        self._known[id(function)] = function, name  # It may call itself.
        try:
            self.sources.append(self._copy(function, name))
        except (OSError, TypeError, SyntaxError, UnsupportedError):
            self.foreign[name] = function
        return name

    def _copy(self, function: Any, name: str) -> str:
        """Raises `TypeError` for code that needs more than PyTorch and Python have."""
        module = inspect.getmodule(function)
        if module is None or not function.__qualname__.isidentifier():
            raise TypeError("it is not defined at the top of a module")
        source = _bare(inspect.getsource(function))
        nodes = list(ast.walk(ast.parse(source)))
        used = [node for node in nodes if isinstance(node, ast.Name)]
        local = {node.id for node in used if isinstance(node.ctx, ast.Store)}
        local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        outer = [node for node in used if node.id not in local and node.id in vars(module)]
        edits = [(node, node, self._outer(node.id, vars(module)[node.id])) for node in outer]
        source = _edited(source, [(_start(a), _end(b), text) for a, b, text in edits])
        return re.sub(r"^(def|class) \w+", rf"\1 {name}", source, count=1, flags=re.MULTILINE)

    def _outer(self, name: str, held: Any) -> str:
        """What takes the place of a global name in a copy."""
        if not isinstance(held, types.ModuleType):
            return self.name_of(inspect.unwrap(held)) if callable(held) else literal(held)
        for prefix, space, line in _SPACES:
            if space is held:
                self.imports.add(line)
                self.names.add(prefix.partition(".")[0])
                return prefix[:-1]
        if held.__name__.partition(".")[0] not in _IMPORTABLE:
            raise TypeError(f"it needs {held.__name__}")
        self.imports.add(f"import {held.__name__}" + f" as {name}" * (name != held.__name__))
        self.names.add(name)
        return name


_Place = tuple[int, int]


def _start(node: Any) -> _Place:
    return node.lineno, node.col_offset


def _end(node: Any) -> _Place:
    return node.end_lineno, node.end_col_offset


def _edited(source: str, edits: list[tuple[_Place, _Place, str]]) -> str:
    data = source.encode()
    starts = [0, 0, *(found.end() for found in re.finditer(b"\n", data))]
    for (row, column), (end_row, end_column), text in sorted(edits, reverse=True):
        data = data[: starts[row] + column] + text.encode() + data[starts[end_row] + end_column :]
    return data.decode()


def _bare(source: str) -> str:
    """A definition without the annotations and comments that are meant for our own tools."""
    source = re.sub(r"  # (type: ignore|noqa).*", "", source.removeprefix("@named\n"))
    edits = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.arg) and node.annotation:
            edits.append((_start(node), _end(node), f"{node.arg}\0"))
        elif isinstance(node, ast.AnnAssign) and node.value:
            edits.append((_end(node.target), _end(node.annotation), ""))
        elif isinstance(node, ast.FunctionDef) and node.returns:
            edits.append((_start(node.returns), _end(node.returns), "\0"))
    source = _edited(source, edits).replace(" -> \0", "").replace("\0 = ", "=")
    return source.replace("\0", "").rstrip()
