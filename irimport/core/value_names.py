"""The last step of building a graph: gathering its constants, and naming its values."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from irimport.core.graph import CoreGraph, Value, all_nodes, all_uses, all_values
from irimport.ir.names import Names


def stored_values(graph: CoreGraph) -> list[Value]:
    """The constants that `graph` and its subgraphs use, in order of first use."""
    used = [v for v in all_uses(graph) if v is not None and v.initializer is not None]
    return list(dict.fromkeys(used))


def assign_names(graph: CoreGraph) -> None:
    """Name every value uniquely across `graph` and its subgraphs.

    In a clash the graph's inputs and outputs keep their names first, and then its weights. A
    constant that loses its name is replaced by a copy, since other graphs may share it.
    """
    values = [*graph.inputs, *graph.outputs, *graph.initializers, *all_values(graph)]
    owners: dict[str, Value] = {}
    unnamed = [v for v in values if not v.name or owners.setdefault(v.name, v) is not v]
    names = Names(owners, separator=".")
    copies: dict[Value | None, Value] = {}
    for value in dict.fromkeys(unnamed):
        if value.name and value.initializer is not None:
            value = copies.setdefault(value, copy.copy(value))
        stem = value.name or (value.producer.op.name if value.producer else "value")
        value.name = names.numbered(stem)
    if copies:
        _replace(graph, copies)


def _replace(graph: CoreGraph, copies: Mapping[Value | None, Value]) -> None:
    """In place: the nodes and the lists of a graph that is being built are still its own."""
    lists: list[Any] = [graph.outputs, graph.initializers]
    for node in all_nodes(graph):
        node.inputs = tuple(copies.get(value, value) for value in node.inputs)
        lists += [subgraph.outputs for subgraph in node.subgraphs]
    for values in lists:
        if not copies.keys().isdisjoint(values):
            values[:] = [copies.get(value, value) for value in values]
