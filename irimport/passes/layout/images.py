"""Which inputs and outputs are images, and where their channels lie."""

from __future__ import annotations

import collections
import functools

import attrs

from irimport import ops
from irimport.core.graph import CoreGraph, CoreModel, Value, all_nodes
from irimport.core.state import as_called
from irimport.ir import TensorType
from irimport.passes.ends import End, with_ends
from irimport.passes.layout.perms import Perm, inverse, last_channels, unmoved
from irimport.passes.layout.sites import rank_of


def channel_axes(graph: CoreGraph) -> dict[Value, int]:
    """The axis of the channels in each tensor that ops link, axis for axis, with an image."""
    found: dict[Value, int] = {}
    links: dict[Value, list[tuple[Value, Perm]]] = collections.defaultdict(list)
    for node in all_nodes(graph):
        values = [
            v for v in (*node.inputs, *node.outputs) if v and not v.initializer and rank_of(v)
        ]
        traits = node.op.traits
        if not values:
            continue
        if "channels_last" in node.params:
            for x in filter(None, (node.inputs[0], node.outputs[0])):
                if (rank_of(x) or 0) > 2:
                    found.setdefault(x, x.rank - 1 if node.params["channels_last"] else 1)
        elif node.op is ops.transpose or traits.elementwise or traits.axiswise:
            result = values[-1]
            perm = node.params["perm"] if node.op is ops.transpose else unmoved(result.rank)
            for x in values[:-1]:
                if x.rank == result.rank:
                    links[result].append((x, perm))
                    links[x].append((result, inverse(perm)))
    pending = collections.deque(found)
    while pending:
        value = pending.popleft()
        for other, axes in links[value]:
            if other not in found:
                found[other] = axes[found[value]]
                pending.append(other)
    return found


def with_images_last(model: CoreModel) -> CoreModel:
    """`model` with the channels of its input and output images last. Sound has too few axes."""
    graph, axes = as_called(model), channel_axes(model.graph)

    def end(value: Value, *, is_input: bool) -> End:
        perm, grid = last_channels(value.rank), value.quantization
        if grid is not None and grid.axis is not None:
            grid = attrs.evolve(grid, axis=perm.index(grid.axis))
        move = functools.partial(ops.transpose, perm=inverse(perm) if is_input else perm)
        return End(move, TensorType(value.dtype, [value.shape[a] for a in perm]), None, grid)

    inputs, outputs = (
        {v: end(v, is_input=ends is graph.inputs) for v in ends if axes.get(v) == 1 and v.rank > 3}
        for ends in (graph.inputs, graph.outputs)
    )
    return with_ends(model, inputs, outputs)
