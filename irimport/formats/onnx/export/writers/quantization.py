"""Quantizing and dequantizing, for a whole tensor, along an axis or in blocks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.formats.onnx.constraints import constraints_of
from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.formats.onnx.export.writers.movement import expanded, reshaped
from irimport.ir import Dim, DType, TensorType


def _aligned(node: CoreNode) -> tuple[Dim, ...]:
    """The shape that the scale and the zero point broadcast to, with the rank of the data."""
    shapes = [value.shape for value in node.inputs[1:] if value is not None]
    shape = ops.broadcast_shapes(*shapes)
    return (*[1] * (operand(node).rank - len(shape)), *shape) if shape else ()


def _varying(shape: Sequence[Dim]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size != 1]


def _block_axis(node: CoreNode) -> int | None:
    """The one axis of the data that shares a scale, where each other axis has its own."""
    sizes = operand(node).shape
    shared = [a for a, size in enumerate(_aligned(node)) if size != sizes[a]]
    is_blocked = len(shared) == 1 and shared[0] > 0 and isinstance(sizes[shared[0]], int)
    return shared[0] if is_blocked else None


def is_native(node: CoreNode, opset: int) -> bool:
    """Whether a `quantize` or a `dequantize` is one operator at `opset`."""
    is_forward = node.op is ops.quantize
    taken = constraints_of("", "QuantizeLinear" if is_forward else "DequantizeLinear", opset)
    codes = (node.outputs[0] if is_forward else operand(node)).dtype
    if (
        codes not in taken.dtypes[taken.inputs[2]]
        or operand(node, 1).dtype not in taken.dtypes[taken.inputs[1]]
    ):
        return False
    if codes.bits == 32 and (is_forward or operand(node, 1).dtype.bits < 32 or not _is_zero(node)):
        return False
    axes = len(_varying(_aligned(node)))  # A scale for each channel came in opset 13.
    return axes <= (opset >= 13) or (opset >= 21 and _block_axis(node) is not None)


def _is_zero(node: CoreNode) -> bool:
    zero_point = node.inputs[2]
    return zero_point is None or (zero_point.constant is not None and not zero_point.constant.any())


def _rescaled(out: Writer, op_type: str, x: Term, *given: Term | None, **attributes: int) -> Term:
    shape = _aligned(out.node)

    def fitted(term: Term | None, wanted: Sequence[Dim]) -> Term | None:
        if term is not None and _varying(term.shape[::-1]) != _varying(shape[::-1]):
            if term.known is not None and all(isinstance(size, int) for size in shape):
                sizes: Any = shape, wanted
                whole = np.broadcast_to(term.known, sizes[0])
                return out.constant(whole.reshape(sizes[1]), term.dtype)
            term = expanded(out, term, shape)
        return term and reshaped(out, term, wanted)

    if len(axes := _varying(shape)) <= 1:
        vectors = [fitted(term, [shape[axis] for axis in axes]) for term in given]
        return out.op(op_type, x, *vectors, axis=axes[0] if axes else None, **attributes)
    inner = _block_axis(out.node)
    assert inner is not None
    sizes = operand(out.node).shape
    merged = (*sizes[: inner - 1], sizes[inner - 1] * sizes[inner], *sizes[inner + 1 :])
    blocks = [fitted(term, shape[:inner] + shape[inner + 1 :]) for term in given]
    type_ = TensorType(out.result.dtype, merged)
    operands = reshaped(out, x, merged), *blocks
    y = out.emit(op_type, type_, *operands, axis=inner - 1, block_size=sizes[inner], **attributes)
    return reshaped(out, y, sizes)


@writes(ops.quantize, when=is_native)
def _(out: Writer, x: Term, scale: Term, zero_point: Term | None, *, dtype: DType) -> Term:
    if zero_point is None and dtype is not DType.UINT8:
        if out.opset >= 21:
            return _rescaled(out, "QuantizeLinear", x, scale, output_dtype=DTYPE_CODES[dtype])
        zero_point = out.constant(0, dtype)
    return _rescaled(out, "QuantizeLinear", x, scale, zero_point)


@writes(ops.dequantize, when=is_native)
def _(out: Writer, x: Term, scale: Term, zero_point: Term | None) -> Term:
    return _rescaled(out, "DequantizeLinear", x, scale, zero_point)
