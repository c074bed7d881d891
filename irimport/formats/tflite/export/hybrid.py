"""Dynamic-range layers, whose kernels quantize float data as it comes to meet an int8 weight."""

from __future__ import annotations

from typing import Any

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.core.traits import Traits
from irimport.core.views import viewed
from irimport.formats.tflite.export.emitter import weight_behind
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.grids import is_stored
from irimport.formats.tflite.export.layer_weights import symmetric_weight
from irimport.formats.tflite.export.rounded_data import RoundingLayer, rounding_layer
from irimport.formats.tflite.export.table import writes
from irimport.ir import TensorType
from irimport.passes.definition import rebuild, with_graph
from irimport.passes.pipeline import default_passes, simplify
from irimport.passes.quantization.floats import with_float_filters
from irimport.passes.rewrite.precedence import apply_patterns


@ops.define("tflite", traits=Traits(elementwise=True))
def dynamic_range(weight: Value) -> TensorType:
    """`weight` itself. The layer that reads it may round its data to 8 bits."""
    return weight.tensor_type


@writes(dynamic_range)
def _(_: Writer, weight: Term) -> Term:
    return weight


def hybrid_weight(out: Writer, weight: Term, axis: int) -> Term:
    """What the current layer is to read for the float `weight`: int8 itself, if it is marked."""
    marker, stored = viewed(out.node.inputs[1]).producer, weight_behind(weight)
    if marker is None or marker.op is not dynamic_range or not stored or out.profile == "micro":
        return weight
    # A convolution's kernel has a zero point for its data only with a scale for each channel.
    return symmetric_weight(out, stored, axis, per_channel=weight.rank > 2) or weight


def with_dynamic_range_layers(model: CoreModel) -> CoreModel:
    """`model` with float layers on marked weights for those that quantize their data."""
    if not any(n.op is ops.dynamic_quantize or rounding_layer(n) for n in all_nodes(model.graph)):
        return model

    def visit(node: CoreNode, new: Rebuilder) -> Any:
        if (found := rounding_layer(node)) is not None:
            return _with_marked_weight(node.outputs[0], found, new)
        operands = new.operands(node)
        if node.op is ops.scaled_matmul and (x := _unrounded(*operands[:3])):
            weight, scale, zero, bias = operands[3:]
            if weight.rank == 2 and _is_worth_it(weight) and x.dtype is scale.dtype:
                marked = dynamic_range(ops.dequantize(weight, scale, zero))
                return ops.linear(x, marked, bias and ops.broadcast(bias, shape=weight.shape[1:]))
        if node.op is ops.conv and all(v.producer for v in operands[:2]):
            rounded, stored = (v.producer for v in operands[:2])
            if rounded.op is stored.op is ops.dequantize and (x := _unrounded(*rounded.inputs)):
                return new.copy(node, [x, dynamic_range(operands[1]), operands[2]])
        return None

    marked = rebuild(with_graph(model, apply_patterns(model.graph, [with_float_filters])), visit)
    return simplify(marked, default_passes())  # A bias joins its layer.


def _with_marked_weight(result: Value, found: RoundingLayer, new: Rebuilder) -> Value:
    def viewed_alike(view: Any, old: Value, origin: Value) -> Value:
        """`origin` after the views that lead from `old` to `view`. Factors are left out."""
        if view is old:
            return origin
        node = view.producer
        inner = viewed_alike(node.inputs[0], old, origin)
        return inner if node.op is ops.mul else new.copy(node, [inner])[node.outputs.index(view)]

    layer: Any = found.sums.producer
    shape = [found.scales.size if axis == found.axis else 1 for axis in range(found.weight.rank)]
    weight = ops.dequantize(new[found.weight], ops.reshape(new[found.scales], shape=shape))
    data = viewed_alike(found.steps, viewed(found.steps), new[found.data])
    (y,) = new.copy(layer, [data, dynamic_range(weight), *layer.inputs[2:]])
    return viewed_alike(result, found.sums, y)


def _is_worth_it(weight: Any) -> bool:
    """The kernel rounds otherwise than the source. A tiny layer keeps the source's arithmetic."""
    return is_stored(weight) and weight.size >= 128


def _unrounded(*operands: Any) -> Value | None:
    """The floats that one `dynamic_quantize` made these integers, scale and zero point of."""
    node = operands[0].producer
    if node is None or node.op is not ops.dynamic_quantize or None in operands:
        return None
    is_whole = [viewed(x, [ops.cast]) for x in operands] == list(node.outputs)
    return node.inputs[0] if is_whole else None
