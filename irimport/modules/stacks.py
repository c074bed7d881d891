"""Joining recurrent layers that follow each other into one stack."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.modules.recurrent import in_advance, recurrent, rejoined, weight_names
from irimport.passes.cleanup.dead_code import remove_dead_code

_SWAP = (1, 0, 2)


def with_stacks(graph: CoreGraph) -> CoreGraph:
    """`graph` with one `recurrent` for the layers of each module, batch first if that was so."""
    if not any(node.op is recurrent for node in all_nodes(graph)):
        return graph
    stacks, waiting = _stacks(graph), dict[CoreNode, Sequence[Value]]()
    readers = {value: node for node in all_nodes(graph) for value in node.inputs}

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node not in stacks:
            return waiting.pop(node, None)
        later = set(new.graph.nodes[new.graph.nodes.index(node) :])
        layers = [node]
        for each in stacks[node][1:]:
            if each not in later or any(
                v and not in_advance(v, later, new) for v in each.inputs[1:]
            ):
                break
            layers.append(each)
        operands = [[v and in_advance(v, later, new) for v in n.inputs[1:]] for n in layers]
        is_swapped = _is_batch_first(node, readers.get(layers[-1].outputs[0]))
        results = _stack(layers, new.operands(node)[0], operands, is_swapped)
        waiting.update(zip(layers, results, strict=True))
        return waiting.pop(node)

    return remove_dead_code(rejoined(remove_dead_code(rebuild(graph, visit))))


def _stacks(graph: CoreGraph) -> Mapping[CoreNode, Sequence[CoreNode]]:
    """The layers of each stack, by the first."""
    uses = collections.Counter(all_uses(graph))
    stacks: dict[CoreNode, list[CoreNode]] = {}
    for node in all_nodes(graph):
        if node.op is recurrent:
            x, _ = _undropped(node)
            is_private = uses[x] == uses[node.inputs[0]] == 1
            below = stacks.get(x.producer) if x.producer and is_private else None
            if below and x is below[-1].outputs[0] and _continues(below, node):
                stacks[node] = stacks.pop(below[-1])
            stacks.setdefault(node, []).append(node)
    return {layers[0]: layers for layers in stacks.values()}


def _undropped(layer: CoreNode) -> tuple[Value, float]:
    """The input of a layer before any dropout of its own module, and the ratio of that."""
    x = layer.inputs[0]
    node = x.producer if x else None
    is_dropped = node is not None and node.op is ops.dropout and node.scope == layer.scope
    return (node.inputs[0], node.params["ratio"]) if is_dropped else (x, 0.0)  # type: ignore[union-attr,return-value]


def _continues(below: Sequence[CoreNode], node: CoreNode) -> bool:
    last, weights = below[-1], node.inputs[3:]
    if (node.scope, node.params, len(node.inputs)) != (last.scope, last.params, len(last.inputs)):
        return False
    if node.outputs[1].type != last.outputs[1].type:
        return False
    if len(below) > 1 and _undropped(node)[1] != _undropped(last)[1]:
        return False
    earlier = {weight for layer in below for weight in layer.inputs[3:]}
    names = [name.replace("_l0", f"_l{len(below)}") for name in weight_names(node)]
    return all(
        w and w not in earlier and (not w.provenance.verbatim or w.provenance.key.endswith(name))
        for w, name in zip(weights, names, strict=True)
    )


def _is_batch_first(first: CoreNode, reader: CoreNode | None) -> bool:
    """Such a module transposes for itself. Without scopes, a transpose on each side tells."""
    before = x.producer if (x := first.inputs[0]) else None
    around = [before] if first.scope else [before, reader]
    return all(
        node is not None
        and (node.op, node.scope) == (ops.transpose, first.scope)
        and bool(first.scope or node.params["perm"] == _SWAP)
        for node in around
    )


def _stack(
    layers: Sequence[CoreNode],
    x: Value,
    operands: Sequence[Sequence[Value | None]],
    batch_first: bool,
) -> list[list[Value]]:
    """The results of each of `layers`. Those between them are read no more."""
    params, count = layers[0].params, len(layers[0].outputs) - 1
    ways, state = params["directions"], list[Any]([None, None])
    if given := next((each[0] for each in operands if each[0]), None):
        zeros = ops.full(given.shape, 0, given.dtype)
        for index in range(count):
            state[index] = ops.concat(*(each[index] or zeros for each in operands), axis=0)
    every, *last = recurrent(
        ops.transpose(x, perm=_SWAP) if batch_first else x,
        *state,
        *(weight for each in operands for weight in each[2:] if weight),
        kind=params["kind"],
        directions=ways,
        layers=len(layers),
        batch_first=batch_first,
        dropout=_undropped(layers[-1])[1] if len(layers) > 1 else 0.0,
    )
    every = ops.transpose(every, perm=_SWAP) if batch_first else every
    starts = range(0, len(layers) * ways, ways)
    return [[every, *(ops.narrow(part, 0, start, ways) for part in last)] for start in starts]
