"""Copying a core graph through a builder. Every transformation is one: graphs never change.

Only a graph that nobody else holds may have its nodes moved into the new one instead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from irimport import ops
from irimport.ir import Dim, Expr, SparseTensorType, TensorType, Type, dims
from irimport.ir.errors import OperandError, RuleError
from irimport.ir.polynomial import ANONYMOUS
from irimport.ir.types import map_dims
from irimport.ops.control import repeat_or_skip
from irimport.ops.core.builder import Builder
from irimport.ops.core.folding import dims_of
from irimport.ops.core.graph import (
    CoreGraph,
    CoreNode,
    Value,
    all_nodes,
    all_values,
    binds_elements,
)

Visitor: TypeAlias = Callable[[CoreNode, "Rebuilder"], Sequence[Value] | None]
"""Given an old node, emits and returns its new results. None copies it, and `()` drops it."""


def rebuild(
    graph: CoreGraph,
    visit: Visitor | None = None,
    *,
    accepts: Callable[[CoreNode], bool] | None = None,
    input_types: Mapping[str, Type] | None = None,
    rebuilder_type: type[Rebuilder] | None = None,
) -> CoreGraph:
    """A copy of `graph` that shares its weights, inferred and folded anew where it changes.

    Nodes that `accepts` rejects are decomposed. `input_types` gives inputs more precise types.
    """
    with Builder(accepts, first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        rebuilder = (rebuilder_type or Rebuilder)(builder, visit)
        inputs = [rebuilder.input(old, (input_types or {}).get(old.name)) for old in graph.inputs]
        outputs = rebuilder.inline(graph, inputs)
        names = [value.name for value in graph.outputs]
        return builder.finish(inputs, zip(names, outputs, strict=True), graph.name)


def first_free_symbol(graph: CoreGraph) -> int:
    """The number from which a builder can make symbols that `graph` does not have."""
    bound = [name for value in all_values(graph) for name, _ in value.binds]
    return 1 + max((int(name.removeprefix(ANONYMOUS)) for name in bound), default=-1)


class Rebuilder:
    """Knows what each value and symbol of the old graph has become in the new one."""

    def __init__(self, builder: Builder, visit: Visitor | None) -> None:
        self.builder = builder
        self._visit = visit
        self._values: dict[Value | None, Any] = {}
        self._dims: dict[str, Dim] = {}

    def __getitem__(self, old: Value) -> Value:
        """The new value. A constant is its own."""
        new: Value = self._values.get(old, old)
        return new

    def dim(self, old: Dim) -> Dim:
        """The new dimension."""
        return dims.substitute(old, self._dims)

    def operands(self, node: CoreNode) -> Sequence[Any]:
        """The new operands of an old node."""
        olds, values = node.inputs, self._values
        for old in olds:
            if old in values:
                return tuple(map(values.get, olds, olds))
        return olds

    def params(self, node: CoreNode) -> dict[str, Any]:
        """The parameters of an old node, with new dimensions."""
        params = dict(node.params)
        for name in node.op.dim_parameters:
            value = params[name]
            if value is not None:
                many = isinstance(value, tuple)
                params[name] = tuple(map(self.dim, value)) if many else self.dim(value)
        return params

    def input(self, old: Value, type_: Type | None) -> Value:
        """A new input of the whole graph, of `type_` if that is given."""
        if type_ is None or type_ == old.type:
            return _twin(old)
        new = self.builder.new_value(type_, old.name)
        for before, after in zip(_dims_in(old.type), _dims_in(new.type), strict=False):
            if isinstance(before, Expr) and before.name and after is not None and before != after:
                self._dims[before.name] = after
        new.binds += tuple(bound for bound in old.binds if bound[0] not in self._dims)
        return new

    def inline(self, graph: CoreGraph, arguments: Sequence[Value]) -> list[Value]:
        """Emit the nodes of an old graph on `arguments`, and return its new outputs."""
        self._record(graph.inputs, arguments)
        for node in graph.nodes:
            self.builder.sources = node.sources
            try:
                results = self._visit(node, self) if self._visit else None
                if results is not node.outputs:
                    self._record(node.outputs, self.copy(node) if results is None else results)
            except (OperandError, ValueError, IndexError, ArithmeticError) as error:
                raise OperandError(f"{_where(node)}: {error}") from error
            except (TypeError, AttributeError, KeyError, AssertionError) as error:
                # The node is from a damaged file, or someone's pattern or decomposition is wrong.
                raise RuleError(f"{_where(node)} cannot be rewritten: {error!r}") from error
        return [self[old] for old in graph.outputs]

    def copy(self, node: CoreNode, operands: Sequence[Value] | None = None) -> Sequence[Value]:
        """Emit an old node on its new operands."""
        op, operands = node.op, self.operands(node) if operands is None else operands
        if op.graph_parameters:
            return self._copy_control(node, operands)
        if self.is_unaffected(node, operands):
            return self.builder.append(op, operands, node.params, [*map(_twin, node.outputs)])
        if op.infer is None:  # A target's own op, read from a file without its definition.
            outputs = [self.builder.new_value(self._type(old)) for old in node.outputs]
            return self.builder.append(op, operands, self.params(node), outputs)
        return self.builder.apply(op, operands, self.params(node))

    def _copy_control(self, node: CoreNode, operands: Sequence[Value]) -> Sequence[Value]:
        if node.op is ops.if_:
            then, otherwise = node.subgraphs
            return ops.cond(
                operands[0], lambda: self.inline(then, ()), lambda: self.inline(otherwise, ())
            )
        (body,) = node.subgraphs
        condition, *start = operands
        pieces = [self._type(old) for old in node.outputs[len(start) :]]
        return repeat_or_skip(condition, start, lambda *state: self.inline(body, state), pieces)

    def is_unaffected(self, node: CoreNode, operands: Sequence[Value | None]) -> bool:
        """Whether inference and folding would find nothing new, which spares running them."""
        varies = False
        for index, new in enumerate(operands):
            old = node.inputs[index]
            if old is None or new is None:
                continue
            if new.known is None:
                varies = True
                if new.symbolic is not None or (new.type is not old.type and new.type != old.type):
                    return False
            elif new is not old:
                return False
        if node.op.symbolic_result or not varies:
            return False
        return not self._dims or node.symbols.isdisjoint(self._dims)

    def _type(self, old: Value) -> Type:
        own = {name for name, _ in old.binds}

        def renew(dim: Dim | None) -> Dim | None:
            unknown = dim is None or (isinstance(dim, Expr) and dim.name in own)
            return None if dim is None or unknown else self.dim(dim)

        return map_dims(old.type, renew)

    def _record(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        for old, new in zip(olds, news):  # noqa: B905 (the keyword is slow)
            self._values[old] = new
            if not new.name:
                new.name = old.name
            for name, position in old.binds:
                reads = binds_elements(old)
                content = dims_of(new) if reads else None
                dim = new.shape[position] if content is None else content.flat[position]
                if isinstance(dim, Expr) and dim.name == name:
                    self._dims.pop(name, None)
                else:
                    self._dims[name] = dim


def _dims_in(type_: Type) -> Sequence[Dim | None]:
    while not isinstance(type_, TensorType | SparseTensorType):
        type_ = type_.element
    return type_.shape or ()


def _where(node: CoreNode) -> str:
    return str(node.sources[-1]) if node.sources else node.op_type


def _twin(old: Value) -> Value:
    new = Value(old.type, old.name)
    new.binds = old.binds
    return new
