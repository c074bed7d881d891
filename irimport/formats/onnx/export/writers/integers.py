"""Convolutions and products of quantized tensors."""

from __future__ import annotations

from typing import Any

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.formats.onnx.export.writers.movement import expanded
from irimport.formats.onnx.export.writers.windows import padding, sliding
from irimport.ir import DType

_BYTES = (DType.INT8, DType.UINT8)


def _is_scalar(value: Value | None) -> bool:
    return value is None or value.tensor_type.shape == ()


@writes(ops.dynamic_quantize, when=lambda node, _: operand(node).dtype is DType.FLOAT32)
def _(out: Writer, x: Term) -> Any:
    return out.ops("DynamicQuantizeLinear", x)


def _has_matmul_integer(node: CoreNode, _: int) -> bool:
    a, b, a_zero, b_zero = (operand(node, index) for index in range(4))
    by_column = _is_scalar(b_zero) or (b.rank == 2 and b_zero.shape == b.shape[1:])
    return a.dtype in _BYTES and b.dtype in _BYTES and _is_scalar(a_zero) and by_column


@writes(ops.integer_matmul, when=_has_matmul_integer)
def _(out: Writer, *operands: Term | None) -> Term:
    return out.op("MatMulInteger", *operands)


def _slid(out: Writer, x: Term, x_zero: Term | None, weight: Term, how: dict[str, Any]) -> Any:
    stated = padding(operand(out.node).shape[2:], weight.shape[2:], how)
    return sliding(out, x, x_zero, weight.shape[2:], how, stated)


def _has_conv_integer(node: CoreNode, _: int) -> bool:
    x, weight = operand(node), operand(node, 1)
    return x.dtype in _BYTES and weight.dtype in _BYTES and _is_scalar(operand(node, 3))


@writes(ops.integer_conv, when=_has_conv_integer)
def _(
    out: Writer,
    x: Term,
    weight: Term,
    x_zero: Term | None,
    zero: Term | None,
    *,
    groups: int,
    **how: Any,
) -> Term:
    x, attributes = _slid(out, x, x_zero, weight, how)
    return out.op("ConvInteger", x, weight, x_zero, zero, group=groups, **attributes)


def _is_qlinear(node: CoreNode) -> bool:
    """ONNX's operators round ties to even, and runtimes have three pairs of types."""
    x, weight, y = (operand(node, index).dtype for index in (0, 3, 7))
    scales = {operand(node, index).dtype for index in (1, 4, 6)}
    is_typed = x is y and x in _BYTES and weight in (x, DType.INT8) and scales == {DType.FLOAT32}
    is_per_tensor = all(_is_scalar(operand(node, index)) for index in (1, 2, 6, 7))
    return is_typed and is_per_tensor and node.params["rounding"] == "even"


def _has_qlinear_conv(node: CoreNode, _: int) -> bool:
    """Runtimes want the same zero point for every channel."""
    zero, bias = operand(node, 5), operand(node, 8)
    is_uniform = _is_scalar(zero) or (zero.constant is not None and len({*zero.constant.flat}) == 1)
    return _is_qlinear(node) and is_uniform and (bias is None or bias.dtype is DType.INT32)


def _clipped(out: Writer, y: Term, low: int | None, high: int | None) -> Term:
    bounds = [None if bound is None else out.constant(bound, y.dtype) for bound in (low, high)]
    return out.op("Clip", y, *bounds) if any(bounds) else y


@writes(ops.quantized_conv, when=_has_qlinear_conv)
def _(
    out: Writer, x: Term, *rest: Any, groups: int, low: int | None, high: int | None, **how: Any
) -> Term:
    x, attributes = _slid(out, x, rest[1], rest[2], how)
    return _clipped(out, out.op("QLinearConv", x, *rest, group=groups, **attributes), low, high)


def _has_qlinear_matmul(node: CoreNode, _: int) -> bool:
    is_plain = operand(node, 8) is None and not node.params["transposed"]
    is_per_tensor = _is_scalar(operand(node, 4)) and _is_scalar(operand(node, 5))
    return _is_qlinear(node) and is_plain and (is_per_tensor or operand(node, 3).rank == 2)


@writes(ops.quantized_matmul, when=_has_qlinear_matmul)
def _(out: Writer, *given: Any, low: int | None, high: int | None, **_: Any) -> Term:
    operands = list(given)
    shape = ops.broadcast_shapes(operands[4].shape, operands[5].shape)
    operands[4:6] = [x if x.shape == shape else expanded(out, x, shape) for x in operands[4:6]]
    return _clipped(out, out.op("QLinearMatMul", *operands), low, high)
