"""What a function rule can ask for beside its inputs and plain attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from irimport.core.graph import Value
from irimport.ir import IRGraph, IRNode
from irimport.ir.errors import InvalidModelError


@attrs.frozen
class NodeContext:
    """The node that is being imported. A rule gets it by a keyword parameter of this type.

    Attributes:
        source: The node itself.
        version: The version of its operator: that of the schema, or else the domain's opset.
    """

    source: IRNode
    version: int
    _recompute: Callable[[str, Mapping[str, Value]], Value]

    @property
    def output_count(self) -> int:
        """How many outputs the node lists, skipped ones included."""
        return len(self.source.outputs)

    def wants(self, index: int) -> bool:
        """Whether the node has output `index`. For one that it lacks, a rule may return None."""
        return index < self.output_count and self.source.outputs[index] is not None

    def recompute(self, name: str, given: Mapping[str, Value]) -> Value:
        """Emit anew the value of the node's graph called `name`, with `given` for those named."""
        return self._recompute(name, given)


@attrs.frozen
class Subgraph:
    """A graph attribute. Calling it on its inputs emits its nodes, and returns its outputs."""

    graph: IRGraph
    _emit: Callable[[Sequence[Value]], tuple[Value, ...]]

    def __call__(self, *inputs: Value) -> tuple[Value, ...]:
        """Emit the graph here, among the values that the node which holds it can see."""
        formals = self.graph.inputs
        if len(inputs) > len(formals) or not all(v.initializer for v in formals[len(inputs) :]):
            raise InvalidModelError(f"a subgraph has {len(formals)} inputs, but gets {len(inputs)}")
        return self._emit(inputs)
