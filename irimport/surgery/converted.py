"""Making a model of some of the nodes of a converted one.

Its nodes also depend on symbols, and some give no result but only check something.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import cast

import attrs

from irimport.core.builder import Builder
from irimport.core.folding import dims_of
from irimport.core.graph import CORE, CoreGraph, CoreModel, CoreNode, Value, binds_elements
from irimport.core.op import CORE_OPS
from irimport.core.rebuild import Rebuilder, finish_as
from irimport.core.state import as_called
from irimport.ir import (
    Dim,
    Expr,
    Graph,
    IRModel,
    IRNode,
    IRValue,
    Model,
    State,
    TensorType,
    Type,
    dims,
)
from irimport.ir.errors import UnsupportedError
from irimport.ir.quotes import quoted
from irimport.ir.types import map_dims
from irimport.surgery.dimensions import Translation
from irimport.surgery.extraction import Cutter
from irimport.surgery.queries import binders, foreign_symbols, is_stored, own_symbols, values_read


class ConvertedCutter(Cutter):
    """A part gets a further input, after those asked for, where only that can tell it a size."""

    def __init__(self, model: CoreModel) -> None:
        super().__init__(model, lambda value: value.type)
        self._binders = binders(model.graph)
        self._budget = sum(1 for _ in model.graph.walk())

    def own_outputs(self) -> Sequence[IRValue]:
        """The outputs of the model that are not its state."""
        return as_called(cast(CoreModel, self.model)).outputs

    def with_state(self, part: IRModel, state: Sequence[State]) -> IRModel:
        """`part` as a model that keeps `state`, which is its last inputs and outputs."""
        assert isinstance(part, Model)
        ends = part.graph.inputs[-len(state) :], part.graph.outputs[-len(state) :]
        rows = zip(*ends, state, strict=True)
        return attrs.evolve(part, state=[State(a.name, b.name, s.initial) for a, b, s in rows])

    def reads(self, node: IRNode) -> Sequence[IRValue]:
        """What `node` depends on, and the values that may be needed for its symbols."""
        return values_read(node, self._binders)

    def checks(self, nodes: Iterable[IRNode], given: Collection[IRValue]) -> list[IRNode]:
        """Those of `nodes` that only check something, and can do so from the `given` values."""
        values, found = set(given), []
        symbols = {name for value in given for name in own_symbols(value)}
        for node in nodes:
            operands = (value for value in node.dependencies if not is_stored(value))
            if values.issuperset(operands) and symbols >= foreign_symbols(node):
                results = cast(CoreNode, node).outputs
                values.update(results)
                symbols.update(name for value in results for name, _ in value.binds)
                found += [] if results else [node]
        return found

    def submodel(
        self, nodes: Sequence[IRNode], inputs: Sequence[IRValue], outputs: Sequence[IRValue]
    ) -> IRModel:
        """A model of `nodes`, which are in running order, and of the stored values they read."""
        old = cast(CoreGraph, Graph((), outputs, nodes, name=self.model.graph.name))
        with Builder().active() as builder:
            builder.allow_for(self._budget)
            part = _Part(builder, cast(dict[str, Value], self._binders))
            for value in inputs:
                part.add_input(cast(Value, value))
            results = part.inline(old, ())
            graph = finish_as(old, builder, [*part.inputs.values()], results)
        return Model(CORE, graph, metadata=self.model.metadata)


class _Part(Rebuilder):
    """Copies nodes with their dimensions translated. No symbol of an old node is left in it."""

    def __init__(self, builder: Builder, binders: dict[str, Value]) -> None:
        super().__init__(builder, None)
        self.inputs: dict[Value, Value] = {}
        self._binders = binders
        self._at_inputs: dict[Dim | None, Dim] = {}
        self._sizes = Translation()

    def add_input(self, old: Value) -> Value:
        """An input for `old`. A size that is neither fixed nor named gets a symbol of its own."""

        def declared(dim: Dim | None) -> Dim | None:
            is_plain = not isinstance(dim, Expr) or (dim.name and not dims.is_anonymous(dim))
            return dim if is_plain else self._at_inputs.get(dim)

        if old not in self.inputs:
            new = self.inputs[old] = self.builder.new_value(map_dims(old.type, declared), old.name)
            new.quantization = old.quantization
            self._at_inputs.update(zip(_shape(old), _shape(new), strict=True))
            self._values[old] = new
        self._learn(old, self.inputs[old])
        return self.inputs[old]

    def dim(self, old: Dim) -> Dim:
        """The new dimension. If nothing tells it, the value that binds it becomes an input."""
        while (new := self._sizes.find(old)) is None:
            name = self._sizes.missing_symbol(cast(Expr, old))
            if name not in self._binders:
                raise UnsupportedError(f"the model cannot be cut here: no value has {quoted(name)}")
            binder = self._binders[name]
            value = self.add_input(binder)
            if binds_elements(binder):
                self._learn(binder, CORE_OPS["read_dims"](value))
        return new

    def type_of(self, old: Value) -> Type:
        """The type of an old value in new dimensions, as far as those are known."""
        return map_dims(old.type, lambda dim: None if dim is None else self._sizes.find(dim))

    def inline(self, graph: CoreGraph, arguments: Sequence[Value]) -> list[Value]:
        """What is learnt in a subgraph holds only there."""
        outer, self._sizes = self._sizes, Translation(self._sizes)
        try:
            return super().inline(graph, arguments)
        finally:
            self._sizes = outer

    def _is_unaffected(self, node: CoreNode, operands: Sequence[Value | None]) -> bool:  # noqa: ARG002
        return False

    def _record(self, olds: Sequence[Value], news: Sequence[Value], is_bound: bool = False) -> None:
        for old, new in zip(olds, news, strict=True):
            self._learn(old, new)
        # One result of a node may be an input of the part, while another is computed.
        kept = [pair for pair in zip(olds, news, strict=True) if pair[0] not in self.inputs]
        super()._record([old for old, _ in kept], [new for _, new in kept], is_bound)

    def _learn(self, old: Value, new: Value) -> None:
        for pair in zip(_shape(old), _shape(new), strict=False):
            self._sizes.learn(*pair)
        if binds_elements(old) and (content := dims_of(new)) is not None:
            for name, position in old.binds:
                self._sizes.learn(dims.symbol(name, signed=True), content.flat[position])


def _shape(value: Value) -> Sequence[Dim]:
    return value.shape if isinstance(value.type, TensorType) and value.has_rank else ()
