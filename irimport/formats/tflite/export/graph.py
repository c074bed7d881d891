"""The tensors, operators and subgraphs of a model that is being written."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.formats.tflite.custom_options import RAW
from irimport.formats.tflite.export.versions import lowest_version
from irimport.formats.tflite.operators import builtins
from irimport.ir import (
    Array,
    Attribute,
    Dim,
    DType,
    Graph,
    IRGraph,
    IRNode,
    IRTensor,
    IRValue,
    Kind,
    Node,
    Quantization,
    Tensor,
    TensorType,
)


class Term(IRValue):
    """A tensor. One without a type is the handle of a variable.

    Attributes:
        home: The subgraph that computes it. A constant has none, and serves in all.
        integers: What a float constant is dequantized from, if LiteRT has no operator for that.
    """

    __slots__ = (
        "home",
        "initializer",
        "integers",
        "name",
        "producer",
        "quantization",
        "type",
    )
    name: str
    type: TensorType | None
    producer: Operator | None
    initializer: IRTensor | None
    quantization: Quantization | None

    def __init__(
        self,
        type_: TensorType | None,
        name: str = "",
        quantization: Quantization | None = None,
        home: Subgraph | None = None,
    ) -> None:
        self.type, self.name, self.quantization, self.home = type_, name, quantization, home
        self.producer = self.initializer = None
        self.integers: Term | None = None

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        assert self.type is not None
        return self.type.dtype

    @property
    def shape(self) -> tuple[Dim, ...]:
        """The dimensions; none if the rank is unknown."""
        return (self.type and self.type.shape) or ()  # type: ignore[return-value]

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def retyped(self, dtype: DType) -> TensorType:
        """The type of a tensor of this shape that holds `dtype`."""
        return TensorType(dtype, self.type.shape if self.type else None)

    def made_by(self, *op_types: str) -> Operator | None:
        """The producer, if it is one of these."""
        return self.producer if self.producer and self.producer.op_type in op_types else None

    def numpy(self) -> Array:
        """The elements of a constant."""
        assert self.initializer is not None
        return self.initializer.numpy()


def stored_term(tensor: IRTensor, name: str = "", quantization: Quantization | None = None) -> Term:
    """A constant."""
    term = Term(tensor.type, name, quantization)
    term.initializer = tensor
    return term


class Operator(IRNode):
    """One application of a builtin. `options` are plain values, by their names in the schema."""

    __slots__ = ("inputs", "op_type", "options", "outputs")
    name = domain = ""
    op_type: str
    inputs: list[Any]
    outputs: list[Term]

    def __init__(
        self,
        op_type: str,
        inputs: Sequence[Term | None],
        outputs: Sequence[Term],
        options: Mapping[str, Any],
    ) -> None:
        self.op_type, self.options = op_type, dict(options)
        self.inputs, self.outputs = list(inputs), list(outputs)
        for term in outputs:
            term.producer = self

    @property
    def attributes(self) -> Mapping[str, Attribute]:
        """The options, with their kinds."""
        formals = builtins()[self.op_type][0].attributes
        return {n: Attribute(n, formals[n].kind, value) for n, value in self.options.items()}

    @property
    def subgraphs(self) -> Sequence[IRGraph]:
        """The graphs among the options."""
        return [value for value in self.options.values() if isinstance(value, Graph)]

    @property
    def version(self) -> int:
        """The lowest that has these types and options."""
        return lowest_version(self)


@attrs.define(eq=False)
class Subgraph:
    """A graph while it is being written.

    Attributes:
        captured: For each tensor of an outer graph that it reads, the input that stands for it.
        results: The results of each operator, so that none is emitted twice.
        effects: The operators that stay although nothing reads their results.
    """

    inputs: list[Term] = attrs.Factory(list)
    outputs: list[Term] = attrs.Factory(list)
    nodes: list[Operator] = attrs.Factory(list)
    captured: dict[Term, Term] = attrs.Factory(dict)
    results: dict[object, Sequence[Term]] = attrs.Factory(dict)
    effects: set[Operator] = attrs.Factory(set)

    def uses(self) -> collections.Counter[Term]:
        """How often each tensor is read or returned."""
        read = (term for node in self.nodes for term in node.inputs)
        return collections.Counter([*read, *self.outputs])

    def read_captures(self) -> list[Term]:
        """The outer tensors that it still reads."""
        uses = self.uses()
        return [outer for outer, inner in self.captured.items() if uses[inner]]

    def remove_dead_nodes(self) -> None:
        """Drop the operators that neither an output nor an effect depends on."""
        live, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if node in self.effects or not live.isdisjoint(node.outputs):
                live.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.results.clear()

    def closed(self, name: str) -> Graph[IRNode, Term]:
        """The finished graph."""
        read = dict.fromkeys(term for node in self.nodes for term in node.inputs)
        stored = [term for term in read if term is not None and term.initializer is not None]
        return Graph(self.inputs, self.outputs, [*map(_as_node, self.nodes)], stored, name)


def _as_node(node: Any) -> IRNode:
    """A custom operator gets its own name, and its options as the bytes that they were."""
    if node.op_type != "CUSTOM":
        return node  # type: ignore[no-any-return]
    domain, code, version, data = map(node.options.get, ("domain", "code", "version", "data"))
    raw = Attribute(RAW, Kind.TENSOR, Tensor(np.frombuffer(bytes.fromhex(data), np.uint8)))
    return Node(code, node.inputs, node.outputs, {RAW: raw}, domain, version=version)
