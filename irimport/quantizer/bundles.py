"""The quantized tensors whose channels can be scaled together, and what takes the factors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import dims
from irimport.quantizer.layers import Layer
from irimport.quantizer.placement import Placement, number_in, varying

GATED = (ops.hard_swish, ops.silu)
"""`x * gate(x)`, which carries a factor once it is taken apart."""


@attrs.frozen(eq=False)
class Bundle:
    """Tensors that carry the same channels.

    Attributes:
        axes: Where each has them.
        givers: The layers that give one.
        readers: Those that read one.
        entries: Those that are quantized from floats.
        exits: Those that are dequantized for a float op.
    """

    axes: dict[Value, int] = attrs.Factory(dict)
    givers: list[Layer] = attrs.Factory(list)
    readers: list[Layer] = attrs.Factory(list)
    entries: set[Value] = attrs.Factory(set)
    exits: set[Value] = attrs.Factory(set)


def bundles_of(placement: Placement) -> Iterator[Bundle]:
    """Those in which every op can carry a factor for each channel, or take it."""
    taken: set[Value] = set()
    for layer in placement.layers.values():
        for start in (layer.x, layer.y):
            if start not in taken:
                is_closed = _gather(bundle := Bundle(), start, layer.axis, placement)
                taken.update(bundle.axes)
                layers = (*bundle.givers, *bundle.readers)
                if is_closed and all(len(placement.readers[each.weight]) == 1 for each in layers):
                    yield bundle


def _gather(bundle: Bundle, start: Value, start_axis: int, placement: Placement) -> bool:
    """Fill `bundle` from `start`, and tell whether nothing in it stands in the way."""
    pending, is_closed = [(start, start_axis)], True
    while pending:
        value, axis = pending.pop()
        if value in bundle.axes:
            is_closed &= bundle.axes[value] == axis
            continue
        bundle.axes[value] = axis
        is_closed &= value not in placement.ends and value.initializer is None
        is_entry = value.producer not in placement.nodes
        for index, node in enumerate([value.producer, *placement.readers[value]]):
            if node and (layer := placement.layers.get(node)):
                (bundle.readers if index else bundle.givers).append(layer)
                is_closed &= layer.axis == axis
            elif node in placement.nodes:
                pending += (linked := _linked(node, value, axis))
                is_closed &= bool(linked)
            else:
                (bundle.entries if is_entry else bundle.exits).add(value)
                is_closed &= is_entry or node is not None
    return is_closed


def _linked(node: Any, value: Value, axis: int) -> list[tuple[Value, int]]:
    """The tensors of `node` with the channels along `axis` of `value`; none if it mixes them."""
    op, params, y, operands = node.op, node.params, node.outputs[0], varying(node)
    x = operands[0]
    if op is ops.transpose:
        inner = axis if value is x else params["perm"][axis]
        return [(x, inner), (y, params["perm"].index(inner))]
    if op is ops.reshape:
        other = y if value is x else x
        place = dims.product(value.shape[:axis]), value.shape[axis]
        places = [(dims.product(other.shape[:a]), n) for a, n in enumerate(other.shape)]
        return [(other, places.index(place))] if place in places else []
    if op is ops.mul:  # The factor goes through a gated tensor, and not through its gate.
        operands = [v for v in operands if v.type == y.type][:1]
        commutes = len(set(node.inputs)) == 2 and operands and value in (*operands, y)
    elif op in (ops.add, ops.sub):
        commutes = len(operands) == 2 or any(number_in(v) is not None for v in node.inputs)
    elif op in (ops.max_pool, ops.average_pool):
        commutes = axis == (x.rank - 1 if params["channels_last"] else 1)
    elif op in (ops.reduce_mean, ops.reduce_max) and x.rank != y.rank:
        kept = [a for a in range(x.rank) if a not in params["axes"]]
        inner = axis if value is x else kept[axis]
        return [(x, inner), (y, kept.index(inner))] if inner in kept else []
    elif op in (ops.reduce_mean, ops.reduce_max, ops.resize, ops.strided_slice):
        commutes = axis not in params["axes"]
    elif op is ops.pad:
        commutes = params["before"][axis] == params["after"][axis] == 0
    else:
        commutes = op in (ops.relu, ops.leaky_relu, ops.prelu, *GATED) and len(operands) == 1
    alike = all(v.rank == value.rank and v.shape[axis] == value.shape[axis] for v in (*operands, y))
    return [(v, axis) for v in (*operands, y)] if commutes and alike else []
