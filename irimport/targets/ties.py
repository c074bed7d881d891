"""The input axes that a graph takes for one size, and that written code must therefore check."""

from __future__ import annotations

import collections
import contextlib
from typing import TypeAlias

from irimport import ops
from irimport.core.builder import Builder
from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.core.rebuild import Rebuilder, finish_as, first_free_symbol
from irimport.core.ties import Ties
from irimport.ir import Dim, Expr, TensorType
from irimport.ir.errors import IRImportError
from irimport.ir.quoting import quoted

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


def with_tie_checks(graph: CoreGraph) -> CoreGraph:
    """`graph`, beginning with a `check` for each of its unchecked ties.

    This is the last step before code is printed: a pass would fold the checks away again.
    """
    ties = unchecked_ties(graph)
    if not ties:
        return graph
    repeats = {place for places in ties.values() for place in places[1:]}
    with Builder(first_symbol=first_free_symbol(graph)).active() as builder:
        builder.allow_for(len(all_nodes(graph)))
        rebuilder, inputs, arguments = Rebuilder(builder, None), [], []
        for old in graph.inputs:
            new = argument = rebuilder.input(old, None)
            if axes := sorted(axis for value, axis in repeats if value is old):
                shape = [None if axis in axes else dim for axis, dim in enumerate(old.shape)]
                new = builder.new_value(TensorType(old.dtype, shape), old.name)
                new.binds += old.binds
                new.quantization = old.quantization
                for axis in axes:
                    message = f"the inputs must agree on {quoted(str(old.shape[axis]))}"
                    ops.require_equal(new.shape[axis], old.shape[axis], message)
                (argument,) = builder.append(ops.identity, (new,), {}, (Value(old.type),))
            inputs.append(new)
            arguments.append(argument)
        return finish_as(graph, builder, inputs, rebuilder.inline(graph, arguments))
