"""A readable text form of any graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from irimport.ir.quotes import qualified, quoted, quoted_if_odd
from irimport.ir.tensors import IRTensor

_SHOWN_ELEMENTS = 8

# The interfaces print themselves with this module, so it cannot import them.
_Graph: TypeAlias = Any
_Node: TypeAlias = Any
_Value: TypeAlias = Any
_Attribute: TypeAlias = Any


def graph_text(graph: _Graph, types: Mapping[_Value, Any] | None = None) -> str:
    """`graph` with a line for each initializer and node.

    With `types`, those stand in place of the declared ones, and each node's name follows it.
    """
    return "\n".join(_graph_lines(graph, f"graph {quoted_if_odd(graph.name or 'main')}", types))


def _graph_lines(graph: _Graph, title: str, types: Mapping[_Value, Any] | None) -> Iterator[str]:
    yield f"{title}({_typed(graph.inputs, types)}) {{"
    for value in graph.initializers:
        yield f"  {_name(value)} = {_literal(value.initializer)}"
    for node in graph.nodes:
        yield from (f"  {line}" for line in _node_lines(node, types))
    yield f"  return {', '.join(map(_name, graph.outputs))}"
    yield "}"


def _node_lines(node: _Node, types: Mapping[_Value, Any] | None) -> Iterator[str]:
    op = quoted_if_odd(qualified(node.domain, node.op_type))
    arguments = list(map(_name, node.inputs))
    arguments += [_attribute_text(a) for a in node.attributes.values() if not a.graphs]
    results = f"{_typed(node.outputs, types)} = " if node.outputs else ""
    name = f"  # {quoted_if_odd(node.name)}" if types is not None and node.name else ""
    yield f"{results}{op}({', '.join(arguments)}){name}"
    for attribute in node.attributes.values():
        for graph in attribute.graphs:
            lines = _graph_lines(graph, quoted_if_odd(attribute.name), types)
            yield from (f"  {line}" for line in lines)


def _name(value: _Value | None) -> str:
    return "_" if value is None else f"%{quoted_if_odd(value.name)}"


def _typed(values: Iterable[_Value | None], types: Mapping[_Value, Any] | None) -> str:
    def text(value: _Value | None) -> str:
        type_ = value and ((types or {}).get(value) or value.type)
        return f"{_name(value)}: {type_}" if type_ else _name(value)

    return ", ".join(map(text, values))


def _attribute_text(attribute: _Attribute) -> str:
    name, reference = quoted_if_odd(attribute.name), attribute.reference
    if reference is not None:
        return f"{name}=@{quoted_if_odd(reference)}"
    return f"{name}={_literal(attribute.value)}"


def _literal(value: object) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, float):
        return f"{value:.8g}"
    if isinstance(value, tuple | list):
        shown = [_literal(item) for item in value[: 2 * _SHOWN_ELEMENTS]]
        return f"[{', '.join(shown + ['...'] * (len(value) > len(shown)))}]"
    if isinstance(value, IRTensor):
        if value.size > _SHOWN_ELEMENTS:
            return str(value.type)
        return f"{value.type} {_literal(value.numpy().reshape(-1).tolist())}"
    return str(value)
