"""The passes that a quantized model gets before it is written, so that runtimes get it right."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.core.views import viewed
from irimport.formats.onnx.export.model import USUAL_OPSET
from irimport.formats.onnx.export.narrow_types import opset_for_quantization
from irimport.formats.onnx.export.signedness import with_matching_layers, with_matching_products
from irimport.formats.onnx.export.writers.quantization import is_native
from irimport.passes.definition import Pass, rebuild
from irimport.passes.quantization import QDQ
from irimport.passes.quantization.operands import dequantizer_of

_MOVING = (ops.max_pool, ops.strided_slice)
"""Beside views, the ops behind which onnxruntime repeats a DequantizeLinear."""


def quantization_passes(exact: bool, opset: int | None) -> Sequence[Pass]:
    """What to run before writing. Unless `exact`, integer ops are lowered to QDQ."""
    return [
        *([] if exact else [Pass("unsigned_qdq", _as_unsigned_qdq)]),
        Pass("matching_products", with_matching_products),
        Pass("weight_only", _with_weight_only_layers),
        Pass("float_layers", functools.partial(_with_float_layers, opset=opset)),
    ]


def _as_unsigned_qdq(model: CoreModel) -> CoreModel:
    """A model that is in QDQ form already keeps its types: they were chosen for some runtime."""
    lowered = QDQ(model)
    return model if lowered is model else with_matching_layers(lowered)


def _with_weight_only_layers(model: CoreModel) -> CoreModel:
    """onnxruntime makes MatMulNBits of a DequantizeLinear and a product, and rounds the floats.

    It leaves a Cast and a Mul alone.
    """
    nodes = set(map(_lone_dequantizer, all_nodes(model.graph))) - {None}

    def visit(node: Any, new: Rebuilder) -> Any:
        return node.op.decompose(*new.operands(node)) if node in nodes else None

    return rebuild(model, visit) if nodes else model


def _lone_dequantizer(node: Any) -> CoreNode | None:
    """The `dequantize` of a stored weight that `node` multiplies by what was never quantized."""
    if node.op not in (ops.linear, ops.matmul) or dequantizer_of(node.inputs[0]):
        return None
    weight: Any = dequantizer_of(node.inputs[1])
    return weight if weight and viewed(weight.inputs[0]).initializer is not None else None


def _with_float_layers(model: CoreModel, opset: int | None) -> CoreModel:
    """onnxruntime rounds a layer's float weight to 8 bits if its data is from a DequantizeLinear.

    So such a layer gets its data from a Cast and a Mul.
    """
    opset = opset or opset_for_quantization(model, USUAL_OPSET)
    nodes = {node for node in all_nodes(model.graph) if _would_be_rounded(node, opset)}

    def plain(x: Value, new: Rebuilder) -> Any:
        node: Any = x.producer
        if node.op == ops.dequantize:
            return node.op.decompose(*new.operands(node))
        operands = plain(node.inputs[0], new), *new.operands(node)[1:]
        return new.copy(node, operands)[node.outputs.index(x)]

    def visit(node: Any, new: Rebuilder) -> Sequence[Value] | None:
        if node not in nodes:
            return None
        return new.copy(node, (plain(node.inputs[0], new), *new.operands(node)[1:]))

    return rebuild(model, visit) if nodes else model


def _would_be_rounded(node: Any, opset: int) -> bool:
    if node.op not in (ops.conv, ops.conv_transpose, ops.linear, ops.matmul):
        return False
    data: Any = dequantizer_of(viewed(node.inputs[0], _MOVING))
    weight = dequantizer_of(node.inputs[1])
    if data is None or viewed(data.inputs[0]).initializer is not None:
        return False
    return not is_native(weight, opset) if weight else node.op is not ops.matmul
