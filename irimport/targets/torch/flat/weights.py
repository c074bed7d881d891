"""A model's stored tensors as the parameters and buffers of a flat module."""

from __future__ import annotations

import collections
from keyword import iskeyword

from torch import nn

from irimport.core.graph import CoreGraph, Value
from irimport.ir import Role
from irimport.ir.names import Names, ascii_word
from irimport.targets.torch.kept import KeepsTypes
from irimport.targets.torch.mixed_precision import is_kept
from irimport.targets.torch.tensors import copy_of

_MAX_DEPTH = 16


class _Attributes:
    """The names that a module has."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __contains__(self, name: object) -> bool:
        word = str(name)
        return iskeyword(word) or hasattr(type(self._module), word) or hasattr(self._module, word)


class Weights:
    """Gives `module` a copy of each weight of `graph`, and of each constant that is asked for.

    Dotted names lie in nested modules, so that the `state_dict` has the model's own keys.
    """

    def __init__(self, module: KeepsTypes, graph: CoreGraph) -> None:
        self.module, self.graph = module, graph
        self.paths: dict[Value, str] = {}
        self._owners: dict[tuple[str, str], tuple[nn.Module, str]] = {}
        self._names: dict[str, Names] = collections.defaultdict(Names)
        self._names[""] = Names(_Attributes(module))
        for value in graph.initializers:
            if value.is_weight:
                owner, attribute, self.paths[value] = self._place(value.name)
                if value.role is Role.PARAMETER:
                    learns = not value.provenance.frozen
                    owner.register_parameter(attribute, nn.Parameter(copy_of(value), learns))
                else:
                    owner.register_buffer(attribute, copy_of(value), value.role is Role.BUFFER)
        self.module.kept = [path for value, path in self.paths.items() if is_kept(value)]

    def path_of(self, value: Value) -> str:
        """The path of a stored value. A constant is a buffer outside the `state_dict`."""
        if value not in self.paths:
            self.paths[value] = name = f"_constant{len(self.paths)}"
            self.module.register_buffer(name, copy_of(value), persistent=False)
            if is_kept(value):
                self.module.kept = [*self.module.kept, name]
        return self.paths[value]

    def _place(self, name: str) -> tuple[nn.Module, str, str]:
        """The module that is to hold `name`, a free attribute of it, and the path to that."""
        *parents, leaf = map(ascii_word, name.split(".", _MAX_DEPTH))
        owner, prefix = self.module, ""
        for word in parents:
            if (prefix, word) not in self._owners:
                attribute = self._names[prefix].fresh(word)
                owner.add_module(attribute, child := nn.Module())
                self._owners[prefix, word] = child, f"{prefix}{attribute}."
                self._names[f"{prefix}{attribute}."] = Names(_Attributes(child))
            owner, prefix = self._owners[prefix, word]
        attribute = self._names[prefix].fresh(leaf)
        return owner, attribute, prefix + attribute
