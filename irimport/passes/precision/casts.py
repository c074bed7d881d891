"""Copying a graph with a cast wherever a float passes between a wide region and the rest."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.ir import DType, TensorType
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.precision.regions import Regions


def is_float32(value: Value | None) -> bool:
    """Whether `value` is a tensor of the one type that has a wide and a narrow form."""
    return value is not None and isinstance(value.type, TensorType) and value.dtype is DType.FLOAT32


class Recaster(Rebuilder, abc.ABC):
    """A subclass says what the two forms of a float32 value are, and how a node is emitted.

    Attributes:
        has_wide_ends: Whether the graph's inputs and outputs are wide.
    """

    has_wide_ends = False

    def __init__(self, graph: CoreGraph, regions: Regions) -> None:
        super().__init__(Builder(None, first_free_symbol(graph)), lambda node, _: self._node(node))
        self.regions, self._whole = regions, graph
        self._owners = {id(each): node for node in all_nodes(graph) for each in node.subgraphs}
        self._made: dict[Hashable, tuple[Any, object]] = {}

    @abc.abstractmethod
    def converted(self, old: Value, is_wide: bool) -> Value:
        """Emit a form of `old`: the other one than it has, or either for a stored tensor."""

    @abc.abstractmethod
    def emit(self, node: CoreNode) -> Sequence[Value]:
        """Emit a node without subgraphs."""

    def recast(self) -> CoreGraph:
        """The new graph."""
        graph = self._whole
        with self.builder.active() as builder:
            builder.allow_for(len(all_nodes(graph)))
            inputs = [self.input(old, None) for old in graph.inputs]
            return remove_dead_code(finish_as(graph, builder, inputs, self.inline(graph, inputs)))

    def is_wide(self, old: Value) -> bool:
        """Whether `old` comes wide."""
        return old in self.regions.values or (self.has_wide_ends and old in self._whole.inputs)

    def form(self, old: Any, is_wide: bool) -> Any:
        """What an operand has become, in one form. An absent one stays None."""
        if not is_float32(old) or (old.initializer is None and self.is_wide(old) == is_wide):
            return self[old]
        return self.shared(old, is_wide, lambda: self.converted(old, is_wide))

    def shared(
        self, old: Value, is_wide: bool, make: Callable[[], Any], tag: Hashable = None
    ) -> Any:
        """What `make` emits once for the readers of one form of `old`, in a module around them."""
        builder = self.builder
        nodes = None if old.initializer is not None and tag is None else builder.nodes
        key = id(nodes), old, is_wide, tag
        if key not in self._made:
            scopes = [n.scope for n, wide in self.regions.readers.get(old, ()) if wide == is_wide]
            outer = builder.scope
            levels = itertools.takewhile(
                lambda s: len(set(s)) == 1, zip(outer, *scopes, strict=False)
            )
            builder.scope = tuple(level[0] for level in levels)
            self._made[key] = make(), nodes  # Holding the list keeps its `id` taken.
            builder.scope = outer
        return self._made[key][0]

    def inline(self, graph: CoreGraph, arguments: Sequence[Value]) -> list[Value]:
        """The outputs come in the form that the graph's owner has for them."""
        sources, scope = self.builder.sources, self.builder.scope
        super().inline(graph, arguments)
        self.builder.sources, self.builder.scope = sources, scope
        forms = [self.has_wide_ends] * len(graph.outputs)
        if (owner := self._owners.get(id(graph))) is not None:
            forms[len(forms) - len(owner.outputs) :] = map(self.is_wide, owner.outputs)
        return list(map(self.form, graph.outputs, forms))

    def _node(self, node: CoreNode) -> Sequence[Value]:
        if not node.subgraphs:
            return self.emit(node)
        condition, *state = node.inputs
        forms = map(self.is_wide, node.outputs)
        return self.copy(node, [self.form(condition, False), *map(self.form, state, forms)])
