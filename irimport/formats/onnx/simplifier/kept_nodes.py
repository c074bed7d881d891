"""An ONNX node inside a core graph, where it is kept as the source has it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.core.graph import Value
from irimport.core.op import AnyOp, Op, Tier
from irimport.core.signature import Parameter, Signature
from irimport.formats.onnx.export.emitter import Term, identity_of, stored_term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import writes
from irimport.formats.onnx.format import ONNX
from irimport.ir import (
    Attribute,
    DType,
    Graph,
    IRAttribute,
    IRGraph,
    IRNode,
    IROpDef,
    IRValue,
    Kind,
    Node,
    OperandDef,
    SparseTensorType,
    topological_order,
)

UNTYPED = SparseTensorType(DType.BOOL)
"""The type of a result of which nothing is known. No core op gives it, or takes it."""

_GREW_ONLY = frozenset(
    {
        *("AveragePool", "Cast", "CastLike", "DequantizeLinear", "GatherND", "GRU", "LpPool"),
        *("LSTM", "MaxPool", "Pad", "QuantizeLinear", "Reshape", "Resize", "RNN"),
        *("ScatterElements", "ScatterND", "Shape"),
    }
)
"""Operators whose newer versions have more attributes, with defaults that keep the old meaning."""

_CHANGED_AT = {"Resize": 11, "HammingWindow": 29}
"""Versions that changed an operator's meaning, which its inputs and attributes do not show.

OneHot-11 is not among them: onnxruntime counts negative indices from the end in version 9 too.
"""

_NEWEST_THAT_ONLY_ADDS_TYPES = 27


@attrs.frozen
class Operator:
    """All of a source node but its operands. Two that are equal give the same for the same.

    Attributes:
        opsets: The versions at which it, and the nodes inside it, were read.
        captures: What its subgraphs read, which are the last operands of the core node.
        import_again: Emits the node anew for other operands, or returns None if it cannot.
    """

    source: IRNode = attrs.field(eq=False)
    attributes: Mapping[str, IRAttribute] = attrs.field(eq=False)
    opsets: Mapping[str, int] = attrs.field(eq=False)
    captures: Sequence[IRValue] = attrs.field(eq=False)
    import_again: Callable[[Sequence[Value | None]], Any] | None = attrs.field(eq=False)
    _key: Hashable = attrs.field(init=False)

    @_key.default
    def _(self) -> Hashable:
        node = self.source
        described = [(name, identity_of(a)) for name, a in self.attributes.items()]
        return node.domain, node.op_type, node.overload, *map(bool, node.outputs), *described


def _kept(name: str, pure: bool) -> AnyOp:
    parameters = {"operator": Parameter("operator", Kind.STRING)}
    signature = Signature((OperandDef("operands", True, True),), parameters, returns_tuple=True)
    return Op(name, Tier.CUSTOM, signature, None, domain="onnx", pure=pure)


KEPT, KEPT_APART = _kept("kept", True), _kept("kept_apart", False)
"""The second is for a node that is never merged with its like, such as a random one."""


@functools.cache
def _carries_over(old: IROpDef, new: IROpDef) -> bool:
    """Whether a node that fits both versions of an operator means the same in both."""
    first, last = sorted((old.version, new.version))
    if (
        first < _CHANGED_AT.get(old.name, 0) <= last
        or new.version <= _NEWEST_THAT_ONLY_ADDS_TYPES < old.version
    ):
        return False
    shared = old.attributes.keys() & new.attributes.keys()
    if any(old.attributes[name].default != new.attributes[name].default for name in shared):
        return False
    different = (old.attributes.keys() ^ new.attributes.keys()) - {_moved_to_input(old, new)}
    is_ordered = all(a.name == b.name for a, b in zip(old.inputs, new.inputs, strict=False))
    return is_ordered and (different <= {"noop_with_empty_axes"} or old.name in _GREW_ONLY)


def _moved_to_input(old: IROpDef, new: IROpDef) -> str | None:
    """The list of ints, such as `axes`, that was an attribute and has become the second input."""
    if (len(old.inputs), len(new.inputs)) != (1, 2):
        return None
    formal = old.attributes.get(new.inputs[1].name)
    return formal.name if formal and formal.kind is Kind.INTS else None


def is_valid_at(
    node: IRNode, attributes: Mapping[str, IRAttribute], version: int, opset: int
) -> bool:
    """Whether a node that was read at `version` means the same in a file of `opset`."""
    if node.domain:
        return True
    old, new = (ONNX.definition("", node.op_type, each) for each in (version, opset))
    if old is None or new is None:
        return not ONNX.definitions("", node.op_type) or version == opset
    if new.schema.deprecated:  # type: ignore[attr-defined]
        return False
    if old is new:
        return True
    texts = [
        attribute.value
        for name, attribute in attributes.items()
        if attribute.kind is Kind.STRING and name != "auto_pad"  # Its choices have never changed.
    ]
    if (texts and new.version < old.version) or "tf_half_pixel_for_nn" in texts:
        return False  # The choices of a string attribute are in no schema.
    fits = attributes.keys() <= {*new.attributes, _moved_to_input(old, new)}
    has_room = len(node.inputs) <= len(new.inputs) or new.inputs[-1].variadic
    required = sum(not formal.optional for formal in new.inputs) - bool(_moved_to_input(old, new))
    return fits and has_room and all(node.inputs[:required]) and _carries_over(old, new)


@writes(KEPT)
@writes(KEPT_APART)
def _(out: Writer, *operands: Term | None, operator: Operator) -> Sequence[Term]:
    source, count = operator.source, len(operands) - len(operator.captures)
    out.opsets.update((domain, version) for domain, version in operator.opsets.items() if domain)
    terms = dict(zip(operator.captures, operands[count:], strict=True))
    inputs, attributes = _adapted(out, source, operands[:count], operator.attributes, terms)
    if source.op_type == "QuantizeLinear":
        inputs = _unlike_earlier_quantizers(out, inputs)
    types = iter(value.type for value in out.node.outputs)
    wanted = [next(types) if output else None for output in source.outputs]
    made = len(out.nodes)
    results = out.append(
        source.domain,
        source.op_type,
        [None if type_ == UNTYPED else type_ for type_ in wanted],
        inputs,
        attributes,
        out.node.op.pure and all(wanted),
    )
    outputs = [term if type_ else None for term, type_ in zip(results, wanted, strict=True)]
    if len(out.nodes) > made:
        out.nodes[-1] = attrs.evolve(
            out.nodes[-1], outputs=outputs, doc=source.doc, overload=source.overload
        )
    return [term for term in outputs if term]


def _unlike_earlier_quantizers(out: Writer, inputs: list[Term | None]) -> list[Term | None]:
    """A repeated QuantizeLinear gets constants of its own, or onnxruntime would merge the two."""
    key = ("QuantizeLinear", *inputs)
    if key not in out.memo:
        out.memo[key] = inputs
        return inputs
    x, *parameters = inputs
    return [
        x,
        *(stored_term(p.initializer, p.name) if p and p.initializer else p for p in parameters),
    ]


def _adapted(
    out: Writer,
    node: IRNode,
    inputs: Sequence[Term | None],
    attributes: Mapping[str, IRAttribute],
    terms: dict[Any, Any],
) -> tuple[list[Term | None], dict[str, IRAttribute]]:
    """The inputs and attributes for the opset, with copies of the subgraphs."""
    definition = None if node.domain else ONNX.definition("", node.op_type, out.opset)
    inputs, held = list(inputs), dict[str, IRAttribute]()
    for name, attribute in attributes.items():
        if definition and name not in definition.attributes:
            inputs.append(out.constant(np.array(attribute.value, np.int64)))
        elif graphs := tuple(_copied(out, graph, terms) for graph in attribute.graphs):
            held[name] = Attribute(
                name, attribute.kind, graphs[0] if attribute.kind is Kind.GRAPH else graphs
            )
        else:
            held[name] = Attribute(name, attribute.kind, attribute.value)
    return inputs, held


def _copied(out: Writer, graph: IRGraph, terms: dict[Any, Any]) -> Graph[Any, Any]:
    def new(value: IRValue | None) -> Any:
        terms[value] = value and Term(value.name, value.type)
        return terms[value]

    inputs = list(map(new, graph.inputs))
    for value in graph.initializers:
        if value not in graph.inputs:
            terms[value] = stored_term(value.initializer, value.name, is_weight=True)
    with out.subgraph() as nodes:
        for node in topological_order(graph):
            operands = [terms[value] if value else None for value in node.inputs]
            operands, attributes = _adapted(out, node, operands, node.attributes, terms)
            results = list(map(new, node.outputs))
            name = node.name or node.op_type
            nodes.append(Node(node.op_type, operands, results, attributes, node.domain, name))
        return out.closed(graph.name, inputs, [terms[value] for value in graph.outputs])
