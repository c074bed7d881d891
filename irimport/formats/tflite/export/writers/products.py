"""Matrix products, and attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.formats.tflite.export.emitter import weight_behind
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.hybrid import hybrid_weight
from irimport.formats.tflite.export.table import is_float, lowers, writes
from irimport.ir import DType, TensorType, dims


def fully_connected(out: Writer, x: Term, weight: Term, bias: Term | None) -> Term:
    """The product of `x` with a weight [out, in]. The kernel makes a matrix of any data itself."""
    count, depth = weight.shape
    if bias is None and isinstance(count, int) and out.profile == "micro":
        bias = out.constant(np.zeros(count), x.dtype)
    type_ = TensorType(x.dtype, [*x.shape[:-1], count])
    rows = x.made_by("RESHAPE") if x.rank == 2 else None
    # A delegate that resizes its tensors goes by the last axis.
    if rows and rows.inputs[0].shape[-1:] == (depth,) and x.shape[0] == 1:
        x = rows.inputs[0]
    keeps = len(type_.shape or ()) != 2
    return out.emit("FULLY_CONNECTED", type_, x, weight, bias, keep_num_dims=keeps)


def _is_filled(node: Any) -> bool:
    """The kernels divide by the sizes."""
    return all(x.has_rank and 0 not in x.shape for x in node.inputs[:2])


@writes(ops.linear, when=_is_filled)
def _(out: Writer, x: Term, weight: Term, bias: Term | None, *, transposed: bool) -> Term:
    if weight_behind(weight) is None and not transposed and x.rank > 1:
        product = out.op("BATCH_MATMUL", x, weight)
        return product if bias is None else out.op("ADD", product, bias)
    weight = weight if transposed else out.transposed(weight, (1, 0))
    stored = hybrid_weight(out, weight, 0)
    if stored is weight:
        return fully_connected(out, x, weight, bias)
    options = {"keep_num_dims": x.rank != 2, "asymmetric_quantize_inputs": True}
    return out.op("FULLY_CONNECTED", x, stored, bias, **options)


def _is_native(node: Any) -> bool:
    return is_float(node) and _is_filled(node) and all(1 < x.rank <= 5 for x in node.inputs)


@writes(ops.matmul, when=_is_native)
def _(out: Writer, x: Term, y: Term) -> Term:
    if y.rank == 2 and weight_behind(y) is not None:
        return fully_connected(out, x, out.transposed(y, (1, 0)), None)
    swap = y.made_by("TRANSPOSE")
    if swap and swap.inputs[1].numpy().tolist() == [*range(y.rank - 2), y.rank - 1, y.rank - 2]:
        return out.op("BATCH_MATMUL", x, swap.inputs[0], adj_y=True)
    return out.op("BATCH_MATMUL", x, y)


@lowers(ops.matmul, when=lambda node: all(x.has_rank for x in node.inputs))
def _(x: Value, y: Value) -> Value:
    if y.rank == 1:
        return ops.squeeze(x @ ops.unsqueeze(y, 1), -1)
    if x.rank == 1:
        return ops.squeeze(ops.unsqueeze(x, 0) @ y, -2)
    if not x.dtype.is_float or 0 in (*x.shape, *y.shape):
        return ops.reduce_sum(ops.unsqueeze(x, -1) * ops.unsqueeze(y, -3), axes=[-2])
    batch = ops.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (ops.broadcast(v, shape=[*batch, *v.shape[-2:]]) for v in (x, y))
    x, y = (ops.reshape(v, shape=[dims.product(batch), *v.shape[-2:]]) for v in (x, y))
    return ops.reshape(x @ y, shape=[*batch, x.shape[-2], y.shape[-1]])


@lowers(ops.attention, when=lambda node: not node.params["grouped"] or node.inputs[0].rank >= 3)
def _(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
    grouped: bool,
    softcap: float,
) -> Value:
    """What concerns the mask is worked out apart from the scores, so that layers share it.

    The query is scaled, and not the scores: it is smaller, and the scale can fold into its layer.
    """

    def product(x: Value, shared: Value) -> Value:
        if not grouped:
            return x @ shared
        (*batch, heads, rows, size), own = x.shape, shared.shape[-3]
        y = ops.reshape(x, shape=[*batch, own, heads // own * rows, size]) @ shared
        return ops.reshape(y, shape=[*y.shape[:-3], heads, rows, y.shape[-1]])

    scores = product(_scaled(query, scale / (softcap or 1)), ops.move_axis(key, -1, -2))
    scores, zero = ops.tanh(scores) * softcap if softcap else scores, ops.constant(0, query.dtype)
    if mask is not None and mask.dtype is DType.BOOL:
        mask = ops.select(mask, zero, -math.inf)
    if causal:
        rows, columns = (ops.iota(size=size, dtype=DType.INT32) for size in scores.shape[-2:])
        mask = ops.select(ops.unsqueeze(rows, 1) < columns, -math.inf, mask or zero)
    weights = ops.softmax(scores if mask is None else scores + mask, axis=-1)
    if zero_masked_rows and mask is not None:
        is_shown = ~ops.equal(mask, -math.inf)
        is_shown = ops.reduce_max(is_shown, axes=[-1], keep=True) if mask.rank else is_shown
        weights = ops.select(is_shown, weights, 0)
    return product(weights, value)


def _scaled(x: Value, factor: float) -> Value:
    """`x * factor`, ahead of the views that made `x`."""
    node: Any = x.producer
    if node is not None and node.op in (ops.reshape, ops.transpose):
        view: Value = node.op(_scaled(node.inputs[0], factor), **node.params)
        return view
    return x * factor
