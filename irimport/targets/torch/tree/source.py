"""From a converted model to the text of its classes and the tensors that they are to hold."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs
import torch

from irimport.core.graph import CoreGraph
from irimport.targets.target import Target
from irimport.targets.torch.naming import Names
from irimport.targets.torch.tree.classes import Argument, Classes, Entry, Made, layer_made
from irimport.targets.torch.tree.definitions import Definitions
from irimport.targets.torch.tree.grouping import Grouping
from irimport.targets.torch.tree.layers import make_layers
from irimport.targets.torch.tree.literals import literal, tensor_literal
from irimport.targets.torch.tree.measuring import measure_sizes
from irimport.targets.torch.tree.places import Places, attribute, is_number, prefixes
from irimport.targets.torch.tree.reading import read_steps
from irimport.targets.torch.tree.rolling import roll
from irimport.targets.torch.tree.statements import function_of
from irimport.targets.torch.tree.steps import Member, Path, Stored, pruned
from irimport.targets.torch.tree.wrapping import wrapped
from irimport.targets.torch.tree.zipping import zip_lists

_MAX_GAPS = 16
"""A list has at most this many more empty places than modules."""


@attrs.frozen
class GeneratedCode:
    """The code of a class `Model`.

    Attributes:
        imports: The statements that must come before `code`.
        foreign: The functions that it calls and does not define, by name.
        tensors: What the model is to hold, by key. A tied tensor has one.
    """

    imports: Collection[str]
    code: str
    foreign: Mapping[str, Any]
    tensors: Mapping[str, torch.Tensor]


def source_of(graph: CoreGraph, target: Target, tables: Collection[str]) -> GeneratedCode:
    """The code for a graph whose nodes `target` all accepts. `tables` names weights to freeze."""
    block = read_steps(graph, target, tables)
    make_layers(block)
    block = pruned(block)
    places = Places(block)
    tree = _Tree(places, Grouping(block, places))
    tree.made(())
    classes = [
        "\n".join(w for line in lines for w in wrapped(line)) for lines in tree.classes.sources()
    ]
    definitions = tree.definitions
    code = "\n\n\n".join([*definitions.sources, *classes]) + "\n"
    imports = {*definitions.imports, *["import torch"] * ("torch." in code)} - {""}
    tensors = {".".join(home): tensor for home, tensor in tree.tensors.items()}
    return GeneratedCode(imports, code, definitions.foreign, tensors)


def _constant_name(constant: Stored) -> str:
    """The last word of a name such as "embeddings.position_ids", or else what it is to its op."""
    owner, _, leaf = constant.name.rpartition(".")
    words = [leaf] * bool(owner) + constant.hints
    return next((word for word in words if re.fullmatch("[a-z][a-z_]+(16|64)?", word)), "constant")


class _Tree:
    """Describes each module to `classes`, the innermost first."""

    def __init__(self, places: Places, grouping: Grouping) -> None:
        self.definitions = Definitions()
        self.classes = Classes(self.definitions, places.class_names)
        self.tensors = {stored.home: stored.load() for stored in places.tensors}
        self._layers, self._functions = places.layers, grouping.functions
        self._stored = {stored.home: stored for stored in places.tensors}
        self._parts: dict[Path, dict[str, None]] = collections.defaultdict(dict)
        paths = [*self._stored, *self._layers, *self._functions]
        existing = {prefix for path in paths for prefix in prefixes(path)}
        for path in [*places.order, *paths]:
            for prefix in filter(existing.__contains__, prefixes(path)):
                self._parts[prefix[:-1]][prefix[-1]] = None
        self._lists = {
            path: sorted(map(int, parts))
            for path, parts in self._parts.items()
            if all(map(is_number, parts))
            and max(map(int, parts)) < 2 * len(parts) + _MAX_GAPS
            and (not path or path not in self._functions)
        }
        self._chains: set[Path] = set()
        for function in self._functions.values():
            self._chains |= roll(function, self._lists)
            zip_lists(function, self._lists)
            measure_sizes(function)

    def made(self, path: Path) -> Made:
        """The construction of what lies at `path`."""
        if path in self._layers:
            return layer_made(self._layers[path], self.definitions.name_of)
        if path and path in self._lists:
            return self._list("nn.Sequential" if path in self._chains else "nn.ModuleList", path)
        if path in self._lists:
            entries, base = [Entry("", self._list("super().__init__", path))], "nn.Sequential"
        else:
            entries, base = [self._entry((*path, name)) for name in self._parts[path]], "nn.Module"
        constants: dict[Stored, str] = {}
        names = Names()

        def reach(held: Member | Stored) -> str:
            if isinstance(held, Member) and not held.path:  # The model is itself a chain.
                return "super().forward"
            if isinstance(held, Member):
                part = f"[{held.part.start or ''}:{held.part.stop}]" if held.part else ""
                return self._reach(path, held.path) + part
            if held.role != "constant":
                return self._reach(path, held.home)
            if held not in constants:
                taken = {*self._parts[path], *constants.values()}
                word = _constant_name(held)
                constants[held] = names.free(attribute(word), taken.__contains__)
            return f"self.{constants[held]}"

        block = self._functions.get(path)
        function = function_of(block, reach, self.definitions.name_of) if block else None
        for stored, name in constants.items():
            if stored.name.startswith("_anchor") and not stored.load().numel():
                entries.append(Entry("# It follows `.to()`, and so tells the device and the type."))
            tensor = tensor_literal(stored.load())
            entries.append(Entry(f'self.register_buffer("{name}", {tensor}, persistent=False)'))
        return self.classes.module(
            path, [*entries, *([] if path else self._ties())], function, base
        )

    def _list(self, callee: str, path: Path) -> Made:
        indices = map(str, range(self._lists[path][-1] + 1))
        items = [
            self.made((*path, index)) if index in self._parts[path] else Made("nn.Identity")
            for index in indices
        ]
        return Made(callee, items=items)

    def _entry(self, path: Path) -> Entry:
        name = path[-1]
        if path not in self._stored:
            before = f'self.add_module("{name}", ' if is_number(name) else f"self.{name} = "
            return Entry(before, self.made(path), ")" * is_number(name))
        tensor = self.tensors[path]
        sizes = [Argument("size", str(size)) for size in tensor.shape] or [Argument("size", "()")]
        made = Made(
            "torch.empty", [*sizes, Argument("dtype", literal(tensor.dtype), "torch.float32")]
        )
        if self._stored[path].role == "parameter":
            return Entry(f"self.{name} = nn.Parameter(", made, ")")
        return Entry(f'self.register_buffer("{name}", ', made, ")")

    def _ties(self) -> list[Entry]:
        return [
            Entry(f"{self._reach((), (*path, name))} = {self._reach((), stored.home)}")
            for path, layer in self._layers.items()
            for name, stored in layer.tensors.items()
            if stored.home != (*path, name)
        ]

    def _reach(self, start: Path, path: Path) -> str:
        """How the code of the module at `start` gets at `path`."""
        text = "self"
        for *owner, name in prefixes(path)[len(start) :]:
            if tuple(owner) in self._lists:
                text += f"[{name}]"
            else:
                text = f'getattr({text}, "{name}")' if is_number(name) else f"{text}.{name}"
        return text
