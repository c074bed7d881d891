"""Finding the core ops by name, and defining further ones."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from irimport.core.builder import trace
from irimport.core.declaration import define
from irimport.core.op import CORE_OPS, AnyOp, Op, Tier
from irimport.core.signature import Axes, Axis
from irimport.core.traits import Traits
from irimport.core.type_rules import Bools, Floats, Indices, Integers, Numbers

__all__ = [
    "Axes",
    "Axis",
    "Bools",
    "Floats",
    "Indices",
    "Integers",
    "Numbers",
    "Op",
    "Tier",
    "Traits",
    "core_ops",
    "define",
    "trace",
]


def core_ops() -> Mapping[str, AnyOp]:
    """Every core op, by name."""
    return MappingProxyType(CORE_OPS)
