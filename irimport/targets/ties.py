"""The input axes that a graph takes for one size, and that written code must therefore check."""

from __future__ import annotations

import collections
import contextlib
from typing import TypeAlias

from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.core.rebuild import Rebuilder, first_free_symbol
from irimport.core.ties import Ties
from irimport.ir import Dim, Expr, TensorType
from irimport.ir.errors import IRImportError

Place: TypeAlias = tuple[Value, int]
"""An axis of an input."""


def unchecked_ties(graph: CoreGraph) -> dict[Dim, list[Place]]:
    """For each symbol, the axes that have it and that no op of `graph` requires to be equal."""
    tensors = [v for v in graph.inputs if isinstance(v.type, TensorType) and v.has_rank]
    ties = Ties({value.name: value.type for value in tensors})
    if ties.is_whole(ties.required):
        return {}
    with Builder(first_symbol=first_free_symbol(graph), ties=ties).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        # A symbol in a parameter stays that of the first axis, which is where it is read.
        apart = {value: Value(ties.types.get(value.name, value.type)) for value in graph.inputs}
        with contextlib.suppress(IRImportError):  # The ties found until then still hold.
            Rebuilder(builder, None).inline(graph, [*apart.values()])
    places: dict[Dim, list[Place]] = collections.defaultdict(list)
    for value in tensors:
        for axis, (dim, own) in enumerate(zip(value.shape, apart[value].shape, strict=True)):
            name = own.name if isinstance(own, Expr) else None
            if name is not None and ties.required.representative(name) == name:
                places[dim].append((value, axis))
    return {dim: found for dim, found in places.items() if len(found) > 1}
