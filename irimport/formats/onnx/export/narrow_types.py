"""Quantized types that came to ONNX late: the opset that has them, and what to do before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.formats.onnx.constraints import first_opset_with
from irimport.formats.onnx.export.writers.quantization import is_native
from irimport.ir import DType, TensorType
from irimport.passes.definition import rebuild
from irimport.passes.weights.computed import folded

_WITH_MORE_TYPES = 21
"""It brought quantization to 4 and to 16 bits, and in blocks."""


def opset_for_quantization(model: CoreModel, oldest: int) -> int:
    """`oldest`, unless only a later opset has the model's QDQ nodes and its 4-bit weights."""
    pairs = [node for node in all_nodes(model.graph) if node.op in (ops.quantize, ops.dequantize)]
    needs = [_WITH_MORE_TYPES for x in model.graph.initializers if _integer_bits(x) == 4]
    for node in pairs:
        opsets = range(oldest, _WITH_MORE_TYPES + 1)
        needs.append(next((opset for opset in opsets if is_native(node, opset)), oldest))
    return max([oldest, *needs])


def _integer_bits(x: Value) -> int | None:
    return x.dtype.bits if isinstance(x.type, TensorType) and x.dtype.is_integer else None


def with_byte_weights(model: CoreModel, opset: int) -> CoreModel:
    """`model` with bytes for the stored integers of 2 or 4 bits, if `opset` has no such type.

    They stay as they are where the type of some computed value would change with theirs.
    """
    narrow = {
        x: _as_bytes(x)
        for x in model.graph.initializers
        if _integer_bits(x) in (2, 4) and first_opset_with(x.dtype) > opset
    }
    if not narrow or _has_narrow_activations(model, {x.dtype for x in narrow}):
        return model

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if narrow.keys().isdisjoint(node.inputs):
            return None
        return new.copy(node, [narrow.get(x, x) for x in new.operands(node)])

    return rebuild(model, visit)


def _has_narrow_activations(model: CoreModel, dtypes: set[DType]) -> bool:
    def any_narrow(values: Sequence[Value | None]) -> bool:
        return any(x and isinstance(x.type, TensorType) and x.dtype in dtypes for x in values)

    def only_moves(node: CoreNode) -> bool:
        return node.op.traits.view or node.op.traits.selecting or node.op is ops.pad

    return any_narrow([*model.graph.inputs, *model.graph.outputs]) or any(
        (any_narrow(node.outputs) and not only_moves(node))
        or (node.op is ops.bitcast and any_narrow(node.inputs))
        for node in all_nodes(model.graph)
    )


def refuser_of(node: CoreNode, opset: int) -> Callable[..., None] | None:
    """A writer that asks for a later opset, if this one lacks the type of an operand of `node`."""
    for x in node.inputs:
        if x and isinstance(x.type, TensorType) and first_opset_with(dtype := x.dtype) > opset:
            return lambda out, *_, **__: out.check_dtype(dtype)
    return None


def _as_bytes(x: Value) -> Value:
    dtype = DType.UINT8 if x.dtype.is_unsigned else DType.INT8
    return folded(x, np.asarray, TensorType(dtype, x.shape))
