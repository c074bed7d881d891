"""Storing weights as their layers take them: transposed, cut, reordered, cast or tied."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Array, Role
from irimport.modules.layer_ops import embedding
from irimport.passes.weights.computed import computed, kernel_of

_MAX_DEPTH = 16


def rearranged_weights(graph: CoreGraph) -> Mapping[Value, Sequence[Value]]:
    """Each value that holds only elements of stored tensors, with the weights among those."""
    origins = {value: [value] * value.in_checkpoint for value in graph.initializers}
    depths = dict.fromkeys(origins, 0)
    for node in all_nodes(graph):
        operands = [value for value in node.inputs if value is not None]
        if _rearranges(node) and all(depths.get(v, _MAX_DEPTH) < _MAX_DEPTH for v in operands):
            for value in node.outputs:
                origins[value] = list(dict.fromkeys(w for v in operands for w in origins[v]))
                depths[value] = 1 + max(map(depths.__getitem__, operands))
    return origins


def _rearranges(node: CoreNode) -> bool:
    op = node.op
    if op is ops.cast:
        return all(
            v and v.dtype.is_float and v.dtype.bits >= 16 for v in (*node.inputs, *node.outputs)
        )
    return (op.traits.view or op is ops.concat) and op.compute is not None and not node.symbols


def _elements(value: Value, load: Callable[[Value], Array], *, casts: bool = True) -> Array:
    """Those of a rearranged value, if `load` gives those of each stored tensor."""
    if (node := value.producer) is None:
        return load(value)
    arrays = [_elements(operand, load, casts=casts) for operand in node.inputs if operand]
    if node.op is ops.cast and not casts:
        return arrays[0]
    elements: Array = kernel_of(node.op, node.params, node.outputs.index(value))(*arrays)
    return elements


def _array(value: Value) -> Array:
    assert value.initializer is not None
    return value.initializer.numpy()


def _numbered(weights: Collection[Value]) -> Callable[[Value], Array]:
    """A `load` that gives each element of `weights` a number of its own, and any other 0."""
    starts = dict(zip(weights, np.cumsum([1, *(w.size for w in weights)]), strict=False))

    def load(value: Value) -> Array:
        shape = _array(value).shape
        if value not in starts:
            return np.zeros(shape, np.int64)
        return np.arange(value.size).reshape(shape) + int(starts[value])

    return load


def _are_apart(values: Collection[Value], origins: Mapping[Value, Sequence[Value]]) -> bool:
    """Whether no element of a weight is twice in `values`."""
    weights = dict.fromkeys(weight for value in values for weight in origins[value])
    if len(values) == 1 and all(map(_only_moves, values)):
        return True
    load = _numbered(weights)
    taken = np.concatenate([_elements(value, load, casts=False).ravel() for value in values])
    return bool((np.bincount(taken)[1:] <= 1).all())


def _only_moves(value: Value | None) -> bool:
    while value is not None and (node := value.producer) is not None:
        value = node.inputs[0] if node.op in (ops.transpose, ops.reshape, ops.cast) else None
    return value is not None


def _original(value: Value, weights: Sequence[Value]) -> Value | None:
    """The one of `weights` that `value` is again, element for element, if there is one."""
    load = _numbered(weights)
    numbers = _elements(value, load, casts=False)
    return next((weight for weight in weights if np.array_equal(numbers, load(weight))), None)


def store_operands(graph: CoreGraph, operands: Mapping[CoreNode, Collection[Value]]) -> CoreGraph:
    """`graph` with a weight in place of each of the layers' `operands` that rearranges weights.

    One stays computed if a weight would then be held twice, or no longer as its key promises.
    """
    origins = rearranged_weights(graph)
    wanted = {v: None for each in operands.values() for v in each if v.producer and origins.get(v)}
    provenances = {}
    for value in wanted:
        weights = origins[value]
        if not any(weight.provenance.verbatim for weight in weights):
            provenances[value] = weights[0].provenance
        elif (original := _original(value, weights)) is not None:
            provenances[value] = original.provenance
    read = [*graph.outputs, *(value for value in wanted if value not in provenances)]
    for node in all_nodes(graph):
        read += [output for subgraph in node.subgraphs for output in subgraph.outputs]
        if origins.keys().isdisjoint(node.outputs):
            held = operands.get(node, ())
            read += [v for v in node.inputs if v and not (v in wanted and v in held)]
    kept = _storable(provenances, origins, {w for value in read for w in origins.get(value, ())})

    def weight_for(value: Value) -> Value:
        name = origins[value][0].name
        tensor = computed(lambda: _elements(value, _array), (), value.tensor_type, name)
        return stored(tensor, name, provenances[value])

    return _replaced(graph, {value: weight_for(value) for value in kept})


def _storable(
    values: Collection[Value], origins: Mapping[Value, Sequence[Value]], read: set[Value]
) -> list[Value]:
    """Those of `values` whose weights are not `read` in another way, nor shared between them."""
    claims = collections.defaultdict(list)
    for value in values:
        for weight in origins[value]:
            claims[weight].append(value)
    pending = [w for w, each in claims.items() if w in read or not _are_apart(each, origins)]
    spoilt = set()
    while pending:
        for value in claims.pop(pending.pop(), ()):
            spoilt.add(value)
            pending += origins[value]
    return [value for value in values if value not in spoilt]


def _replaced(graph: CoreGraph, weights: Mapping[Value, Value]) -> CoreGraph:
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
        if weight and weight.role is Role.PARAMETER and not weight.provenance.verbatim:
            copies = (t for t in tables if t and t is not weight and _are_equal(t, weight))
            ties[weight] = next(copies, None)
    return _replaced(graph, {old: new for old, new in ties.items() if new and old not in tables})


def _are_equal(table: Value, weight: Value) -> bool:
    if table.role is not Role.PARAMETER or table.type != weight.type:
        return False
    elements = _array(table)
    # Equal zeros are no sign of a tie.
    return bool(elements.any()) and np.array_equal(elements, _array(weight))
