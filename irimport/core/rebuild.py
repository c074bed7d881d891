"""Copying a core graph through a builder. Every transformation is one: graphs never change."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from irimport.core.builder import Builder, Lowering
from irimport.core.folding import dims_of
from irimport.core.graph import (
    CoreGraph,
    CoreNode,
    Value,
    all_nodes,
    all_values,
    binds_elements,
)
from irimport.ir import Dim, Expr, Graph, IRGraph, SparseTensorType, TensorType, Type, dims
from irimport.ir.errors import OperandError, RuleError
from irimport.ir.polynomial import ANONYMOUS
from irimport.ir.types import map_dims

Visitor: TypeAlias = Callable[[CoreNode, "Rebuilder"], Value | Sequence[Value] | None]
"""Given an old node, emits and returns its new results. None copies it, and `()` drops it."""


def rebuild(
    graph: CoreGraph,
    visit: Visitor | None = None,
    *,
    lower: Lowering | None = None,
    input_types: Mapping[str, Type] | None = None,
    rebuilder_type: type[Rebuilder] | None = None,
) -> CoreGraph:
    """A copy of `graph` that shares its weights, inferred and folded anew where it changes.

    `lower` is asked about each new node. `input_types` gives inputs other types.
    """
    with Builder(lower, first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        rebuilder = (rebuilder_type or Rebuilder)(builder, visit)
        inputs = [rebuilder.input(old, (input_types or {}).get(old.name)) for old in graph.inputs]
        return finish_as(graph, builder, inputs, rebuilder.inline(graph, inputs))


def finish_as(
    old: IRGraph, builder: Builder, inputs: Sequence[Value], outputs: Sequence[Value | None]
) -> CoreGraph:
    """The graph that `builder` holds, with the names and quantization of the outputs of `old`.

    An output that is None is left out.
    """
    kept = [(formal, v) for formal, v in zip(old.outputs, outputs, strict=True) if v is not None]
    graph = builder.finish(inputs, [(formal.name, value) for formal, value in kept], old.name)
    for (formal, _), value in zip(kept, graph.outputs, strict=True):
        if formal.quantization is not None and value.dtype.is_integer:
            value.quantization = formal.quantization
    return graph


def first_free_symbol(graph: CoreGraph) -> int:
    """The number from which a builder can make symbols that `graph` does not have."""
    bound = [name for value in all_values(graph) for name, _ in value.binds]
    return 1 + max((int(name.removeprefix(ANONYMOUS)) for name in bound), default=-1)


class Rebuilder:
    """Knows what each value and symbol of the old graph has become in the new one.

    Attributes:
        graph: The old graph or subgraph whose node is being visited.
    """

    graph: CoreGraph

    def __init__(self, builder: Builder, visit: Visitor | None) -> None:
        self.builder = builder
        self._visit = visit
        self._values: dict[Value | None, Any] = {}
        self._dims: dict[str, Dim] = {}
        self._copied: CoreNode | None = None
        self.graph = Graph((), (), ())

    def __getitem__(self, old: Value) -> Value:
        """The new value. A constant is its own."""
        new: Value = self._values.get(old, old)
        return new

    def replace(self, old: Value, new: Value) -> None:
        """Make `new` what the constant `old` has become, wherever that is read."""
        self._values[old] = new

    def dim(self, old: Dim) -> Dim:
        """The new dimension."""
        return dims.substitute(old, self._dims)

    def operands(self, node: CoreNode) -> Sequence[Any]:
        """The new operands of an old node."""
        values, news = self._values, []
        for old in node.inputs:
            news.append(values.get(old, old))
        return tuple(news)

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
        is_same = type_ is None or type_ == old.type
        new = _twin(old) if type_ is None or is_same else self.builder.new_value(type_, old.name)
        if old.quantization is not None and new.dtype is old.dtype:
            new.quantization = old.quantization
        if is_same:
            return new
        for before, after in zip(_dims_in(old.type), _dims_in(new.type), strict=False):
            if isinstance(before, Expr) and before.name and after is not None and before != after:
                self._dims[before.name] = after
        new.binds += tuple(bound for bound in old.binds if bound[0] not in self._dims)
        return new

    def inline(self, graph: CoreGraph, arguments: Sequence[Value]) -> list[Value]:
        """Emit the nodes of an old graph on `arguments`, and return its new outputs."""
        builder, visit, outer = self.builder, self._visit, self.graph
        self.graph = graph
        self._record(graph.inputs, arguments)
        try:
            for node in graph.nodes:
                builder.sources, builder.scope = node.sources, node.scope
                self._copied = None
                try:
                    results = visit(node, self) if visit else None
                    if results is None:
                        results = self.copy(node)
                    elif type(results) is not tuple or len(results) != len(node.outputs):
                        results = _as_results(results, node)
                    self._record(node.outputs, results, self._copied is node)
                except (OperandError, ValueError, IndexError, ArithmeticError) as error:
                    raise OperandError(f"{_where(node)}: {error}") from error
                except (TypeError, AttributeError, KeyError, AssertionError) as error:
                    # The node is from a damaged file, or someone's pass or decomposition is wrong.
                    raise RuleError(f"{_where(node)} cannot be rewritten: {error!r}") from error
        finally:
            self.graph = outer
        return [self[old] for old in graph.outputs]

    def copy(
        self, node: CoreNode, operands: Sequence[Value | None] | None = None
    ) -> Sequence[Value]:
        """Emit an old node on its new operands, or on `operands`, and return the results."""
        op, olds, builder = node.op, node.outputs, self.builder
        operands = self.operands(node) if operands is None else operands
        results: Sequence[Value]
        if op.replay is not None:
            results = op.replay(self, node, operands)
        elif self._is_unaffected(node, operands):
            twins = (_twin(olds[0]),) if len(olds) == 1 else tuple(map(_twin, olds))
            results = builder.append(op, operands, node.params, twins)
        elif op.infer is None:  # A target's own op, read from a file without its definition.
            outputs = tuple(map(builder.new_value, map(self.type_of, olds)))
            results = builder.append(op, operands, self.params(node), outputs)
        else:
            results = builder.apply(op, operands, self.params(node))
        # The sizes that a node binds are read off its copy, whatever a visitor makes of that.
        self._copied = node
        for old in olds:
            if old.binds:
                self._rebind(old, results[olds.index(old)])
        return results

    def _is_unaffected(self, node: CoreNode, operands: Sequence[Value | None]) -> bool:
        """Whether inference and folding would find nothing new, which spares running them."""
        olds = node.inputs
        if len(operands) != len(olds):
            return False
        varies = False
        for index, new in enumerate(operands):
            old = olds[index]
            if old is None or new is None:
                if old is not new:
                    return False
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

    def type_of(self, old: Value) -> Type:
        """The type of an old value in new dimensions. Those that it binds itself are unknown."""
        own = {name for name, _ in old.binds}

        def renew(dim: Dim | None) -> Dim | None:
            unknown = dim is None or (isinstance(dim, Expr) and dim.name in own)
            return None if dim is None or unknown else self.dim(dim)

        return map_dims(old.type, renew)

    def _record(self, olds: Sequence[Value], news: Sequence[Value], is_bound: bool = False) -> None:
        for index, new in enumerate(news):
            self._values[old := olds[index]] = new
            if not new.name:
                new.name = old.name
            if old.binds and not is_bound:
                self._rebind(old, new)

    def _rebind(self, old: Value, new: Value) -> None:
        content = dims_of(new) if binds_elements(old) else None
        for name, position in old.binds:
            dim = new.shape[position] if content is None else content.flat[position]
            if isinstance(dim, Expr) and dim.name == name:
                self._dims.pop(name, None)
            else:
                self._dims[name] = dim


def _as_results(returned: Value | Sequence[Value], node: CoreNode) -> Sequence[Value]:
    results = [returned] if isinstance(returned, Value) else returned
    if len(results) not in (0, len(node.outputs)):
        raise RuleError(
            f"{_where(node)}: {len(results)} values cannot take the place of the "
            f"{len(node.outputs)} results of {node.op_type}"
        )
    return results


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
