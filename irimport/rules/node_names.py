"""What the names in a rule's formulas stand for, in one version of its operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import IRAttribute, IROpDef, Kind
from irimport.rules.formulas.syntax import Formula, is_presence, is_property, mentions
from irimport.rules.formulas.values import CONSTANTS


class NodeNames:
    """The attributes and inputs that `formula` names. A name that this version lacks is absent.

    Attributes:
        known: The names that this version has. Without a schema, any name is an attribute.
        attributes: The attributes among them.
        tested: The inputs whose elements or presence the formula depends on, by position.
        taken: Those whose elements it depends on. An input's shape and type are neither.
    """

    def __init__(self, formula: Formula, definition: IROpDef | None) -> None:
        self._definition = definition
        self._positions: dict[str, int | slice] = {}
        self._names = {name for name, _ in mentions(formula.tree)}
        self.attributes: set[str] = set()
        self.tested: set[int] = set()
        self.taken: set[int] = set()
        for name, around in mentions(formula.tree):
            position = self._position(name)
            if position is not None:
                self._positions[name] = position
            if isinstance(position, int) and not is_property(around):
                self.tested.add(position)
                self.taken.update([] if is_presence(around) else [position])
            is_custom = position is None and name not in CONSTANTS
            if name in definition.attributes if definition else is_custom:
                self.attributes.add(name)
        self.known = {*self.attributes, *self._positions, *(self._names & CONSTANTS.keys())}

    def _position(self, name: str) -> int | slice | None:
        formals = self._definition.inputs if self._definition else ()
        for index, formal in enumerate(formals):
            if formal.name == name:
                return slice(index, None) if formal.variadic else index
        if name.startswith("inputs["):
            index = int(name.removeprefix("inputs[")[:-1])
            is_open = self._definition is None or any(formal.variadic for formal in formals)
            return index if is_open or index < len(formals) else None
        return slice(None) if name == "inputs" else None

    def of(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, IRAttribute]
    ) -> dict[str, Any]:
        """The value of each name, for one node."""
        found: dict[str, Any] = dict.fromkeys(self._names - self.known)
        for name, position in self._positions.items():
            if isinstance(position, slice):
                found[name] = tuple(inputs[position])
            else:
                found[name] = inputs[position] if position < len(inputs) else None
        for name in self.attributes:
            if (attribute := attributes.get(name)) is not None:
                found[name] = _held(attribute.value, attribute.kind)
            elif found.get(name) is None:
                formal = self._definition and self._definition.attributes[name]
                found[name] = _held(formal.default, formal.kind) if formal else None
        return found


def _held(value: Any, kind: Kind) -> Any:
    return ops.weight(value) if kind is Kind.TENSOR and value is not None else value
