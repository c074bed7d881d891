"""Folding scales and biases into the group or instance normalization before them."""

from __future__ import annotations

import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, Value, all_nodes
from irimport.ir import Array, DType
from irimport.ops.nn.channel_normalization import for_each_channel
from irimport.passes.fusion.images import NORMALIZED, by_channel, node_of
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.rewriter import Rewriter
from irimport.passes.weights.computed import kernel_of
from irimport.passes.weights.rounding import Affine, is_finite_in, scales_safely


def _stored_vector(value: Value | None) -> Array | None:
    """The elements in float64, if `value` is stored or is a view of a fixed shape of what is."""
    views = []
    while value and (node := value.producer) and node.op.traits.view and not node.symbols:
        if node.op.compute is None or any(node.inputs[1:]):
            return None
        views.append(kernel_of(node.op, node.params, node.outputs.index(value)))
        value = node.inputs[0]
    if value is None or value.initializer is None:
        return None
    array = value.initializer.numpy()
    for view in reversed(views):
        array = view(array)
    return array.astype(np.float64).reshape(-1)


def _keeps_results(dtype: DType, *operands: Value) -> bool:
    """Whether two scales and biases are stored, and one of each can do their work."""
    vectors = [each for each in map(_stored_vector, operands) if each is not None and each.size]
    if len(vectors) < len(operands):
        return False
    channels = max(map(len, vectors))
    scale, bias, factor, shift = (np.repeat(each, channels // len(each)) for each in vectors)
    first = Affine(scale, bias)
    with np.errstate(all="ignore"):
        both = first.then(factor, shift)
        if first.recovers(factor, dtype) or both.cancels(dtype):
            return False
        return is_finite_in(dtype, both.shift) and scales_safely(scale.astype(dtype.numpy), factor)


@rewrite(call(ops.add, call(ops.mul, NORMALIZED, var("factor")), var("shift")))
def _second_affine(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    normalized: Value,
    factor: Value,
    shift: Value,
) -> Value | None:
    node = node_of(normalized)
    gain, offset = (by_channel(v, x, node.params["channels_last"]) for v in (factor, shift))
    if not (scale and bias and gain and offset):
        return None
    if not _keeps_results(x.dtype, scale, bias, factor, shift):
        return None
    scale, bias = (for_each_channel(vector, gain.size) for vector in (scale, bias))
    folded: Value = node.op(x, gain * scale, offset + gain * bias, **node.params)
    return folded


def fold_into_normalizations(graph: CoreGraph) -> CoreGraph:
    """`graph` with ops on the vectors in place of those on the images. None is stored yet."""
    if not any(node.op in (ops.group_norm, ops.instance_norm) for node in all_nodes(graph)):
        return graph
    return Rewriter(graph, [_second_affine]).rewritten()
