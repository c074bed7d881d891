"""Storing weights as their layers take them: transposed, cut, reordered, cast or tied."""

from __future__ import annotations

import collections
from collections.abc import Collection, Mapping, Sequence

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Folding, Provenance, Role
from irimport.modules.layer_ops import embedding
from irimport.modules.rearrangements import (
    RearrangedTensor,
    are_apart,
    array_of,
    as_weight,
    original_of,
    rearranged_weights,
)

_PLAIN = (embedding, ops.conv, ops.conv_transpose)
_PACKED_BIAS = "in_proj_bias"
"""That of PyTorch's MultiheadAttention, whose weight lies beside it."""


def unfold_transposes(graph: CoreGraph) -> CoreGraph:
    """`graph` with the checkpoint's own matrix, where a file has its transpose and its key."""
    keys = {w: w.provenance.key for w in graph.initializers if _is(w, Folding.TRANSPOSED)}
    for node in all_nodes(graph):
        if node.op is ops.linear and not node.params["transposed"]:
            _, weight, bias = node.inputs
            if weight and bias and _is(weight, Folding.UNKNOWN):
                key = bias.provenance.key
                if key.rpartition(".")[2] == _PACKED_BIAS and bias.provenance.verbatim:
                    keys[weight] = key.removesuffix("bias") + "weight"
    own = {w.provenance.key: w for w in graph.initializers if w.provenance.verbatim}

    def unfolded(weight: Value) -> Value:
        key, turned = keys[weight], ops.transpose(weight, perm=(1, 0))
        if key not in own:
            told = attrs.evolve(weight.provenance, key=key, verbatim=True, folding=None)
            own[key] = as_weight(turned, weight.name, told)
        elif not are_equal(own[key], as_weight(turned, weight.name, Provenance())):
            return weight
        return ops.transpose(own[key], perm=(1, 0))

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if keys.keys().isdisjoint(node.inputs):
            return None
        return new.copy(node, [v and (unfolded(v) if v in keys else new[v]) for v in node.inputs])

    return rebuild(graph, visit) if keys else graph


def _is(weight: Value, folding: Folding) -> bool:
    return weight.provenance.folding is folding and weight.rank == 2


def store_operands(graph: CoreGraph, operands: Mapping[CoreNode, Collection[Value]]) -> CoreGraph:
    """`graph` with a weight in place of each of the layers' `operands` that rearranges weights.

    One stays computed if a weight would then be held twice, or no longer as its key promises.
    """
    origins = rearranged_weights(graph)
    wanted = {v: None for each in operands.values() for v in each if v.producer and origins.get(v)}
    # Exporters leave the layout of these weights alone, so what they folded was something else.
    plain = {v for node, each in operands.items() if node.op in _PLAIN for v in each}
    provenances = {}
    for value in wanted:
        weights = origins[value]
        if not any(weight.provenance.verbatim for weight in weights):
            provenances[value] = told = weights[0].provenance
            if told.folding is Folding.UNKNOWN and value not in plain:
                provenances[value] = attrs.evolve(told, folding=None)
        elif (original := original_of(value, weights)) is not None:
            provenances[value] = original.provenance
    read = [*graph.outputs, *(value for value in wanted if value not in provenances)]
    for node in all_nodes(graph):
        read += [output for subgraph in node.subgraphs for output in subgraph.outputs]
        if origins.keys().isdisjoint(node.outputs):
            held = operands.get(node, ())
            read += [v for v in node.inputs if v and not (v in wanted and v in held)]
    kept = _storable(provenances, origins, {w for value in read for w in origins.get(value, ())})
    return replaced(graph, {v: as_weight(v, origins[v][0].name, provenances[v]) for v in kept})


def _storable(
    values: Collection[Value], origins: Mapping[Value, Sequence[Value]], read: set[Value]
) -> list[Value]:
    """Those of `values` whose weights are not `read` in another way, nor shared between them."""
    claims = collections.defaultdict(list)
    for value in values:
        for weight in origins[value]:
            claims[weight].append(value)
    pending = [w for w, each in claims.items() if w in read or not are_apart(each, origins)]
    spoilt = set()
    while pending:
        for value in claims.pop(pending.pop(), ()):
            spoilt.add(value)
            pending += origins[value]
    return [value for value in values if value not in spoilt]


def replaced(graph: CoreGraph, weights: Mapping[Value, Value]) -> CoreGraph:
    """`graph` in which each node reads the stored `weights[value]` in place of `value`."""

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if weights.keys().isdisjoint(node.inputs):
            return None
        return new.copy(node, [v and weights.get(v, new[v]) for v in node.inputs])

    return rebuild(graph, visit) if weights else graph


def tie_heads(graph: CoreGraph) -> CoreGraph:
    """`graph` in which a linear layer reads the embedding that its own weight is a copy of.

    Exporters store the transpose of a tied weight as a new tensor.
    """
    nodes = all_nodes(graph)
    tables = [node.inputs[1] for node in nodes if node.op is embedding]
    ties = {}
    for node in nodes:
        weight = node.inputs[1] if node.op is ops.linear and node.params["transposed"] else None
        if weight and weight.role is Role.PARAMETER and not _is_named_by_file(weight):
            copies = (t for t in tables if t and t is not weight and are_equal(t, weight))
            # Equal zeros are no sign of a tie.
            ties[weight] = next((table for table in copies if array_of(table).any()), None)
    return replaced(graph, {old: new for old, new in ties.items() if new and old not in tables})


def _is_named_by_file(weight: Value) -> bool:
    tensor = weight.initializer
    is_turned = isinstance(tensor, RearrangedTensor) and tensor.value.producer is not None
    return weight.provenance.verbatim and not is_turned


def are_equal(first: Value, second: Value) -> bool:
    """Whether two values are weights of one role, with the same elements."""
    if first.role is None or first.role is not second.role or first.type != second.type:
        return False
    return np.array_equal(array_of(first), array_of(second))
