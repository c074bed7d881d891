"""Undoing the forms that exporters give to cuts and products, which put sizes into code."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.modules.tree import values_in
from irimport.passes.cleanup.dead_code import remove_dead_code


def with_plain_views(graph: CoreGraph) -> CoreGraph:
    """`graph` with a split for slices that cover an axis, and linear layers on any rank."""
    partitions = _partitions(graph.nodes)
    readers: dict[Value | None, list[CoreNode]] = collections.defaultdict(list)
    for node in all_nodes(graph):
        for value in node.inputs:
            readers[value].append(node)
    rows = {n: x for n in graph.nodes if (x := _before_flattening(n, readers, graph)) is not None}
    parts: dict[CoreNode, Value] = {}
    whole: dict[Value | None, Value] = {}

    def visit(node: CoreNode, new: Rebuilder) -> Value | Sequence[Value] | None:
        if node in rows:
            y = ops.linear(new[rows[node]], *new.operands(node)[1:], **node.params)
            whole[node.outputs[0]] = y
            return ops.reshape(y, shape=[*map(new.dim, node.outputs[0].shape)])
        if node.op is ops.reshape and node.inputs[0] in whole:
            return ops.reshape(whole[node.inputs[0]], **new.params(node))
        if node.op is ops.split and (joined := _joined(node)):
            return [new[value] for value in joined]
        if node in partitions and node not in parts:
            sizes = [each.params["sizes"][0] for each in partitions[node]]
            cut = ops.split(*new.operands(node), axis=node.params["axes"][0], sizes=sizes)
            parts.update(zip(partitions[node], cut, strict=True))
        return parts.get(node)

    is_changed = partitions or rows or any(n.op is ops.split and _joined(n) for n in graph.nodes)
    return remove_dead_code(rebuild(graph, visit)) if is_changed else graph


def _joined(split: CoreNode) -> list[Value]:
    """The tensors that `split` gives again, if its operand was made of them."""
    node = values_in(split.inputs)[0].producer
    if node is None or node.op is not ops.concat or node.params["axis"] != split.params["axis"]:
        return []
    parts = values_in(node.inputs)
    return parts if [v.type for v in parts] == [v.type for v in split.outputs] else []


def _partitions(nodes: Sequence[CoreNode]) -> Mapping[CoreNode, Sequence[CoreNode]]:
    """For a slice, all that lie side by side with it from one end of a fixed axis to the other."""
    slices = collections.defaultdict(list)
    for node in nodes:
        if node.op is ops.strided_slice and node.params["steps"] == (1,) and not node.symbols:
            slices[node.inputs[0], node.params["axes"][0], node.scope].append(node)
    found: dict[CoreNode, Sequence[CoreNode]] = {}
    for (x, axis, _), own in slices.items():
        own.sort(key=lambda node: node.params["starts"])
        starts, sizes = ([node.params[name][0] for node in own] for name in ("starts", "sizes"))
        if x and own[1:] and [*starts, x.shape[axis]] == [0, *itertools.accumulate(sizes)]:
            found |= dict.fromkeys(own, own)
    return found


def _before_flattening(
    node: CoreNode, readers: Mapping[Value | None, Sequence[CoreNode]], graph: CoreGraph
) -> Value | None:
    """What a linear layer's input was, if it became a matrix only for that, as Gemm needs."""
    x, bias = node.inputs[::2] if node.op is ops.linear else (None, None)
    if x is None or x.producer is None or x.producer.op is not ops.reshape or x.rank != 2:
        return None
    source, (y,) = x.producer.inputs[0], node.outputs
    is_reshaped = [reader.op for reader in readers[y]] == [ops.reshape] and y not in graph.outputs
    fits = source and source.has_rank and source.shape[-1:] == x.shape[-1:]
    return source if fits and is_reshaped and (bias is None or bias.rank < 2) else None
