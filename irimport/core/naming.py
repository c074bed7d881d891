"""The last step of building a graph: gathering its constants, and naming its values."""

from __future__ import annotations

import itertools

from irimport.core.graph import CoreGraph, Value, all_uses, all_values


def stored_values(graph: CoreGraph) -> list[Value]:
    """The constants that `graph` and its subgraphs use, in order of first use."""
    used = [v for v in all_uses(graph) if v is not None and v.initializer is not None]
    return list(dict.fromkeys(used))


def assign_names(graph: CoreGraph) -> None:
    """Name every value uniquely across `graph` and its subgraphs.

    In a clash the graph's inputs and outputs keep their names first, and then its weights.
    """
    values = [*graph.inputs, *graph.outputs, *graph.initializers, *all_values(graph)]
    owners: dict[str, Value] = {}
    unnamed = [v for v in values if not v.name or owners.setdefault(v.name, v) is not v]
    numbers = itertools.count()
    for value in dict.fromkeys(unnamed):
        stem = value.name or (value.producer.op.name if value.producer else "value")
        while (name := f"{stem}.{next(numbers)}") in owners:
            pass
        value.name = name
        owners[name] = value
