"""Folding scales and biases into the group or instance normalization before them."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.ops.channel_normalization import for_each_channel
from irimport.passes.fusion.images import NORMALIZED, by_channel, node_of
from irimport.passes.rewrite.matching import call, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.rewriter import Rewriter


def _is_stored(value: Value | None) -> bool:
    while value and (node := value.producer) and node.op.traits.view:
        value = node.inputs[0]
    return value is not None and value.initializer is not None


@rewrite(call(ops.add, call(ops.mul, NORMALIZED, var("factor")), var("shift")))
def _second_affine(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    normalized: Value,
    factor: Value,
    shift: Value,
) -> Value | None:
    if not (scale and bias) or not all(map(_is_stored, (scale, bias, factor, shift))):
        return None
    node = node_of(normalized)
    gain, offset = (by_channel(v, x, node.params["channels_last"]) for v in (factor, shift))
    if gain is None or offset is None:
        return None
    scale, bias = (for_each_channel(vector, gain.size) for vector in (scale, bias))
    folded: Value = node.op(x, gain * scale, offset + gain * bias, **node.params)
    return folded


def fold_into_normalizations(graph: CoreGraph) -> CoreGraph:
    """`graph` with ops on the vectors in place of those on the images. None is stored yet."""
    if not any(node.op in (ops.group_norm, ops.instance_norm) for node in all_nodes(graph)):
        return graph
    return Rewriter(graph, [_second_affine]).rewritten()
