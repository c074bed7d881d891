"""The inputs and outputs of a model that come one for each item of a list, as a cache does."""

from __future__ import annotations

import collections
import re
from collections.abc import Container, Mapping

from irimport.core.graph import CoreGraph, CoreNode, Value
from irimport.modules.tree import Path, prefixes


def series_in(
    graph: CoreGraph, places: Mapping[CoreNode, Path], lists: Container[Path]
) -> list[tuple[Value, ...]]:
    """Those whose names differ only in a number, and which each belong to another item."""
    users: dict[Value | None, list[CoreNode]] = collections.defaultdict(list)
    for node in graph.nodes:
        for value in (*node.outputs, *node.inputs):
            users[value].append(node)
    found = []
    for ends in (graph.inputs, graph.outputs):
        groups: dict[tuple[str, Path], list[tuple[Value, Path]]] = collections.defaultdict(list)
        for value in dict.fromkeys(ends):
            paths = (p for node in users[value] for p in prefixes(places[node]))
            if item := next((path for path in paths if path[:-1] in lists), None):
                groups[re.sub(r"\d+", "#", value.name), item[:-1]].append((value, item))
        for group in groups.values():
            values, items = zip(*group, strict=True)
            found += [values] if len(set(items)) == len(items) > 1 else []
    return found
