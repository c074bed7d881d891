"""What the code of one module reaches through `self`, and the tensors that it holds for it."""

from __future__ import annotations

import ast
import collections
import hashlib
import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from irimport import ops
from irimport.core.graph import Value, all_nodes
from irimport.ir import Role
from irimport.ir.names import Names, snake_case
from irimport.modules import Module, ModuleTree
from irimport.modules.hyperparameters import Hyperparameters
from irimport.modules.tree import Path, is_index, prefixes
from irimport.targets.torch.anchors import ANCHORS
from irimport.targets.torch.mixed_precision import is_kept, read_only_wide
from irimport.targets.torch.source import syntax
from irimport.targets.torch.source.code import Code
from irimport.targets.torch.source.constructions import Construction, Entry
from irimport.targets.torch.source.definitions import Definitions
from irimport.targets.torch.source.hints import value_hints
from irimport.targets.torch.source.preparation import KIN
from irimport.targets.torch.tensors import TORCH_DTYPES, copy_of

RESERVED = frozenset([*dir(nn.Module), "training", "expect", "kept"])
"""What a module cannot call a part of it."""

_ROUNDING = (ops.round_even, ops.floor, ops.ceil, ops.absolute, ops.cast)
_MAX_LISTED = 16
_MAX_TEXT = 66


class Context:
    """What the modules of one file share.

    Attributes:
        packs: Whether the model takes a decoder's cache as one starred parameter.
        either_type: The values that may stay float32 whatever type the module has.
        rounded: Those that are rounded to whole numbers.
        forwards: The code of each module that has been recorded.
        tables: The constants that lie in a file, each with its key there.
        buffers: The path of each buffer that holds a constant.
    """

    def __init__(self, tree: ModuleTree, followed: Collection[torch.dtype], packs: bool) -> None:
        self.tree, self.followed, self.packs = tree, followed, packs
        self.definitions, self.sizes = Definitions(), Hyperparameters(tree, KIN)
        self.hints, self.either_type = value_hints(tree), read_only_wide(tree.graph)
        rounding = (node for node in all_nodes(tree.graph) if node.op in _ROUNDING)
        self.rounded = {node.inputs[0] for node in rounding}
        self.forwards: dict[Path, Code] = {}
        self.tables: dict[Hashable, tuple[str, Value]] = {}
        self.table_names = Names()
        self.buffers: dict[Value, list[str]] = collections.defaultdict(list)


class Members:
    """Those of the module at `path`.

    Attributes:
        entries: The statements of `__init__` that make the constants and helpers that were read.
        kept: The names of those that keep their type.
    """

    def __init__(self, context: Context, module: Module) -> None:
        self.context, self.tree, self.path = context, context.tree, module.path
        self.name_of = context.definitions.name_of
        self.entries: list[Entry] = []
        self.kept: list[str] = []
        self._names = Names({*RESERVED, *module.children, *module.weights})
        self._held: dict[object, str] = {}
        self._names_of: dict[Value, str] = {}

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
        last = None if end == self.tree.lists[owner][-1] + 1 else syntax.literal(end)
        if not (first or last):
            return whole
        return syntax.item(whole, ast.Slice(syntax.literal(first) if first else None, last))

    def stored(self, value: Value, hints: Sequence[str]) -> ast.expr:
        """A weight inside this module, or a constant, which becomes a buffer of its own."""
        if value.in_checkpoint:
            inside = (p for p in self.tree.paths[value] if p[: len(self.path)] == self.path)
            return self.reach(next(inside))
        elements = np.ravel(value.constant)  # type: ignore[arg-type]
        key: Hashable = value
        if not value.is_weight:  # Equal constants are one.
            key = value.type, is_kept(value), hashlib.sha256(elements.tobytes()).digest()
        if key not in self._held:
            is_count = elements.dtype.kind == "i" and elements.size > 1 and _counts(elements)
            words = [value.provenance.key.rpartition(".")[2], *["positions"] * is_count, *hints]
            word = next((w for w in words if re.fullmatch("[a-z][a-z_]+", w)), "constant")
            self._held[key] = name = self._names.fresh(word)
            self.entries.append(Entry("constant", name, self._constant(value, key, word)))
            self.kept += [name] * is_kept(value)
        self._names_of[value] = self._held[key]
        return syntax.name(f"self.{self._held[key]}")

    def _constant(self, value: Value, key: Hashable, word: str) -> Construction:
        """One that is short or regular stands in the code. Any other lies in a file."""
        tensor = copy_of(value)
        flat, shape = np.ravel(value.constant), tuple(tensor.shape)  # type: ignore[arg-type]
        is_default = tensor.dtype in (torch.int64, torch.bool, torch.float32)
        dtype = {} if is_default else {"dtype": tensor.dtype}
        made: ast.expr | None = None
        if not flat.size:
            made = syntax.call("torch.empty", shape, dtype=tensor.dtype)
        elif flat.size > 4 and flat.dtype.kind in "if" and _counts(flat):
            made = syntax.call("torch.arange", flat.dtype.type(flat.size), **dtype)
            made = syntax.call(syntax.attribute(made, "reshape"), *shape) if shape[1:] else made
        elif flat.size > 4 and flat.dtype.kind in "bi" and (flat == flat[0]).all():
            made = syntax.call("torch.full", shape, flat[0], **dtype)
        elif flat.size <= _MAX_LISTED and not tensor.is_complex():
            leaf = syntax.shortest if tensor.dtype is torch.float32 else None
            numbers = syntax.literal(tensor.tolist(), leaf)
            is_short = len(ast.unparse(numbers)) <= _MAX_TEXT
            made = syntax.call("torch.tensor", numbers, **dtype) if is_short else None
        if made:
            return Construction(made)
        if key not in self.context.tables:
            self.context.tables[key] = self.context.table_names.fresh(word), value
        return Construction("load_constant", {"table": self.context.tables[key][0]})

    def drop_unread(self, code: Code) -> None:
        """Forget the constants that only the dropped statements of `code` have read."""
        nodes = (node for statement in code.body for node in ast.walk(statement))
        read = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        self.entries = [entry for entry in self.entries if entry.name in read]
        self.kept = [name for name in self.kept if name in read]
        for value, name in self._names_of.items():
            self.context.buffers[value] += [".".join([*self.path, name])] * (name in read)

    def weight_like(self, dtype: torch.dtype | None) -> ast.expr | None:
        """A weight that tells what has become of a float type, or with None the device."""
        for weight, paths in self.tree.paths.items():
            is_inside = any(path[: len(self.path)] == self.path for path in paths)
            is_like = weight.role is Role.PARAMETER and TORCH_DTYPES[weight.dtype] is dtype
            if is_inside and (dtype is None or (is_like and not is_kept(weight))):
                return self.stored(weight, ())
        return None

    def anchor(self, dtype: torch.dtype) -> ast.expr:
        """An empty buffer, for a module that nothing else tells."""
        if dtype not in self._held:
            self._held[dtype] = name = self._names.fresh(ANCHORS[dtype].lstrip("_"))
            empty = Construction(syntax.call("torch.empty", 0, dtype=dtype))
            self.entries.append(Entry("constant", name, empty))
        return syntax.name(f"self.{self._held[dtype]}")

    def helper_module(self, class_: type[nn.Module], arguments: Sequence[Any]) -> ast.expr:
        """A new submodule that a kernel needs."""
        word = self._names.fresh(snake_case(class_.__name__))
        made = Construction(syntax.call(self.name_of(class_), *arguments))
        self.entries.append(Entry("module", word, made))
        return syntax.name(f"self.{word}")


def _counts(elements: Any) -> bool:
    """Whether they are 0, 1, 2 and so on, bit for bit."""
    return (
        bool(elements.tobytes() == np.arange(elements.size).astype(elements.dtype).tobytes())
        and int(elements[-1]) == elements.size - 1
    )
