"""Giving both factors of a product of bytes one type.

Without VNNI, x86 adds pairs of uint8 by int8 products in 16 bits, where they saturate. Adding 128
to a tensor and to its zero point changes the type, and none of the numbers that it stands for.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes, all_uses
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder
from irimport.core.views import viewed
from irimport.ir import DType, TensorType
from irimport.passes.definition import rebuild
from irimport.passes.quantization.operands import dequantizer_of
from irimport.passes.weights.computed import folded

_WEIGHTS: Mapping[AnyOp, tuple[int, int]] = {
    ops.integer_conv: (1, 3),
    ops.integer_matmul: (1, 3),
    ops.quantized_conv: (3, 5),
    ops.quantized_matmul: (3, 5),
    ops.scaled_matmul: (3, 5),
    ops.dequantize: (0, 2),
}
"""Where each op has its weight, and the weight's zero point."""


def with_matching_products(model: CoreModel) -> CoreModel:
    """`model` with no integer op that multiplies uint8 by int8."""
    return _with_other_signs(model, set(filter(_is_mixed_product, all_nodes(model.graph))))


def _is_mixed_product(node: Any) -> bool:
    if node.op not in _WEIGHTS or node.op is ops.dequantize:
        return False
    x, weight = node.inputs[0], node.inputs[_WEIGHTS[node.op][0]]
    if (x.dtype, weight.dtype) == (DType.INT8, DType.UINT8):  # ConvInteger swaps its factors.
        return node.op in (ops.integer_conv, ops.quantized_conv)
    return x.dtype is DType.UINT8 and _is_large_int8(weight)


def _is_large_int8(weight: Value) -> bool:
    """Two products with numbers of 7 bits cannot saturate."""
    if weight.dtype is not DType.INT8 or weight.initializer is None:
        return weight.dtype is DType.INT8
    array = weight.initializer.numpy()
    return bool(array.min(initial=0) < -64 or array.max(initial=0) > 64)


def with_matching_layers(model: CoreModel) -> CoreModel:
    """The same for the layers of a QDQ model, which runtimes fuse into integer ops."""
    model = _with_unsigned_activations(model)
    weights = {_mixed_weight(node) for node in all_nodes(model.graph)}
    return _with_other_signs(model, {node for node in weights if node is not None})


def _mixed_weight(node: Any) -> CoreNode | None:
    """The `dequantize` of a layer's int8 weight, if its data is uint8 or may become that."""
    if node.op not in (ops.conv, ops.linear, ops.matmul):
        return None
    data: Any = dequantizer_of(node.inputs[0])
    weight: Any = dequantizer_of(node.inputs[1])
    if data is None or weight is None or (x := data.inputs[0]).dtype.bits != 8:
        return None
    # onnxruntime changes the int8 of any pair, and adds a pair behind an op that moves floats.
    is_direct = node.inputs[0].producer is data and not node.params.get("channels_last")
    stays_int8 = x.dtype is DType.INT8 and is_direct and viewed(x).producer is None
    return weight if not stays_int8 and _is_large_int8(weight.inputs[0]) else None


def _with_other_signs(model: CoreModel, nodes: set[CoreNode]) -> CoreModel:
    stored = functools.cache(_with_other_sign)

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node not in nodes:
            return None
        operands, places = list(new.operands(node)), _WEIGHTS[node.op]
        zero = ops.constant(0, operands[places[0]].dtype)
        for place in places:
            x = operands[place] or zero
            operands[place] = _with_other_sign(x) if x.initializer is None else stored(x)
        return new.copy(node, operands)

    return rebuild(model, visit) if nodes else model


def _with_other_sign(x: Value) -> Value:
    dtype, shift = (DType.UINT8, 128) if x.dtype is DType.INT8 else (DType.INT8, -128)
    if x.initializer is None or (x.known is not None and not x.is_weight):
        return ops.cast(ops.cast(x, dtype=DType.INT32) + shift, dtype=dtype)
    return folded(x, lambda array: array.astype(np.int16) + shift, TensorType(dtype, x.shape))


def _with_unsigned_activations(model: CoreModel) -> CoreModel:
    """`model` with uint8 for the int8 that is only dequantized again, as most weights will be."""
    nodes = all_nodes(model.graph)
    uses: collections.Counter[Value | None] = collections.Counter(all_uses(model.graph))
    uses.subtract(node.inputs[0] for node in nodes if _has_int8_zero(node, ops.dequantize))
    results = (node.outputs[0] for node in nodes if _has_int8_zero(node, ops.quantize))
    inner = {value for value in results if not uses[value]}

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if node.op is ops.quantize and node.outputs[0] in inner:
            x, scale, zero = new.operands(node)
            return ops.quantize(x, scale, _with_other_sign(zero), dtype=DType.UINT8)
        if node.op is ops.dequantize and node.inputs[0] in inner:
            x, scale, zero = new.operands(node)
            return ops.dequantize(x, scale, _with_other_sign(zero))
        return None

    return rebuild(model, visit) if inner else model


def _has_int8_zero(node: CoreNode, op: AnyOp) -> bool:
    zero = node.inputs[2] if node.op is op else None
    return zero is not None and zero.initializer is not None and zero.dtype is DType.INT8
