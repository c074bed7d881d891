"""The values and nodes of a graph of core ops."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from irimport.core.op import CORE_OPS, AnyOp
from irimport.ir import (
    Array,
    Attribute,
    Dim,
    DType,
    Expr,
    Graph,
    IRAttribute,
    IRNode,
    IRTensor,
    IRValue,
    Kind,
    Model,
    Quantization,
    Scope,
    Tensor,
    TensorType,
    Type,
    dims,
)
from irimport.ir.errors import OperandError, UnsupportedError
from irimport.ir.provenance import CONSTANT, Role
from irimport.ir.quotes import quoted

CORE = "core"
"""The `format` of a converted model."""


class NotStaticError(UnsupportedError):
    """The rank of `value`, or its length as a list of dimensions, is not known before run time.

    The importer answers by applying the rule once for each possibility.
    """

    def __init__(self, value: Value, what: str) -> None:
        super().__init__(f"the {what} of an operand is known only at run time")
        self.value = value


class SourceNode(NamedTuple):
    """A node of the source model that a core node came from, and the opset that it was read at."""

    name: str
    op_type: str
    domain: str
    version: int

    def __str__(self) -> str:
        return f"{quoted(self.op_type)[1:-1]} node {quoted(self.name)}"


class Value(IRValue):
    """A typed value of a core graph. Arithmetic, comparison and bit operators emit ops.

    `/` on integers rounds toward zero. `==` is identity; `ops.equal` compares elements.

    Attributes:
        known: The elements, if the value is small and they are known before run time. Unlike
            `constant`, it never reads a large weight.
        symbolic: The elements as an object array of `Dim`, if it is a computed shape.
        is_weight: Whether this is a stored tensor that keeps its name, and that no op on is folded.
        provenance: What its source tells of such a tensor.
        quantization: For an input or an output of the model, what its integers stand for.
        binds: The symbols that this value gives a meaning, each with the axis whose size it is
            (or, for a `symbolic` value, the element that it is).
    """

    __slots__ = (
        "binds",
        "initializer",
        "is_weight",
        "known",
        "name",
        "producer",
        "provenance",
        "quantization",
        "symbolic",
        "type",
    )
    __array_ufunc__ = None  # A NumPy scalar on the left defers to the operators below.
    name: str
    type: Type
    producer: CoreNode | None
    initializer: IRTensor | None
    quantization: Quantization | None

    def __init__(self, type_: Type, name: str = "") -> None:
        self.type = type_
        self.name = name
        self.producer = None
        self.initializer = None
        self.quantization = None
        self.known: Array | None = None
        self.symbolic: Array | None = None
        self.is_weight = False
        self.provenance = CONSTANT
        self.binds: tuple[tuple[str, int], ...] = ()

    @property
    def role(self) -> Role | None:
        """What training does with a stored tensor. None for any other value."""
        if self.initializer is None:
            return None
        has_gradient = self.dtype.is_float and self.dtype.bits >= 16
        told = self.provenance.role or Role.PARAMETER
        return Role.BUFFER if told is Role.PARAMETER and not has_gradient else told

    @property
    def in_checkpoint(self) -> bool:
        """Whether this is a parameter or a buffer."""
        return self.is_weight and self.provenance.role is not Role.CONSTANT

    @property
    def tensor_type(self) -> TensorType:
        """The type, which must be that of a tensor."""
        if not isinstance(self.type, TensorType):
            raise OperandError(f"expected a tensor, not {self.type}")
        return self.type

    @property
    def dtype(self) -> DType:
        """The type of a tensor's elements."""
        return self.type.dtype if type(self.type) is TensorType else self.tensor_type.dtype

    @property
    def has_rank(self) -> bool:
        """Whether a tensor's rank is known before run time."""
        return self.tensor_type.shape is not None

    @property
    def shape(self) -> tuple[Dim, ...]:
        """A tensor's dimensions. Each is an int or an expression; none is unknown."""
        shape = self.type.shape if type(self.type) is TensorType else self.tensor_type.shape
        if shape is None:
            raise NotStaticError(self, "rank")
        return shape  # type: ignore[return-value]

    @property
    def rank(self) -> int:
        """The number of a tensor's dimensions."""
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of a tensor's elements."""
        return dims.product(self.shape)

    @property
    def constant(self) -> Array | None:
        """The elements, or None if they are known only at run time.

        Training changes them if the value has `source_weights`.
        """
        if self.known is None and self.initializer is not None:
            return self.initializer.numpy()
        return self.known

    @property
    def source_weights(self) -> tuple[Value, ...]:
        """The parameters and buffers that this is, or is a view or a cast of.

        A small value that is computed from stored ones alone has those that it follows from.
        """
        seen, pending = {self: None}, [self]
        while pending:
            if (node := (value := pending.pop()).producer) is None:
                continue
            if value.known is not None or node.op.traits.view or node.op is CORE_OPS["cast"]:
                pending += (new := [v for v in node.inputs if v is not None and v not in seen])
                seen |= dict.fromkeys(new)
        return tuple([value for value in seen if value.in_checkpoint])

    def __repr__(self) -> str:
        return f"<value {quoted(self.name)}: {self.type}>"

    def __add__(self, other: Operand) -> Value:
        return _emit("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return _emit("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return _emit("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return _emit("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _emit("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return _emit("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return _emit("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return _emit("div", other, self)

    def __matmul__(self, other: Value) -> Value:
        return _emit("matmul", self, other)

    def __neg__(self) -> Value:
        return _emit("neg", self)

    def __lt__(self, other: Operand) -> Value:
        return _emit("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _emit("less", other, self)

    def __le__(self, other: Operand) -> Value:
        return _emit("less_equal", self, other)

    def __ge__(self, other: Operand) -> Value:
        return _emit("less_equal", other, self)

    def __and__(self, other: Operand) -> Value:
        return _emit("bit_and", self, other)

    def __or__(self, other: Operand) -> Value:
        return _emit("bit_or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return _emit("bit_xor", self, other)

    def __invert__(self) -> Value:
        return _emit("bit_not", self)


def _emit(op: str, *operands: Operand) -> Value:
    result: Value = CORE_OPS[op](*operands)
    return result


Operand: TypeAlias = Value | float | Expr
"""A value, or a number or dimension that takes the dtype of the value beside it."""


class CoreNode(IRNode):
    """One application of an `Op`.

    Attributes:
        op: The definition.
        params: Every parameter as a plain Python value; None for one that is absent.
        sources: The nodes of the source model that this one came from.
        scope: The modules that the last of those lay in, and the calls that led to it.
    """

    __slots__ = ("inputs", "op", "outputs", "params", "scope", "sources", "subgraphs")
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    subgraphs: Sequence[CoreGraph]
    scope: tuple[Scope, ...]

    def __init__(
        self,
        op: AnyOp,
        inputs: Sequence[Value | None],
        params: Mapping[str, Any],
        outputs: Sequence[Value],
        sources: tuple[SourceNode, ...],
        scope: tuple[Scope, ...] = (),
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.params = params
        self.outputs = outputs
        self.sources = sources
        self.scope = scope
        names = op.graph_parameters
        self.subgraphs = [*map(params.__getitem__, names)] if names else ()
        for value in outputs:
            value.producer = self

    @property
    def name(self) -> str:
        """The name of the last source node."""
        return self.sources[-1].name if self.sources else ""

    @property
    def domain(self) -> str:
        """Empty for a core op; otherwise the namespace of the target that defined it."""
        return self.op.domain

    @property
    def op_type(self) -> str:
        """The op's name."""
        return self.op.name

    @property
    def attributes(self) -> Mapping[str, IRAttribute]:
        """The parameters that are present, with their kinds."""
        attributes = {}
        for name, value in self.params.items():
            if value is not None:
                kind = self.op.signature.parameters[name].kind
                held = Tensor(value) if kind is Kind.TENSOR else value
                attributes[name] = Attribute(name, kind, held)
        return attributes

    @property
    def symbols(self) -> frozenset[str]:
        """The symbols that the parameters mention, those of subgraphs aside."""
        return symbols_in(self.op, self.params)

    def __repr__(self) -> str:
        return f"<{self.op_type} node {quoted(self.label)}>"


def symbols_in(op: AnyOp, params: Mapping[str, Any]) -> frozenset[str]:
    """The symbols that `params` mention."""
    symbols: frozenset[str] = frozenset()
    for name in op.dim_parameters:
        value = params[name]
        for dim in value if isinstance(value, tuple) else (value,):
            if isinstance(dim, Expr):
                symbols |= dim.symbols
    return symbols


def operands_named(node: CoreNode, names: Collection[str]) -> list[Value]:
    """Those operands of `node` that are present, and that its op calls by one of `names`."""
    pairs = zip(node.op.inputs, node.inputs, strict=False)
    return [value for formal, value in pairs if value is not None and formal.name in names]


def binds_elements(value: Value) -> bool:
    """Whether the positions in `value.binds` are those of elements, and not of axes."""
    return value.producer is not None and value.producer.op is CORE_OPS["read_dims"]


def all_nodes(graph: CoreGraph) -> list[CoreNode]:
    """Every node, each followed by those of its subgraphs."""
    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        for subgraph in node.subgraphs:
            nodes += all_nodes(subgraph)
    return nodes


def all_uses(graph: CoreGraph) -> list[Value | None]:
    """Every operand and output in `graph` and its subgraphs, as often as it is one."""
    used: list[Value | None] = []
    for node in all_nodes(graph):
        used += node.inputs
        for subgraph in node.subgraphs:
            used += subgraph.outputs
    used += graph.outputs
    return used


def all_values(graph: CoreGraph) -> list[Value]:
    """Every input and result in `graph` and its subgraphs; not the constants."""
    values = list(graph.inputs)
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            values += all_values(subgraph)
        values += node.outputs
    return values


CoreGraph: TypeAlias = Graph[CoreNode, Value]
"""A graph whose nodes are in running order. The outermost one holds every initializer."""

CoreModel: TypeAlias = Model[CoreGraph]
