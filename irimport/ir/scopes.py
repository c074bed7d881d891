"""Where in the original network a node came from."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import attrs

MAX_SCOPE_DEPTH = 32
"""Deeper levels of a name are left out."""


@attrs.frozen(cache_hash=True)
class Scope:
    """One module on the path from a model's root to a node.

    Attributes:
        name: What its parent calls it, such as "attention" or "layer.0".
        class_name: Its class, or the function that it calls; empty if the file does not tell.
    """

    name: str
    class_name: str = ""


def nested_scopes(levels: Iterable[tuple[str, str]]) -> tuple[Scope, ...]:
    """A path from names and classes, where a name may repeat its parent's: "layer", "layer.0"."""
    path: list[Scope] = []
    parent = ""
    for name, class_name in levels:
        if name and len(path) < MAX_SCOPE_DEPTH:
            path.append(Scope(name.removeprefix(f"{parent}.") or name, class_name))
            parent = name
    return tuple(path)


@functools.lru_cache(maxsize=4096)
def scopes_in(path: str, separator: str = "/") -> tuple[Scope, ...]:
    """The scopes that a path such as "/encoder/layer.0/attention" names."""
    return nested_scopes((name, "") for name in path.split(separator))


def scope_path(scope: Iterable[Scope]) -> str:
    """The names joined by dots, as PyTorch names a module: "encoder.layer.0.attention"."""
    return ".".join(level.name for level in scope)
