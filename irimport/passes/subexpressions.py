"""Finding an earlier node that computes the same as a new one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from irimport.ops.core.graph import CoreNode


class Subexpressions:
    """The nodes whose results can be read at one place: its graph's, and those around it."""

    def __init__(self, enabled: bool, outer: tuple[dict[Hashable, CoreNode], ...] = ()) -> None:
        self._enabled = enabled
        self._outer = outer
        self._own: dict[Hashable, CoreNode] = {}

    def inner(self) -> Subexpressions:
        """The same for a subgraph that begins here, whose nodes stay its own."""
        return Subexpressions(self._enabled, (*self._outer, self._own))

    def find_or_add(self, node: CoreNode) -> CoreNode:
        """The earlier node that is equal to `node`, or else `node` itself."""
        if not (self._enabled and node.op.pure) or node.op.graph_parameters:
            return node
        key = _key(node)
        for nodes in self._outer:
            if key in nodes:
                return nodes[key]
        return self._own.setdefault(key, node)

    def forget(self, node: CoreNode) -> None:
        """Offer `node` no longer."""
        if self._own:
            self._own.pop(_key(node), None)


def _key(node: CoreNode) -> Hashable:
    if not node.params:
        return (node.op, *node.inputs)
    return (node.op, *node.inputs, *map(_exactly, node.params.values()))


def _exactly(parameter: Any) -> Any:
    """0.0 and -0.0 compare equal but differ, and an array cannot be hashed."""
    first = parameter[0] if type(parameter) is tuple and parameter else parameter
    if isinstance(first, float):
        return repr(parameter)
    return id(parameter) if isinstance(parameter, np.ndarray) else parameter
