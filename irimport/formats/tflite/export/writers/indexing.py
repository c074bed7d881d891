"""Reading and writing elements at positions that are computed, and searching for positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.formats import lowerings
from irimport.formats.tflite.export.emitter import weight_behind
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import lowers, writes
from irimport.formats.tflite.export.writers.movement import concatenated, counting, sliced
from irimport.ir import Dim, DType, Quantization, TensorType, dims


def _from_start(out: Writer, indices: Term, length: Dim) -> Term:
    """The node's second operand without negative indices, which the kernels refuse."""
    if indices.initializer is not None:
        array = indices.numpy()
        if isinstance(length, int) or array.min(initial=0) >= 0:
            shifted = array + (array < 0) * length if isinstance(length, int) else array
            return out.constant(np.clip(shifted, -1, 2**31 - 1))
        if array.max() < 0:
            return out.binary("ADD", out.sizes.scalar(length), out.cast(indices, DType.INT32))
    if out.operand_range(1)[0] >= 0:
        narrow = indices.made_by("CAST")
        return narrow.inputs[0] if narrow and narrow.inputs[0].dtype is DType.INT32 else indices
    wrapped = out.binary("ADD", indices, out.cast(out.sizes.scalar(length), indices.dtype))
    return out.select(out.binary("LESS", indices, 0), wrapped, indices)


def _rows_of_nibbles(out: Writer, table: Term, indices: Term) -> Term:
    """The table keeps its 4 bits. They come out as floats, and are then held in bytes."""
    shift, count = 8 * table.dtype.is_unsigned, dims.product(indices.shape)
    signed = out.derived(
        table,
        lambda array: array.astype(np.int8) - shift,
        table.retyped(DType.INT4),
        Quantization([1], [0]),
    )
    ids = out.reshaped(out.cast(indices, DType.INT32), [count])
    rows = out.emit(
        "EMBEDDING_LOOKUP", TensorType(DType.FLOAT32, [count, table.shape[1]]), ids, signed
    )
    rows = out.binary("ADD", rows, shift) if shift else rows
    return out.reshaped(out.cast(rows, DType.INT8), out.result.shape)


@writes(ops.gather)
def _(out: Writer, x: Term, indices: Term, *, axis: int) -> Term:
    indices = _from_start(out, indices, x.shape[axis])
    if x.dtype.bits == 4 and axis == 0 and x.rank == 2 and out.profile != "micro":
        return _rows_of_nibbles(out, x, indices)
    stored = weight_behind(x)
    if stored is not None and stored is not x and (grid := stored.quantization):
        # Only the chosen rows of a quantized table are dequantized.
        rows = TensorType(stored.dtype, out.result.shape)
        if grid.axis is None:
            return out.op("DEQUANTIZE", out.emit("GATHER", rows, stored, indices, axis=axis))
        if grid.axis == axis == 0 and x.rank == 2 and not any(grid.zero_points):
            steps = out.emit("GATHER", rows, out.on_grid(stored, None), indices, axis=0)
            column = out.constant(np.reshape(grid.scales, (-1, 1)), x.dtype)
            type_ = TensorType(x.dtype, [*indices.shape, 1])
            scales = out.emit("GATHER", type_, column, indices, axis=0)
            return out.op("MUL", out.cast(steps, x.dtype), scales)
    if indices.initializer and indices.initializer.size == 1 and not out.has("GATHER", x.dtype):
        start = indices.numpy().item()
        one = sliced(out, x, axes=[axis], starts=[start], sizes=[1], steps=[1])
        return out.reshaped(one, out.result.shape)
    return out.op("GATHER", x, indices, axis=axis)


@writes(ops.gather_along, when=lambda n: n.params["axis"] == n.inputs[0].rank - 1, needs="TILE")
def _(out: Writer, x: Term, indices: Term, *, axis: int) -> Term:
    return out.op("GATHER", x, _from_start(out, indices, x.shape[axis]), axis=axis, batch_dims=axis)


@writes(ops.scatter, needs="UNSORTED_SEGMENT_MAX")
def _(out: Writer, x: Term, indices: Term, updates: Term) -> Term:
    """Each row is gathered from the old ones and the updates. Of several, the last one wins."""
    length, count = x.shape[0], indices.shape[0]
    indices = out.cast(_from_start(out, indices, length), DType.INT32)
    if indices.initializer is not None and isinstance(length, int):
        chosen = np.arange(length)
        if ((places := indices.numpy()) >= 0).all() and (places < length).all():
            chosen[places] = length + np.arange(places.size)
            pool = concatenated(out, x, updates, axis=0)
            return out.op("GATHER", pool, out.constant(chosen), axis=0)
    size, vector = out.sizes.vector([length]), TensorType(DType.INT32, [length])
    newer = out.binary("ADD", counting(out, count), size)
    latest = out.emit("UNSORTED_SEGMENT_MAX", vector, newer, indices, size)
    rows = out.binary("MAXIMUM", latest, counting(out, length))
    return out.op("GATHER", concatenated(out, x, updates, axis=0), rows, axis=0)


@writes(ops.scatter_add, needs="SCATTER_ND")
def _(out: Writer, x: Term, indices: Term, updates: Term) -> Term:
    indices = out.cast(_from_start(out, indices, x.shape[0]), DType.INT32)
    column = out.reshaped(indices, [indices.shape[0], 1])
    return out.op("ADD", x, out.op("SCATTER_ND", column, updates, out.sizes.vector(x.shape)))


def _updates_in_place(node: Any) -> bool:
    return node.params["size"] is None and node.inputs[2].shape == (1,)


@writes(ops.update_cache, when=_updates_in_place)
def _(out: Writer, cache: Term, update: Term, starts: Term, *, axis: int) -> Term:
    corner = out.binary(
        "MUL", out.cast(starts, DType.INT32), out.constant(np.eye(cache.rank)[axis])
    )
    return out.op("DYNAMIC_UPDATE_SLICE", cache, update, corner)


def _position(op: AnyOp, op_type: str) -> None:
    @writes(op, when=lambda node: node.inputs[0].dtype not in (DType.INT64, DType.UINT32))
    def _(out: Writer, x: Term, *, axis: int, keep: bool, dtype: DType) -> Term:  # noqa: ARG001
        dtype = out.held_as(dtype)
        type_ = TensorType(dtype, [*x.shape[:axis], *x.shape[axis + 1 :]])
        code = 4 if dtype is DType.INT64 else 2
        found = out.emit(op_type, type_, x, out.constant([axis]), output_type=code)
        return out.reshaped(found, out.result.shape)


_position(ops.argmax, "ARG_MAX")
_position(ops.argmin, "ARG_MIN")
lowers(ops.argsort)(lowerings.argsort)


def _is_native_top_k(node: Any) -> bool:
    return bool(node.params["largest"]) and node.params["axis"] == node.inputs[0].rank - 1


@writes(ops.top_k, when=_is_native_top_k)
def _(out: Writer, x: Term, *, k: Dim, axis: int, dtype: DType) -> Sequence[Term]:  # noqa: ARG001
    types = [out.result, TensorType(DType.INT32, out.result.shape)]
    values, positions = out.emit_several("TOPK_V2", types, [x, out.sizes.scalar(k)], {})
    return values, out.cast(positions, dtype)


@lowers(ops.top_k)
def _(x: Value, *, k: Dim, axis: int, largest: bool, dtype: DType) -> Sequence[Value]:
    def mirrored(v: Value) -> Value:
        return v if largest else -v if v.dtype.is_float else ~v

    values, positions = ops.top_k(mirrored(ops.move_axis(x, axis, -1)), k=k, axis=-1, dtype=dtype)
    return ops.move_axis(mirrored(values), -1, axis), ops.move_axis(positions, -1, axis)


@writes(ops.nonzero)
def _(out: Writer, mask: Term, *, dtype: DType) -> Term:
    column = out.emit("WHERE", TensorType(DType.INT64, [*out.result.shape, 1]), mask)
    return out.cast(out.reshaped(column, out.result.shape), dtype)
