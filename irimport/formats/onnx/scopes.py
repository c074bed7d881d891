"""Finding a node's scope in what exporters leave behind."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from irimport.ir import IRValue, Scope
from irimport.ir.scopes import nested_scopes, scopes_in


def noted_scope(namespace: str) -> tuple[Scope, ...]:
    """From PyTorch's note ": Net/block: Block/block.fc: Linear/linear: aten.linear.default".

    The first level is the model itself, and the last one the node.
    """
    return _levels(namespace.rpartition("/")[0])


@functools.lru_cache(maxsize=4096)
def _levels(path: str) -> tuple[Scope, ...]:
    parts = (level.partition(": ") for level in path.split("/"))
    return nested_scopes((name, class_name) for name, _, class_name in parts)


def named_scope(name: str, inputs: Iterable[IRValue | None]) -> tuple[Scope, ...]:
    """From a node's name, "/block/fc/Gemm", or else from that of its weight, "block.fc.bias"."""
    if "/" in name:  # A converter joins the names of nodes that it has fused with ";".
        return scopes_in(name.partition(";")[0].rpartition("/")[0])
    for value in inputs:
        if value is not None and value.initializer is not None and "." in value.name:
            owner, _, leaf = value.name.rpartition(".")
            if leaf.isidentifier() and "/" not in owner:
                return scopes_in(owner, ".")
    return ()
