"""Walking a core graph, and giving each node to the function that writes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value
from irimport.formats.onnx.export.emitter import Emitter, NeedsOpsetError, Term, stored_term
from irimport.formats.onnx.export.guards import name_apart, positive_sizes, write_guard
from irimport.formats.onnx.export.old_opsets import ADAPTERS, FIRST_USUAL_OPSET, Call
from irimport.formats.onnx.export.sizes import Sizes
from irimport.formats.readers import readers
from irimport.ir import Dim, Graph, Kind, OptionalType, Scope, TensorType, Type
from irimport.ir.errors import UnsupportedError
from irimport.ir.graph import Attribute
from irimport.ir.types import map_dims
from irimport.rules.refusals import Refusals
from irimport.targets.ties import unchecked_ties


class Writer(Emitter):
    """Turns core values into terms.

    Attributes:
        node: The core node that is being written.
        refusals: The nodes that cannot be.
        needed_opset: The newest opset that one of those asked for.
        positive: The dimensions that the graph being written checks to be positive.
    """

    node: CoreNode

    def __init__(
        self, graph: CoreGraph, opset: int, find: Callable[[CoreNode], Callable[..., Any] | None]
    ) -> None:
        super().__init__(opset)
        self.sizes = Sizes(self)
        self.refusals = Refusals()
        self.needed_opset = opset
        self.positive: set[Dim] = set()
        self._graph = graph
        self._find = find
        self._readers = readers(graph)
        self._terms: dict[Value, Term] = {}
        self._source: tuple[SourceNode | None, tuple[Scope, ...]] = None, ()

    @property
    def result(self) -> Any:
        """The type of the node's first result."""
        return self.node.outputs[0].type

    def op(self, op_type: str, *inputs: Term | None, **attributes: Any) -> Term:
        """Emit an operator whose result has the type of the node's."""
        return self.emit_several(op_type, [self.result], inputs, attributes)[0]

    def ops(self, op_type: str, *inputs: Term | None, **attributes: Any) -> Sequence[Term]:
        """Emit an operator whose results have the types of the node's."""
        types = [value.type for value in self.node.outputs]
        return self.emit_several(op_type, types, inputs, attributes)

    def emit_several(
        self,
        operator: str,
        types: Sequence[Type],
        inputs: Sequence[Term | None],
        attributes: Mapping[str, Any],
    ) -> Sequence[Term]:
        """As for any emitter, in the form that the operator has at the opset."""
        call: Call | Term = Call(operator, types, inputs, attributes)
        if self.opset < FIRST_USUAL_OPSET and operator in ADAPTERS:
            call = ADAPTERS[operator](self, Call(operator, types, inputs, attributes))
        return [call] if isinstance(call, Term) else super().emit_several(*call)

    def node_name(self, op_type: str) -> str:
        """The source's name if that says the same, or else the scope and the operator."""
        source, scope = self._source
        path = "".join(f"/{level.name}" for level in scope)
        if source and source.name and (not scope or source.name.count("/") > len(scope)):
            if source.op_type == op_type:
                return source.name
            if not scope:
                return f"{source.name}_{op_type}"
        return f"{path}/{op_type}" if path else op_type

    def __getitem__(self, value: Value) -> Term:
        """The term of a value that has been written, or of a constant."""
        if value not in self._terms:
            assert value.initializer is not None
            if value.known is not None and not value.is_weight and value.known.size <= 16:
                self._terms[value] = self.constant(value.known, value.dtype)
                self._terms[value].name = self._terms[value].name or value.name
            else:
                is_weight = value.is_weight or value.known is None
                self._terms[value] = stored_term(value.initializer, value.name, is_weight=is_weight)
        return self._terms[value]

    def __setitem__(self, value: Value, term: Term) -> None:
        """Let `term` stand for `value`."""
        self._terms[value] = term
        term.name = term.name or value.name
        if type(value.type) is TensorType and value.type.shape and term.initializer is None:
            self.sizes.note_shape(term, value.type.shape)

    def readers(self, value: Value) -> Sequence[CoreNode | None]:
        """The core nodes that use `value`, and None each time that a graph returns it."""
        return self._readers[value]

    def input(self, value: Value) -> Term:
        """A new input of the graph or subgraph, which stands for `value`."""
        self[value] = term = Term(value.name, value.type, quantization=value.quantization)
        return term

    def inline(self, graph: CoreGraph) -> None:
        """Write the nodes of `graph`, whose inputs have their terms."""
        outer = getattr(self, "node", None), self._source
        if graph is self._graph:
            write_guard(self, self.sizes, unchecked_ties(graph), self._terms)
        positive, self.positive = self.positive, self.positive | positive_sizes(graph)
        for node in graph.nodes:
            self.node, self._source = node, (node.sources[-1] if node.sources else None, node.scope)
            try:
                results = self._results(node)
            except UnsupportedError as error:
                self.refuse(self._source[0] or SourceNode(node.label, node.op_type, "", 1), error)
                results = [Term("", value.type) for value in node.outputs]
            for value, term in zip(node.outputs, results, strict=True):
                self[value] = term
        self.node, self._source = outer  # type: ignore[assignment]
        self.positive = positive
        if graph is self._graph:
            name_apart(self.nodes, graph.inputs)

    def _results(self, node: CoreNode) -> Sequence[Term]:
        write = self._find(node)
        if write is None:
            raise UnsupportedError(f"ONNX has nothing like {node.op.full_name}")
        operands = [value and self[value] for value in node.inputs]
        results = write(self, *operands, **node.params)
        return (results,) if type(results) is Term else results

    def refuse(self, source: SourceNode, error: UnsupportedError) -> None:
        """Record why `source` cannot be written."""
        self.refusals.add(source, str(error))
        if isinstance(error, NeedsOpsetError):
            self.needed_opset = max(self.needed_opset, error.opset)

    def coerced(self, term: Term, type_: Type) -> Term:
        """`term` where one of `type_` is expected. In ONNX a value is no optional by itself."""
        if isinstance(type_, OptionalType) and not isinstance(term.type, OptionalType):
            assert term.type is not None
            return self.emit("Optional", OptionalType(term.type), term)
        return term

    def closed(self, name: str, inputs: Sequence[Term], outputs: Sequence[Term]) -> Graph[Any, Any]:
        """The current graph or subgraph. Each output is the result of a node of its own in it."""
        own, results = set(self.nodes), []
        for term in outputs:
            if term.producer not in own or term in results:
                term = self.copy_of(term)
            results.append(term)
        return Graph(inputs, results, self.nodes, name=name)

    def copy_of(self, term: Term) -> Term:
        """A new value that equals `term`."""
        type_, tensor = term.type, term.initializer
        if tensor is not None and term.known is not None:
            held = {"value": Attribute("value", Kind.TENSOR, tensor)}
            return self.append("", "Constant", [type_], [], held, False)[0]
        if type_ is not None and not isinstance(type_, TensorType):
            needed = 16 if isinstance(type_, OptionalType) else 14
            if self.opset < needed:
                raise NeedsOpsetError(f"Identity on {map_dims(type_, lambda _: None)}", needed)
        return self.append("", "Identity", [type_], [term], {}, False)[0]
