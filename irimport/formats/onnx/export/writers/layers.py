"""Products, normalization, recurrent layers and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, runs_as, writes
from irimport.formats.onnx.export.writers import movement
from irimport.formats.onnx.export.writers.movement import expanded, reshaped
from irimport.ir import Dim, DType, TensorType


def _unfused(out: Writer, x: Term) -> Term:
    """onnxruntime 1.32 crashes as it fuses a float16 MatMul with a Transpose of the first axis."""
    node = x.made_by("Transpose")
    perm = node.attributes.get("perm") if node else None
    if x.dtype is not DType.FLOAT16 or perm is None or x.rank < 3 or 0 not in perm.value[-2:]:
        return x
    return out.emit(
        "Reshape", TensorType(x.dtype, x.shape), x, out.constant([0] * x.rank, DType.INT64)
    )


@writes(ops.matmul)
def _(out: Writer, x: Term, y: Term) -> Term:
    return out.op("MatMul", _unfused(out, x), _unfused(out, y))


@writes(ops.linear)
def _(out: Writer, x: Term, weight: Term, bias: Term | None, *, transposed: bool) -> Term:
    if (bias or transposed) and x.has_rank and (x.rank == 2 or (x.rank > 2 and out.opset >= 29)):
        return out.op("Gemm", x, weight, bias, transB=transposed)
    weight = movement.transposed(out, weight, perm=(1, 0)) if transposed else weight
    y = out.op("MatMul", _unfused(out, x), weight)
    return y if bias is None else out.op("Add", y, bias)


@writes(ops.einsum, since=12)
def _(out: Writer, *xs: Term, equation: str) -> Term:
    return out.op("Einsum", *xs, equation=equation)


@writes(ops.batch_norm)
def _(out: Writer, *operands: Term, epsilon: float) -> Term:
    return out.op("BatchNormalization", *operands, epsilon=epsilon)


def _normalization(op_type: str) -> Any:
    def write(out: Writer, x: Term, *affine: Term | None, axis: int, epsilon: float) -> Term:
        shape = x.shape[axis:]
        scale, *bias = affine
        if scale is None and all(isinstance(dim, int) for dim in shape):
            scale = out.constant(np.ones(shape), x.dtype)
        whole = [
            term if term is None or term.shape == shape else expanded(out, term, shape)
            for term in (scale or out.constant(1, x.dtype), *bias)
        ]
        return out.op(op_type, x, *whole, axis=axis - x.rank, epsilon=epsilon)

    return write


def _is_stashed_exactly(node: CoreNode, _: int) -> bool:
    """The operators work out their statistics in float32."""
    return operand(node).dtype is not DType.FLOAT64


writes(ops.layer_norm, since=17, when=_is_stashed_exactly)(_normalization("LayerNormalization"))
writes(ops.rms_norm, since=23, when=_is_stashed_exactly)(_normalization("RMSNormalization"))


def _recurrent(
    out: Writer,
    op_type: str,
    operands: Sequence[Any],
    reverse: bool,
    **attributes: Any,
) -> list[Term]:
    """ONNX has an axis for the directions in each operand, and the two biases in one."""
    x, weight, recurrence, *state, bias, recurrent_bias, lengths = operands
    steps, (batch, size) = x.shape[0], state[0].shape

    def stacked(term: Term) -> Term:
        return reshaped(out, term, (1, *term.shape))

    biases = None
    if bias or recurrent_bias:
        zeros = out.constant(np.zeros(weight.shape[0]), x.dtype)
        biases = stacked(_joined(out, bias or zeros, recurrent_bias or zeros))
    inputs = [
        x,
        stacked(weight),
        stacked(recurrence),
        biases,
        lengths and out.cast(lengths, DType.INT32),
    ]
    shapes = [(steps, 1, batch, size), *[(1, batch, size)] * len(state)]
    attributes |= {"hidden_size": size, "direction": "reverse" if reverse else "forward"}
    types = [TensorType(x.dtype, shape) for shape in shapes]
    every, *last = out.emit_several(op_type, types, [*inputs, *map(stacked, state)], attributes)
    last = [reshaped(out, term, (batch, size)) for term in last]
    if lengths:  # Of an empty sequence the operators give zeros, and not the first state.
        flags = TensorType(DType.BOOL, (batch, 1))
        column = reshaped(out, lengths, (batch, 1))
        has_run = out.emit("Greater", flags, column, out.constant(0, lengths.dtype))
        pairs = zip(last, state, strict=True)
        last = [out.emit("Where", first.type, has_run, term, first) for term, first in pairs]
    return [reshaped(out, every, (steps, batch, size)), *last]


def _joined(out: Writer, first: Term, second: Term) -> Term:
    """Two vectors as one: that which they were cut from, if they are its halves."""
    length = 2 * first.shape[0]
    cut = first.made_by("Split")
    if cut and list(cut.outputs) == [first, second]:
        return cut.inputs[0]  # type: ignore[no-any-return]
    return out.emit("Concat", TensorType(first.dtype, [length]), first, second, axis=0)


def _has_fixed_size(node: CoreNode, _: int) -> bool:
    return all(isinstance(dim, int) for dim in operand(node, 2).shape)


@writes(ops.rnn, when=runs_as("RNN", _has_fixed_size))
def _(out: Writer, *operands: Term | None, activation: str, reverse: bool) -> list[Term]:
    return _recurrent(out, "RNN", operands, reverse, activations=[activation.capitalize()])


@writes(ops.gru, when=runs_as("GRU", _has_fixed_size))
def _(out: Writer, *operands: Term | None, reverse: bool) -> list[Term]:
    return _recurrent(out, "GRU", operands, reverse, linear_before_reset=1)


@writes(ops.lstm, when=runs_as("LSTM", _has_fixed_size))
def _(out: Writer, *operands: Term | None, reverse: bool) -> list[Term]:
    return _recurrent(out, "LSTM", operands, reverse)


def _is_a_dft(node: CoreNode, _: int) -> bool:
    """The first axis is a batch, and only some releases of ONNX invert a one-sided spectrum."""
    params = node.params
    return params["axis"] > 0 and not (params["inverse"] and params["onesided"])


@writes(ops.fft, since=17, when=_is_a_dft)
def _(out: Writer, x: Term, *, axis: int, length: Dim, inverse: bool, onesided: bool) -> Term:
    points = None if length == x.shape[axis] else out.sizes.scalar(length)
    if out.opset >= 20:
        return out.op("DFT", x, points, out.constant(axis), inverse=inverse, onesided=onesided)
    return out.op("DFT", x, points, axis=axis, inverse=inverse, onesided=onesided)
