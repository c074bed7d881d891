"""Finding the outputs that must be copied, so that each owns its memory."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

BORROWED = "irimport_borrowed"
"""The key in an fx node's `meta` that says that its result may be any tensor of the graph."""

_UNDECLARED_VIEWS = frozenset(
    "getitem getattr float double half long int bool type_as einsum dropout".split()  # noqa: SIM905
)
"""What may return its first argument, or a view of it, without a schema that says so."""


@functools.cache
def _may_be_view(name: str) -> bool:
    if name in _UNDECLARED_VIEWS or not hasattr(torch.ops.aten, name):
        return name in _UNDECLARED_VIEWS
    packet = getattr(torch.ops.aten, name)
    schemas = (getattr(packet, overload)._schema for overload in packet.overloads())
    returned = (result.alias_info for schema in schemas for result in schema.returns)
    return any(alias is not None and not alias.is_write for alias in returned)


def _owner(node: fx.Node) -> fx.Node | None:
    """The call whose new memory `node` lies in, each element apart; None if that is not sure."""
    while node.op not in ("placeholder", "get_attr") and not node.meta.get(BORROWED):
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        if name.startswith(("expand", "broadcast")):
            break
        if not (_may_be_view(name) and node.all_input_nodes):
            return node
        node = node.all_input_nodes[0]
    return None


def shared_outputs(outputs: Sequence[fx.Node]) -> list[bool]:
    """For each output, whether it may share memory with an input, the module or an earlier one."""
    taken: set[fx.Node | None] = {None}
    shared = []
    for owner in map(_owner, outputs):
        shared.append(owner in taken)
        taken.add(owner)
    return shared


def cloned(held: Any) -> Any:
    """A sequence or an optional with a copy of each tensor in it."""
    if isinstance(held, list):
        return [cloned(item) for item in held]
    return held.clone() if isinstance(held, torch.Tensor) else held
