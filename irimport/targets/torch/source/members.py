"""What the code of one module reaches through `self`, and the tensors that it holds for it."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from irimport.core.graph import Value
from irimport.ir import Role
from irimport.ir.names import Names, snake_case
from irimport.modules import Module, ModuleTree
from irimport.modules.tree import Path, is_index, prefixes
from irimport.targets.torch.anchors import ANCHORS
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.classes import Construction, Entry
from irimport.targets.torch.source.definitions import Definitions
from irimport.targets.torch.tensors import TORCH_DTYPES, copy_of

RESERVED = frozenset([*dir(nn.Module), "training", "expect"])
"""What a module cannot call a part of it."""

_MAX_LISTED = 16


class Members:
    """Those of the module at `path`.

    Attributes:
        entries: The statements of `__init__` that make the constants and helpers that were read.
    """

    def __init__(
        self, tree: ModuleTree, module: Module, definitions: Definitions, tables: dict[Value, str]
    ) -> None:
        self.tree, self.path, self.name_of = tree, module.path, definitions.name_of
        self.entries: list[Entry] = []
        self._tables = tables
        self._names = Names({*RESERVED, *module.children, *module.weights})
        self._held: dict[object, str] = {}

    def reach(self, path: Path) -> ast.expr:
        """The module or the weight at a path inside this module."""
        if path == self.path:  # The model is itself a chain.
            return syntax.attribute(syntax.call("super"), "forward")
        found = syntax.name("self")
        for *owner, word in prefixes(path)[len(self.path) :]:
            if tuple(owner) in self.tree.lists:
                found = syntax.item(found, int(word))
            else:
                is_plain = not is_index(word)
                found = (
                    syntax.attribute(found, word)
                    if is_plain
                    else syntax.call("getattr", found, word)
                )
        return found

    def reach_items(self, paths: Sequence[Path]) -> ast.expr:
        """Consecutive items of a list."""
        owner, first, end = paths[0][:-1], int(paths[0][-1]), int(paths[-1][-1]) + 1
        whole = self.reach(owner)
        if (first, end) == (0, self.tree.lists[owner][-1] + 1):
            return whole
        return syntax.item(
            whole, ast.Slice(syntax.literal(first) if first else None, syntax.literal(end))
        )

    def stored(self, value: Value, hints: Sequence[str]) -> ast.expr:
        """A weight inside this module, or a constant, which becomes a buffer of its own."""
        if value.in_checkpoint:
            inside = (p for p in self.tree.paths[value] if p[: len(self.path)] == self.path)
            return self.reach(next(inside))
        words = [value.provenance.key.rpartition(".")[2], *hints]
        word = next((w for w in words if re.fullmatch("[a-z][a-z_]+", w)), "constant")
        return self._buffer(value, word, lambda: self._constant(value))

    def _buffer(self, key: object, word: str, make: Any) -> ast.expr:
        if key not in self._held:
            self._held[key] = self._names.fresh(word)
            self.entries.append(Entry("constant", self._held[key], make()))
        return syntax.name(f"self.{self._held[key]}")

    def _constant(self, value: Value) -> Construction:
        """One that is short or regular stands in the code. Any other lies in a file."""
        tensor = copy_of(value)
        flat, shape = np.ravel(value.constant), tuple(tensor.shape)  # type: ignore[arg-type]
        dtype = {} if tensor.dtype in (torch.int64, torch.bool) else {"dtype": tensor.dtype}
        if not flat.size:
            made = syntax.call("torch.empty", shape, dtype=tensor.dtype)
        elif flat.size <= _MAX_LISTED and not tensor.is_complex():
            leaf = syntax.shortest if tensor.dtype is torch.float32 else None
            made = syntax.call("torch.tensor", syntax.literal(tensor.tolist(), leaf), **dtype)
        elif flat.dtype.kind in "bi" and (flat == flat[0]).all():
            made = syntax.call("torch.full", shape, flat[0], **dtype)
        elif flat.dtype.kind == "i" and (flat == np.arange(flat.size)).all():
            made = syntax.call("torch.arange", flat.size, **dtype)
            made = syntax.call(syntax.attribute(made, "reshape"), *shape) if shape[1:] else made
        else:
            key = self._tables.setdefault(value, f"table_{len(self._tables)}")
            return Construction("load_constant", {"key": key})
        return Construction(made)

    def tensor_like(self, dtype: torch.dtype, is_any_type: bool) -> ast.expr:
        """A tensor that tells the device, and what has become of a float type."""
        for weight, paths in self.tree.paths.items():
            is_inside = any(path[: len(self.path)] == self.path for path in paths)
            is_like = is_any_type or TORCH_DTYPES[weight.dtype] is dtype
            if is_inside and is_like and weight.role is Role.PARAMETER:
                return self.stored(weight, ())
        empty = Construction(syntax.call("torch.empty", 0, dtype=dtype))
        return self._buffer(dtype, ANCHORS[dtype].lstrip("_"), lambda: empty)

    def helper_module(self, class_: type[nn.Module], arguments: Sequence[Any]) -> ast.expr:
        """A new submodule that a kernel needs."""
        word = self._names.fresh(snake_case(class_.__name__))
        made = Construction(syntax.call(self.name_of(class_), *arguments))
        self.entries.append(Entry("module", word, made))
        return syntax.name(f"self.{word}")
