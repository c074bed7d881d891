"""Building a core graph: each op is checked, typed and folded as it is emitted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from irimport.core.arguments import bind_operands, bind_params
from irimport.core.folding import MAX_COMPLEXITY, fold_constants, is_small
from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value
from irimport.core.inference import Typer
from irimport.core.op import ACTIVE_BUILDER, CORE_OPS, AnyOp, active_builder
from irimport.core.ties import Ties
from irimport.core.value_names import assign_names, stored_values
from irimport.ir import (
    Array,
    Dim,
    DType,
    Expr,
    Graph,
    IRTensor,
    Provenance,
    Scope,
    Tensor,
    TensorType,
    Type,
    dims,
)
from irimport.ir.errors import LimitError, OperandError, RuleError
from irimport.ir.polynomial import ANONYMOUS
from irimport.ir.tensors import as_array

T = TypeVar("T")

MAX_TRACED_NODES, TRACED_PER_NODE = 50_000, 200
"""A loop's body is traced until its types settle, and a rule once for each possible rank. Nesting
multiplies both, so the nodes emitted in subgraphs are limited: to so many, and more per node."""

MAX_TENSOR_RANK = 64
"""That of NumPy's arrays."""


current_builder: Callable[[], Builder] = active_builder
"""Gives the builder that ops are emitted into."""


def stored(tensor: IRTensor, name: str = "", provenance: Provenance | None = None) -> Value:
    """A value that holds `tensor`: a weight, if it has a provenance. It belongs to no graph yet."""
    tensor.check()
    value = Value(tensor.type, name)
    value.initializer = tensor
    if provenance is not None:
        value.is_weight, value.provenance = True, provenance
    if is_small(value.type):
        value.known = tensor.numpy()
    return value


def stored_like(origin: Value, tensor: IRTensor, name: str) -> Value:
    """A stored value that is computed from `origin`, and has its role."""
    return stored(tensor, name, origin.provenance.derived() if origin.is_weight else None)


Lowering: TypeAlias = Callable[[CoreNode], Sequence[Value] | None]
"""Emits what takes the place of a new node and returns its results, or returns None to keep it."""


class Builder:
    """Collects the nodes of a graph and of its subgraphs.

    `lower` is asked about each new node.
    Each new node gets the builder's `sources` and `scope`. `ties` is told where dimensions meet.
    With `may_assume`, `assume_positive` and `assume_at_most` make their assumptions.
    """

    def __init__(
        self,
        lower: Lowering | None = None,
        first_symbol: int = 0,
        *,
        ties: Ties | None = None,
        may_assume: bool = False,
    ) -> None:
        self.nodes: list[CoreNode] = []
        self.sources: tuple[SourceNode, ...] = ()
        self.scope: tuple[Scope, ...] = ()
        self.has_assumed = False
        self._lower = lower
        self._ties = ties
        self.may_assume = may_assume
        self._assumed: dict[Dim, tuple[str, tuple[SourceNode, ...]]] = {}
        self._limits: dict[Dim, tuple[int, tuple[SourceNode, ...]]] = {}
        self._depth = 0
        self._traced = 0
        self._trace_budget = MAX_TRACED_NODES
        self._next_symbol = first_symbol
        self._constants: dict[object, Value] = {}
        self._typer = Typer()
        self._complete_types: dict[int, Type] = {}  # By `id`: those that need no new symbol.

    @contextlib.contextmanager
    def active(self) -> Iterator[Builder]:
        """Make calls of ops emit into this builder."""
        token = ACTIVE_BUILDER.set(self)
        try:
            yield self
        finally:
            ACTIVE_BUILDER.reset(token)

    def new_value(self, type_: Type, name: str = "") -> Value:
        """A value of `type_`, with a new symbol for each dimension that is unknown."""
        value = Value(type_, name)
        if id(type_) not in self._complete_types and isinstance(type_, TensorType) and type_.shape:
            if len(type_.shape) > MAX_TENSOR_RANK:
                raise OperandError(f"a tensor cannot have more than {MAX_TENSOR_RANK} dimensions")
            for dim in type_.shape:
                if dim is None or (isinstance(dim, Expr) and dim.complexity > MAX_COMPLEXITY):
                    value.type = TensorType(type_.dtype, self._bind(value, type_.shape, False))
                    return value
                if isinstance(dim, int) and dim < 0:
                    raise OperandError(f"the result would be {type_}")
            self._complete_types[id(type_)] = type_
        return value

    def constant(self, array: Array) -> Value:
        """A value that holds `array`. Equal small constants are one value."""
        if array.size > 16 or array.dtype.hasobject:
            return stored(Tensor(array))
        key = (array.dtype, array.shape, array.tobytes())
        if (value := self._constants.get(key)) is None:
            known = np.ndarray(array.shape, array.dtype, key[-1])  # Read-only, and in no file.
            tensor = Tensor(known)
            value = self._constants[key] = Value(tensor.type)
            value.initializer = tensor
            value.known = known if known.size or is_small(value.type) else None
        return value

    def as_value(self, data: Any, dtype: DType) -> Value:
        """A tensor of `dtype` from a number, a dimension, an array, or a list of those."""
        if isinstance(data, float) and not dtype.is_float and not data.is_integer():
            raise ValueError(f"{data} is not a value of {dtype}")
        items = data if isinstance(data, list | tuple) else [data]
        if not any(isinstance(item, Expr) for item in items):
            with np.errstate(over="ignore"):
                return self.constant(as_array(data, dtype))
        sizes = CORE_OPS["from_dims"](values=items, shape=np.shape(data))
        return self.apply(CORE_OPS["cast"], (sizes,), {"dtype": dtype})[0]

    def apply(self, op: AnyOp, given: Sequence[Any], keywords: dict[str, Any]) -> tuple[Value, ...]:
        """The results of `op`: values that exist already, constants, or those of a new node."""
        signature = op.signature
        try:
            operands = bind_operands(signature, given, keywords, self.as_value)
            params = bind_params(op, operands, keywords)
            types = self._typer.result_types(op, operands, params)
            if op.simplify and (short := op.simplify(*operands, **params)) is not None:
                return tuple(short) if signature.returns_tuple else (short,)
            arrays = fold_constants(op, operands, params, types)
        except (OperandError, ValueError) as error:
            raise OperandError(f"{op.name}: {error}") from error
        except TypeError as error:
            raise TypeError(f"{op.name}: {error}") from error
        if arrays is not None and not _keeps_weight(operands, arrays):
            return tuple(map(self.constant, arrays))
        outputs = (self.new_value(types[0]),) if len(types) == 1 else (*map(self.new_value, types),)
        results = self.append(op, operands, params, outputs)
        if arrays is not None:
            for value, array in zip(results, arrays, strict=False):
                if value.producer is not None:
                    value.known = array
        if op.symbolic_result and results[0].symbolic is None:  # It may be an earlier node's.
            content = op.symbolic_result(*operands, **params)
            bound = self._bind(results[0], list(content.flat), True)
            results[0].symbolic = np.array(bound, object).reshape(content.shape)
        return results

    def append(
        self,
        op: AnyOp,
        operands: Sequence[Value | None],
        params: Mapping[str, Any],
        outputs: Sequence[Value],
    ) -> tuple[Value, ...]:
        """Add a node whose results are typed already, or else what it is lowered to."""
        node = CoreNode(op, operands, params, outputs, self.sources, self.scope)
        if self._lower is None or (parts := self._lower(node)) is None:
            self.nodes.append(node)
            return tuple(outputs)
        return tuple([_as_declared(part, out) for part, out in zip(parts, outputs, strict=True)])

    def trace(self, body: Callable[..., Iterable[Value]], types: Iterable[Type] = ()) -> CoreGraph:
        """The subgraph that `body` emits when it is called on new values of `types`."""
        if self._traced > self._trace_budget:
            raise LimitError(
                f"branches and loops multiply into more than {self._trace_budget:,} nodes. "
                "Declaring the rank of every input may help"
            )
        outer = self.nodes, self.sources, self.scope, self._assumed, self._limits
        self.nodes, self._assumed, self._limits = [], {}, {}
        self._depth += 1
        try:
            inputs = [self.new_value(type_) for type_ in types]
            outputs = list(body(*inputs))
            self._check_assumptions()
            return Graph(inputs, outputs, self.nodes)
        finally:
            self._traced += 1 + len(self.nodes)
            self._depth -= 1
            self.nodes, self.sources, self.scope, self._assumed, self._limits = outer

    def draft(self, emit: Callable[[], T]) -> tuple[T, list[CoreNode]]:
        """What `emit` returns, and the nodes that it emits. They are not added to the graph."""
        outer, self.nodes = self.nodes, []
        try:
            return emit(), self.nodes
        finally:
            self.nodes = outer

    def adopt(self, draft: tuple[T, list[CoreNode]], emit: Callable[[], T]) -> T:  # noqa: ARG002
        """Add the nodes that `emit` has just drafted, and return its result."""
        self.nodes += draft[1]
        return draft[0]

    def note_meeting(self, a: Expr, b: Expr, *, is_required: bool) -> None:
        """Two dimensions meet in the op that is being emitted."""
        if self._ties is not None:
            self._ties.note(a, b, is_required=is_required, in_subgraph=self._depth > 0)

    def note_cache(self, length: Expr) -> None:
        """The op that is being emitted appends to a cache of this length."""
        if self._ties is not None:
            self._ties.note_cache(length, in_subgraph=self._depth > 0)

    @property
    def notes_meetings(self) -> bool:
        """Whether `note_meeting` has any effect."""
        return self._ties is not None

    def assume_positive(self, dim: Dim, message: str) -> bool:
        """Whether `dim` may count as positive. If so, this graph fails with `message` otherwise."""
        if self.may_assume:
            self.has_assumed = True
            self._assumed.setdefault(dim, (message, self.sources))
        return self.may_assume

    def assume_at_most(self, dim: Dim, most: int) -> None:
        """Make this graph fail if `dim` exceeds `most`, beyond which floats would round it."""
        self.has_assumed = True
        if dim not in self._limits or most < self._limits[dim][0]:
            self._limits[dim] = most, self.sources

    def _check_assumptions(self) -> None:
        """Each is checked once, and last, since the node that made it may have been a draft."""
        for dim, (message, sources) in self._assumed.items():
            self.sources, self.scope = sources, ()
            CORE_OPS["check"](self.as_value(dim, DType.INT64) > 0, message=message)
        for dim, (most, sources) in self._limits.items():
            self.sources, self.scope = sources, ()
            message = (
                f"{dim} is above {most:,}, where floats round a size: pin it with dims or --dim"
            )
            CORE_OPS["check"](self.as_value(dim, DType.INT64) < most + 1, message=message)
        self._assumed, self._limits = {}, {}

    def allow_for(self, nodes: int) -> None:
        """Raise the limit on the work spent in subgraphs, for a model of so many nodes."""
        self._trace_budget += TRACED_PER_NODE * nodes

    def finish(
        self, inputs: Sequence[Value], outputs: Iterable[tuple[str, Value]], name: str = ""
    ) -> CoreGraph:
        """The whole graph, with its outputs called as given and every value uniquely named."""
        self._check_assumptions()
        named: dict[str, Value] = {}
        claimed: set[Value] = set()
        results = []
        for output_name, value in outputs:
            if output_name not in named:
                if value in claimed or (value.producer is None and value.name != output_name):
                    value = self._renamable_copy(value)
                value.name = output_name
                named[output_name] = value
                claimed.add(value)
            results.append(named[output_name])
        constants: list[Value] = []
        graph = Graph(inputs, results, self.nodes, constants, name)
        constants += stored_values(graph)
        assign_names(graph)
        return graph

    def _renamable_copy(self, value: Value) -> Value:
        copy, node = Value(value.type), value.producer
        sources, scope = (node.sources, node.scope) if node else ((), ())
        self.nodes.append(CoreNode(CORE_OPS["identity"], (value,), {}, (copy,), sources, scope))
        return copy

    def _bind(self, value: Value, given: Iterable[Dim | None], signed: bool) -> list[Dim]:
        """`given`, with new symbols that `value` binds in place of those that will not do."""
        result = []
        for position, dim in enumerate(given):
            too_complex = not signed and isinstance(dim, Expr) and dim.complexity > MAX_COMPLEXITY
            if dim is None or too_complex:
                name = f"{ANONYMOUS}{self._next_symbol}"
                self._next_symbol += 1
                value.binds += ((name, position),)
                dim = dims.symbol(name, signed=signed)
            result.append(dim)
        return result


def _keeps_weight(operands: Sequence[Value | None], results: Sequence[Array]) -> bool:
    """Whether a node must stay although its results are known, so that a weight stays itself."""
    if all(array.dtype in (DType.INT64.numpy, DType.BOOL.numpy) for array in results):
        return False
    return any(v is not None and (v.is_weight or v.initializer is None) for v in operands)


def _as_declared(part: Value, declared: Value) -> Value:
    """A decomposition's result, with its dimensions written as the op's own inference has them."""
    if part.type == declared.type or not isinstance(declared.type, TensorType):
        return part
    if part.dtype is not declared.dtype:
        raise RuleError(f"a decomposition gives {part.type} in place of {declared.type}")
    if not declared.has_rank:
        return part
    measured = {axis: part.shape[axis] for _, axis in declared.binds}
    shape = [measured.get(axis, dim) for axis, dim in enumerate(declared.shape)]
    reshaped: Value = CORE_OPS["reshape"](part, shape=shape)
    return reshaped


def trace(function: Callable[..., Value | Sequence[Value]], *types: Type) -> CoreGraph:
    """The graph that `function` emits on inputs of `types`, which are called x0, x1 and so on."""
    with Builder().active() as builder:
        inputs = [builder.new_value(type_, f"x{index}") for index, type_ in enumerate(types)]
        results = function(*inputs)
        outputs = [results] if isinstance(results, Value) else results
        return builder.finish(inputs, [(f"y{index}", v) for index, v in enumerate(outputs)])
