"""The passes that a quantized model gets before it is written, so that runtimes get it right."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.core.views import viewed
from irimport.formats.onnx.export.signedness import with_matching_layers, with_matching_products
from irimport.passes.definition import Pass, rebuild
from irimport.passes.quantization import QDQ
from irimport.passes.quantization.operands import dequantizer_of


def quantization_passes(exact: bool) -> Sequence[Pass]:
    """What to run before writing. Unless `exact`, integer ops are lowered to QDQ."""
    return [
        *([] if exact else [Pass("unsigned_qdq", _as_unsigned_qdq)]),
        Pass("matching_products", with_matching_products),
        Pass("weight_only", _with_weight_only_layers),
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
