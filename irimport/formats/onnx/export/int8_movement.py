"""Moving int8 activations before they are dequantized, which onnxruntime needs from opset 21 on.

It adds a QuantizeLinear with `output_dtype` behind an operator that moves dequantized values. Then
it changes the zero point to uint8, and refuses its own graph.
"""

from __future__ import annotations

from typing import Any

import attrs

from irimport.formats.onnx.export.emitter import Term
from irimport.ir import DType, Graph, TensorType

_FIRST_OPSET = 21
_MOVERS = {"MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


def dequantize_last(graph: Graph[Any, Any], opset: int) -> None:
    """Change `graph`, and its subgraphs, so. Dead nodes are left."""
    if opset < _FIRST_OPSET:
        return
    read_as_floats = set(graph.outputs)
    for node in graph.nodes:
        if node.op_type != "QuantizeLinear":
            read_as_floats.update(node.inputs)
    nodes = []
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            dequantize_last(subgraph, opset)
        dequantizer = _dequantizer_before(node)
        if dequantizer is None or node.outputs[0] not in read_as_floats:
            nodes.append(node)
            continue
        (integers, *grid), (y, *others) = dequantizer.inputs, node.outputs
        moved = Term("", y.type and TensorType(DType.INT8, y.type.shape))
        nodes += [
            attrs.evolve(node, inputs=[integers, *node.inputs[1:]], outputs=[moved, *others]),
            attrs.evolve(dequantizer, inputs=[moved, *grid], outputs=[y], attributes={}),
        ]
    graph.nodes[:] = nodes  # type: ignore[index]


def _dequantizer_before(node: Any) -> Any:
    if node.op_type not in _MOVERS or node.domain:
        return None
    before = node.inputs[0].producer
    if before is None or (before.domain, before.op_type) != ("", "DequantizeLinear"):
        return None
    x, scale = before.inputs[:2]
    if x.initializer is not None or getattr(x.type, "dtype", None) is not DType.INT8:
        return None
    if scale.initializer is None or scale.initializer.size != 1:
        return None
    if before.attributes.keys() - {"axis"}:
        return None
    return before if node.op_type != "MaxPool" or scale.initializer.numpy().item() > 0 else None
