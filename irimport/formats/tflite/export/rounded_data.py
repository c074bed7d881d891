"""Finding the layers that round their own data to 8 bits, as a dynamic-range file's are imported.

Such a layer is `layer(steps, float(weight)) * step * weight_scale`, where `steps` is the data over
`step`, rounded, and `step` follows from the data's range.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.core.views import viewed
from irimport.formats.tflite.export.grids import is_stored
from irimport.passes.rewrite.expressions import scalar_of

_CHANNEL_AXES: Mapping[AnyOp, int] = {
    ops.conv: 0,
    ops.conv_transpose: 1,
    ops.linear: 0,
    ops.matmul: -1,
}
_MAX_DEPTH = 10


class RoundingLayer(NamedTuple):
    """The parts of one.

    Attributes:
        sums: The layer's result.
        steps: Its operand: the rounded `data`, or a view of that.
        axis: The axis of the weight along which its `scales` lie.
    """

    sums: Value
    steps: Value
    data: Value
    weight: Value
    scales: Value
    axis: int


def _operand(x: Value | None, op: AnyOp, index: int = 0) -> Any:
    node = x and x.producer
    return node.inputs[index] if node and node.op is op else None


def _factors(x: Value) -> list[Value]:
    """Those of a product of three, however it is grouped. The first is taken through views."""
    first, second = (_operand(x, ops.mul, index) for index in (0, 1))
    if (sums := _operand(viewed(first), ops.mul)) is not None:
        return [viewed(sums), _operand(viewed(first), ops.mul, 1), second]
    return [viewed(first), *filter(None, (_operand(second, ops.mul, index) for index in (0, 1)))]


def _follows_range(x: Value | None, depth: int = _MAX_DEPTH) -> bool:
    node = x and x.producer
    if not node or not depth:
        return False
    is_passed = node.op.traits.elementwise or node.op.traits.view
    return node.op is ops.reduce_max or (
        is_passed and any(_follows_range(v, depth - 1) for v in node.inputs)
    )


def _unrounded(rounded: Value, step: Value) -> Value | None:
    """`x`, if `rounded` is `x / step` to the nearest whole number, perhaps within 8 bits."""
    whole = _operand(_operand(_operand(rounded, ops.sub), ops.clip), ops.add) or rounded
    quotient = _operand(_operand(whole, ops.mul), ops.sign)
    if _operand(_operand(whole, ops.mul, 1), ops.floor) is None or not _follows_range(step):
        return None
    inverse = _operand(quotient, ops.mul, 1)
    above, below = (_operand(inverse and viewed(inverse), ops.div, index) for index in (0, 1))
    if below is None:
        return None
    step, divisor = viewed(step), scalar_of(above)
    if divisor != 1 and scalar_of(_operand(step, ops.div, 1)) == divisor:
        step, divisor = viewed(_operand(step, ops.div)), 1
    found: Value = _operand(quotient, ops.mul)
    return found if divisor == 1 and step is viewed(below) else None


def rounding_layer(node: CoreNode) -> RoundingLayer | None:
    """The parts of the layer that ends in `node`, if one does."""
    if node.op is not ops.mul or not node.outputs[0].has_rank:
        return None
    sums, *others = _factors(node.outputs[0])
    layer: Any = sums.producer
    if layer is None or layer.op not in _CHANNEL_AXES or any(layer.inputs[2:]):
        return None
    steps, weight = layer.inputs[0], _operand(layer.inputs[1], ops.cast)
    scales = [x for x in others if is_stored(x)]
    varying = [x for x in others if x not in scales]
    if weight is None or not weight.dtype.is_integer or len(scales) != 1 or len(varying) != 1:
        return None
    axis = _CHANNEL_AXES[layer.op] % weight.rank
    is_plain = layer.params.get("transposed", True) and scales[0].size in (1, weight.shape[axis])
    data = is_plain and sums.size == node.outputs[0].size and _unrounded(viewed(steps), varying[0])
    return RoundingLayer(sums, steps, data, weight, scales[0], axis) if data else None
