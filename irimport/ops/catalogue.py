"""Finding the core ops by name, and defining further ones."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from types import MappingProxyType

from irimport import ops
from irimport.ops.core.builder import trace
from irimport.ops.core.op import AnyOp, Op, Tier, define
from irimport.ops.core.signature import Axes, Axis

__all__ = ["Axes", "Axis", "Op", "Tier", "core_ops", "define", "trace"]


@functools.cache
def core_ops() -> Mapping[str, AnyOp]:
    """Every core op, by name."""
    found = {op.name: op for op in vars(ops).values() if isinstance(op, Op)}
    return MappingProxyType(dict(sorted(found.items())))
