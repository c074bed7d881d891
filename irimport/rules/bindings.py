"""Where a rule takes an operand or a parameter from."""

from __future__ import annotations

from typing import Any

import attrs

from irimport.core.signature import REQUIRED


@attrs.frozen
class Binding:
    """An attribute of the node, an input of it, or whichever of the two its version has."""

    attribute: str | None
    input: int | str | None
    default: Any = REQUIRED


def attr(name: str, default: Any = REQUIRED) -> Binding:
    """The attribute `name`. `default` serves where neither the node nor the schema has a value."""
    return Binding(name, None, default)


def operand(which: int | str, default: Any = REQUIRED) -> Binding:
    """An input, by position or by its name in the schema. As a parameter it must be constant."""
    return Binding(None, which, default)


def attr_or_input(name: str, default: Any = REQUIRED) -> Binding:
    """The attribute `name` in the versions that have one, and the input `name` in the others."""
    return Binding(name, name, default)
