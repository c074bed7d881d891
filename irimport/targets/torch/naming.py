"""Safe Python names for what a model names. fx pastes them into code, unquoted.

None of them begins with an underscore, so that those are free for the module's own use.
"""

from __future__ import annotations

import builtins
import collections
import keyword
import re
from collections.abc import Callable, Iterable

from torch import nn

_MAX_LENGTH = 200
_MAX_DEPTH = 16
_USED_BY_FX = frozenset(
    "self torch device inf nan NoneType pytree fx_pytree getattr slice list len Ellipsis".split()  # noqa: SIM905
)


def word_of(text: str) -> str:
    """`text` in ASCII letters, digits and inner underscores."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", text[:_MAX_LENGTH]).lstrip("_") or "unnamed"


class Names:
    """Finds free names, in a time that does not grow with the number of clashes."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()

    def free(self, word: str, is_taken: Callable[[str], bool]) -> str:
        """`word`, or else it with a number."""
        name = word
        while keyword.iskeyword(name) or is_taken(name):
            self._counts[word] += 1
            name = f"{word}_{self._counts[word]}"
        return name


def parameter_names(names: Iterable[str]) -> list[tuple[str, str]]:
    """For each input, a parameter of `forward`, and the name of its fx node."""
    found: dict[str, str] = {}
    finder = Names()
    for index, word in enumerate(map(word_of, names)):
        word = f"input_{word}" if word[0].isdigit() else word
        name = finder.free(word, lambda name: name in found or name in _USED_BY_FX)
        # fx would rename `input` to `input_1`, and so overwrite a parameter of that name.
        found[name] = f"_input{index}" if hasattr(builtins, name) else name
    return list(found.items())


class Hierarchy:
    """Places dotted names in nested modules, so that a `state_dict` has the model's own keys."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._names = Names()
        self._modules: dict[tuple[str, str], tuple[nn.Module, str]] = {}

    def place(self, name: str) -> tuple[nn.Module, str, str]:
        """The module that is to hold `name`, a free attribute of it, and the path to that."""
        *parents, leaf = map(word_of, name.split(".", _MAX_DEPTH))
        owner, prefix = self._root, ""
        for word in parents:
            if (prefix, word) not in self._modules:
                attribute = self._free(owner, word)
                owner.add_module(attribute, child := nn.Module())
                self._modules[prefix, word] = child, f"{prefix}{attribute}."
            owner, prefix = self._modules[prefix, word]
        attribute = self._free(owner, leaf)
        return owner, attribute, prefix + attribute

    def _free(self, owner: nn.Module, word: str) -> str:
        return self._names.free(
            word, lambda name: hasattr(type(owner), name) or hasattr(owner, name)
        )
