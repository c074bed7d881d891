"""Attention, and what else decoders have."""

from __future__ import annotations

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.formats.onnx.export.writers.movement import expanded, reshaped, transposed, unreshaped
from irimport.ir import DType, TensorType
from irimport.ir.dtypes import float_info

_HEADS_FIRST = (0, 2, 1, 3)


def _is_native(node: CoreNode, _: int) -> bool:
    """The operator has a batch and heads, which do not broadcast, and takes a root of the scale."""
    query, key, value = (x for x in node.inputs[:3] if x is not None)
    if not query.rank == key.rank == value.rank == 4 or query.dtype is DType.FLOAT64:
        return False
    shared = 1 if node.params.get("grouped") else 2
    fits = query.shape[:shared] == key.shape[:shared] and key.shape[:2] == value.shape[:2]
    return fits and node.params["scale"] > 0


def _packed(x: Term) -> Term | None:
    """The tensor [batch, length, heads * size] that `x` is cut from, if it is."""
    node = x.made_by("Transpose")
    if not node or node.attributes["perm"].value != _HEADS_FIRST or not isinstance(x.shape[1], int):
        return None
    batch, heads, length, size = x.shape
    whole = unreshaped(node.inputs[0])
    return whole if whole.shape == (batch, length, heads * size) else None


def _above_lowest(out: Writer, mask: Term) -> Term:
    """`mask`, with the next number in place of the lowest, which onnxruntime takes for -inf.

    It would give zeros for a row that is all padding, and not the mean of the values.
    """
    lowest = np.array(float_info(mask.dtype).min, mask.dtype.numpy)
    raised = np.nextafter(lowest, np.zeros_like(lowest))
    if (known := mask.known) is not None:
        return out.constant(np.where(known == lowest, raised, known), mask.dtype)
    is_lowest = out.emit("Equal", mask.as_type(DType.BOOL), mask, out.constant(lowest, mask.dtype))
    return out.emit(
        "Where", mask.as_type(mask.dtype), is_lowest, out.constant(raised, mask.dtype), mask
    )


@writes(ops.attention, since=23, when=_is_native)
def _(
    out: Writer,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    *,
    scale: float,
    causal: bool,
    softcap: float = 0.0,
    grouped: bool = False,  # noqa: ARG001 (the shapes tell)
    zero_masked_rows: bool,  # noqa: ARG001 (where a query sees no key the operator gives zeros)
) -> Term:
    options = {"scale": scale, "is_causal": causal, "softcap": softcap}
    batch, heads, length, size = out.result.shape
    if mask is not None and mask.dtype.is_float:
        mask = _above_lowest(out, mask)
    if mask is not None:  # Runtimes broadcast a mask only over the batch and the heads.
        scores = (*mask.shape[:-2], length, key.shape[2])
        mask = mask if mask.shape == scores else expanded(out, mask, scores)
    packed = [_packed(x) for x in (query, key, value)]
    if not all(packed):
        return out.op("Attention", query, key, value, mask, **options)
    counts = {"q_num_heads": heads, "kv_num_heads": key.shape[1]}
    type_ = TensorType(query.dtype, (batch, length, heads * size))
    y = out.emit("Attention", type_, *packed, mask, **options, **counts)
    return transposed(out, reshaped(out, y, (batch, length, heads, size)), perm=_HEADS_FIRST)


def _axis_of_heads(node: CoreNode) -> int | None:
    """The axis of the data along which the angles do not vary, if the operator can have it."""
    x, cos, sin = (operand(node, index) for index in range(3))
    if (
        x.rank != 4
        or x.dtype is DType.FLOAT64
        or not 0 < cos.rank == sin.rank
        or cos.shape != sin.shape
    ):
        return None
    angles = (*[1] * (4 - cos.rank), *cos.shape)
    is_fixed = all(isinstance(size, int) for size in (x.shape[3], angles[3]))
    axes = (axis for axis in (1, 2) if angles[axis] == 1 and isinstance(x.shape[axis], int))
    return next(axes, None) if is_fixed else None


@writes(ops.rotary, since=23, when=lambda node, _: _axis_of_heads(node) is not None)
def _(out: Writer, x: Term, cos: Term, sin: Term, *, interleaved: bool) -> Term:
    axis, shape = _axis_of_heads(out.node) or 1, out.result.shape
    given = (*[1] * (4 - cos.rank), *operand(out.node, 1).shape)
    wanted = (shape[0], shape[3 - axis], given[3])
    tables = [reshaped(out, table, given[:axis] + given[axis + 1 :]) for table in (cos, sin)]
    tables = [table if table.shape == wanted else expanded(out, table, wanted) for table in tables]
    width = 0 if 2 * given[3] == shape[3] else 2 * given[3]
    options = {"interleaved": interleaved, "rotary_embedding_dim": width}
    packed = _packed(x) if axis == 1 else reshaped(out, x, (*shape[:2], shape[2] * shape[3]))
    if packed is None:
        return out.op("RotaryEmbedding", x, *tables, **options)
    y = out.emit(
        "RotaryEmbedding",
        packed.as_type(x.dtype),
        packed,
        *tables,
        num_heads=shape[axis],
        **options,
    )
    y = reshaped(out, y, (*packed.shape[:2], shape[axis], shape[3]))
    return transposed(out, y, perm=_HEADS_FIRST) if axis == 1 else y


@writes(ops.update_cache, since=24, when=lambda node, _: node.params["size"] is None)
def _(out: Writer, cache: Term, update: Term, starts: Term, *, axis: int, **_: None) -> Term:
    return out.op("TensorScatter", cache, update, out.cast(starts, DType.INT64), axis=axis)
