"""Reductions, running totals and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import lowers, writes
from irimport.ir import DType, TensorType

REDUCTIONS = {
    ops.reduce_sum: "SUM",
    ops.reduce_mean: "MEAN",
    ops.reduce_prod: "REDUCE_PROD",
    ops.reduce_max: "REDUCE_MAX",
    ops.reduce_min: "REDUCE_MIN",
}
_OF_BOOLS = {"REDUCE_MAX": "REDUCE_ANY", "REDUCE_MIN": "REDUCE_ALL"}


def _reduction(op: AnyOp, op_type: str) -> None:
    @writes(op, when=lambda node: 0 not in node.inputs[0].shape, needs=op_type)
    def _(out: Writer, x: Term, *, axes: Sequence[int], keep: bool) -> Term:
        is_logical = x.dtype is DType.BOOL and out.has(_OF_BOOLS[op_type], x.dtype)
        name = _OF_BOOLS[op_type] if is_logical else op_type
        # A reshape that only drops the reduced axes is the reduction without them.
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        readers = out.readers(out.node.outputs[0])
        if keep and all(each and each.params.get("shape") == tuple(shape) for each in readers):
            y = out.emit(name, TensorType(x.dtype, shape), x, out.constant(axes), keep_dims=False)
            return out.reshaped(y, out.result.shape)
        return out.op(name, x, out.constant(axes), keep_dims=keep)

    @lowers(op, when=lambda node: 0 in node.inputs[0].shape)
    def _(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
        """The kernels start a maximum from the least finite number."""
        low, high = (-math.inf, math.inf) if x.dtype.is_float else x.dtype.finite_range
        empty = {"SUM": 0, "MEAN": math.nan, "REDUCE_PROD": 1, "REDUCE_MAX": low}.get(op_type, high)
        sizes = [(axis, 1 if axis in axes else size) for axis, size in enumerate(x.shape)]
        return ops.full([size for axis, size in sizes if keep or axis not in axes], empty, x.dtype)


for _op, _op_type in REDUCTIONS.items():
    _reduction(_op, _op_type)


@writes(ops.cumsum)
def _(out: Writer, x: Term, *, axis: int) -> Term:
    return out.op("CUMSUM", x, out.constant(axis))


def _is_along_last(node: Any) -> bool:
    return bool(node.params["axis"] == node.inputs[0].rank - 1)


@writes(ops.softmax, when=_is_along_last)
def _(out: Writer, x: Term, *, axis: int) -> Term:  # noqa: ARG001
    return out.op("SOFTMAX", x, beta=1.0)


@lowers(ops.softmax)
def _(x: Value, *, axis: int) -> Value:
    return ops.move_axis(ops.softmax(ops.move_axis(x, axis, -1), axis=-1), -1, axis)


@writes(ops.log_softmax, when=_is_along_last)
def _(out: Writer, x: Term, *, axis: int) -> Term:
    """The kernel gives 0 for a probability close to 1. There, all the others are its logarithm."""
    y = out.op("LOG_SOFTMAX", x)
    if x.made_by("DEQUANTIZE") or any(each.op_type == "LOG_SOFTMAX" for each in out.node.sources):
        return y  # The source is no more exact.
    is_top = out.binary("LESS", -(2**-10), y)
    others = out.select(is_top, out.constant(0, y.dtype), out.op("EXP", y))
    type_ = TensorType(y.dtype, [*y.shape[:-1], 1])
    rest = out.emit("SUM", type_, others, out.constant([axis]), keep_dims=True)
    series = out.binary("MUL", rest, out.binary("SUB", out.binary("MUL", rest, -0.5), 1))
    return out.select(is_top, series, y)


@lowers(ops.log_softmax)
def _(x: Value, *, axis: int) -> Value:
    return ops.move_axis(ops.log_softmax(ops.move_axis(x, axis, -1), axis=-1), -1, axis)
