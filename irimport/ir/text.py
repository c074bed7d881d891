"""A readable text form of any graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from irimport.ir.quotes import qualified, quoted, quoted_if_odd
from irimport.ir.tensors import IRTensor

_SHOWN_ELEMENTS = 8

# The interfaces print themselves with this module, so it cannot import them.
_Graph: TypeAlias = Any
_Node: TypeAlias = Any
_Value: TypeAlias = Any
_Attribute: TypeAlias = Any


def graph_text(graph: _Graph) -> str:
    """`graph` with a line for each initializer and node."""
    return "\n".join(_graph_lines(graph, f"graph {quoted_if_odd(graph.name or 'main')}"))


def _graph_lines(graph: _Graph, title: str) -> Iterator[str]:
    yield f"{title}({_listed(graph.inputs, typed=True)}) {{"
    for value in graph.initializers:
        yield f"  {_listed([value])} = {_literal(value.initializer)}"
    for node in graph.nodes:
        yield from (f"  {line}" for line in _node_lines(node))
    yield f"  return {_listed(graph.outputs)}"
    yield "}"


def _node_lines(node: _Node) -> Iterator[str]:
    op = quoted_if_odd(qualified(node.domain, node.op_type))
    arguments = [_listed(node.inputs)] if node.inputs else []
    arguments += [_attribute_text(a) for a in node.attributes.values() if not a.graphs]
    results = f"{_listed(node.outputs, typed=True)} = " if node.outputs else ""
    yield f"{results}{op}({', '.join(arguments)})"
    for attribute in node.attributes.values():
        for graph in attribute.graphs:
            yield from (f"  {line}" for line in _graph_lines(graph, quoted_if_odd(attribute.name)))


def _listed(values: Iterable[_Value | None], *, typed: bool = False) -> str:
    def text(value: _Value) -> str:
        name = f"%{quoted_if_odd(value.name)}"
        return f"{name}: {value.type}" if typed and value.type else name

    return ", ".join("_" if value is None else text(value) for value in values)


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
