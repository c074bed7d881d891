"""Finding an earlier node that computes the same as a new one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from irimport.core.graph import CoreNode, Value


class Subexpressions:
    """The nodes whose results can be read at one place: its graph's, and those around it.

    Equal nodes have the same first operand, and most values have one reader. So nodes are filed
    under that operand, and get a key only once there are two.
    """

    def __init__(self, enabled: bool, outer: tuple[Subexpressions, ...] = ()) -> None:
        self._enabled = enabled
        self._outer = outer
        self._readers: dict[Value | None, CoreNode | dict[Hashable, CoreNode]] = {}

    def inner(self) -> Subexpressions:
        """The same for a subgraph that begins here, whose nodes stay its own."""
        return Subexpressions(self._enabled, (*self._outer, self))

    def find_or_add(self, node: CoreNode) -> CoreNode:
        """The earlier node that is equal to `node`, or else `node` itself."""
        if not (self._enabled and node.op.pure) or node.op.graph_parameters:
            return node
        operand = node.inputs[0] if node.inputs else None
        for outer in self._outer:
            if operand in outer._readers and (equal := outer._by_key(operand).get(_key(node))):
                return equal
        if self._readers.setdefault(operand, node) is node:
            return node
        return self._by_key(operand).setdefault(_key(node), node)

    def forget(self, node: CoreNode) -> None:
        """Offer `node` no longer."""
        operand = node.inputs[0] if node.inputs else None
        readers = self._readers.get(operand)
        if readers is node:
            del self._readers[operand]
        elif isinstance(readers, dict):
            readers.pop(_key(node), None)

    def _by_key(self, operand: Value | None) -> dict[Hashable, CoreNode]:
        readers = self._readers[operand]
        if not isinstance(readers, dict):
            readers = self._readers[operand] = {_key(readers): readers}
        return readers


def _key(node: CoreNode) -> Hashable:
    if not node.params:
        return (node.op, *node.inputs)
    return (node.op, *node.inputs, *node.params, *map(_exactly, node.params.values()))


def _exactly(parameter: Any) -> Any:
    """0.0 and -0.0 compare equal but differ, and an array cannot be hashed."""
    first = parameter[0] if type(parameter) is tuple and parameter else parameter
    if isinstance(first, float):
        return repr(parameter)
    return id(parameter) if isinstance(parameter, np.ndarray) else parameter
