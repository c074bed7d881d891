"""Running a graph on NumPy with a look at every node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.targets.numpy.target import NUMPY
from irimport.targets.walker import Walker


@attrs.frozen
class Call:
    """A node that is about to run. `call[value]` is the array of one of its operands."""

    node: CoreNode
    _kernel: Callable[..., Any]
    _operands: Sequence[Any]
    params: Mapping[str, Any]

    def __getitem__(self, value: Value) -> Any:
        return self._operands[self.node.inputs.index(value)]

    def results(self, replaced: Mapping[Any, Any] | None = None) -> Sequence[Any]:
        """What the node gives, on other arrays for the operands that are `replaced`."""
        operands = map((replaced or {}).get, self.node.inputs, self._operands)
        results = self._kernel(*operands, **self.params)
        return results if self.node.op.signature.returns_tuple else (results,)


Watcher: TypeAlias = Callable[[Call], Sequence[Any]]
"""It gets each call of a kernel, in subgraphs too, and returns the results to go on with."""


class Probe(Walker):
    """A graph that NumPy takes as it is. Only one thread may use it at a time."""

    def __init__(self, graph: CoreGraph) -> None:
        super().__init__(NUMPY)
        self.graph = graph
        self._watcher: Watcher = Call.results
        self._walk = self.prepare(graph)

    def run(self, inputs: Sequence[Any], watcher: Watcher = Call.results) -> Sequence[Any]:
        """Every output, for inputs that are checked."""
        self._watcher = watcher
        with np.errstate(all="ignore"):
            outputs: Sequence[Any] = self._walk(*inputs)
        return [outputs] if len(self.graph.outputs) == 1 else outputs

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """That of NumPy, by way of the watcher. Structural ops have none, and are not watched."""
        if (kernel := super().kernel(node)) is None:
            return None

        def watched(*operands: Any, **params: Any) -> Any:
            results = self._watcher(Call(node, kernel, operands, params))
            return results if node.op.signature.returns_tuple else results[0]

        return watched
