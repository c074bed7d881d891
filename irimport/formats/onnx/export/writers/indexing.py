"""Gathering, scattering, reducing and searching."""

from __future__ import annotations

from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.core.op import AnyOp
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.formats.onnx.export.writers.movement import expanded, reshaped
from irimport.ir import Dim, DType, TensorType, dims


def _along_an_axis(op: AnyOp, op_type: str) -> None:
    writes(op)(lambda out, *terms, axis: out.op(op_type, *terms, axis=axis))


_along_an_axis(ops.gather, "Gather")
_along_an_axis(ops.gather_along, "GatherElements")
_along_an_axis(ops.softmax, "Softmax")
_along_an_axis(ops.log_softmax, "LogSoftmax")


@writes(ops.scatter)
def _(out: Writer, x: Term, indices: Term, updates: Term) -> Term:
    rows = reshaped(out, out.cast(indices, DType.INT64), (*indices.shape, 1))
    return out.op("ScatterND", x, rows, updates)


@writes(ops.scatter_add, since=16)
@writes(
    ops.scatter_reduce,
    when=lambda n, opset: opset >= (16 if n.params["reduction"] == "mul" else 18),
)
def _(out: Writer, x: Term, indices: Term, updates: Term, *, reduction: str = "add") -> Term:
    """A runtime may spread the rows of a ScatterND over threads, though two are the same."""
    places = reshaped(out, indices, (*indices.shape, *[1] * (x.rank - 1)))
    places = expanded(out, places, updates.shape) if x.rank > 1 else places
    wide = x.dtype.widened
    operands = out.cast(x, wide), places, out.cast(updates, wide)
    return out.cast(
        out.emit("ScatterElements", x.as_type(wide), *operands, reduction=reduction[:3]), x.dtype
    )


def _reduction(op: AnyOp, op_type: str) -> None:
    @writes(op)
    def _(out: Writer, x: Term, *, axes: Sequence[int], keep: bool) -> Term:
        if out.opset >= 18 or op is ops.reduce_sum:
            return out.op(op_type, x, out.constant(axes), keepdims=keep)
        return out.op(op_type, x, axes=axes, keepdims=keep)


_reduction(ops.reduce_sum, "ReduceSum")
_reduction(ops.reduce_prod, "ReduceProd")
_reduction(ops.reduce_max, "ReduceMax")
_reduction(ops.reduce_min, "ReduceMin")
_reduction(ops.reduce_mean, "ReduceMean")


def _is_over_an_image(node: CoreNode, _: int) -> bool:
    x, params = operand(node), node.params
    is_spatial = x.rank == 4 and params["axes"] == (2, 3)
    return is_spatial and params["keep"] and x.dtype in (DType.FLOAT32, DType.FLOAT16)


def _was(node: CoreNode, op_type: str) -> bool:
    return bool(node.sources) and node.sources[-1].op_type == op_type


def _is_global_average_pool(node: CoreNode, opset: int) -> bool:
    """onnxruntime's refuses an empty image, which ReduceMean takes."""
    if not _is_over_an_image(node, opset):
        return False
    is_filled = all(dims.at_most(1, size) for size in operand(node).shape[1:])
    return is_filled or _was(node, "GlobalAveragePool")


def _is_global_max_pool(node: CoreNode, opset: int) -> bool:
    """onnxruntime's gives the lowest finite number for -inf, so only a source's own is written."""
    return _is_over_an_image(node, opset) and _was(node, "GlobalMaxPool")


@writes(ops.reduce_mean, when=_is_global_average_pool)
def _(out: Writer, x: Term, **_: object) -> Term:
    return out.op("GlobalAveragePool", x)


@writes(ops.reduce_max, when=_is_global_max_pool)
def _(out: Writer, x: Term, **_: object) -> Term:
    return out.op("GlobalMaxPool", x)


@writes(ops.cumsum)
def _(out: Writer, x: Term, *, axis: int) -> Term:
    return out.op("CumSum", x, out.constant(axis))


@writes(ops.cumprod, since=26)
def _(out: Writer, x: Term, *, axis: int) -> Term:
    return out.op("CumProd", x, out.constant(axis))


@writes(ops.argmax)
def _(out: Writer, x: Term, *, axis: int, keep: bool) -> Term:
    return out.op("ArgMax", x, axis=axis, keepdims=keep)


@writes(ops.argmin)
def _(out: Writer, x: Term, *, axis: int, keep: bool) -> Term:
    return out.op("ArgMin", x, axis=axis, keepdims=keep)


@writes(ops.top_k)
def _(out: Writer, x: Term, *, k: Dim, axis: int, largest: bool) -> Sequence[Term]:
    return out.ops("TopK", x, out.sizes.vector([k]), axis=axis, largest=largest)


@writes(ops.nonzero)
def _(out: Writer, mask: Term) -> Term:
    (count,) = out.result.shape
    return reshaped(out, out.emit("NonZero", TensorType(DType.INT64, (1, count)), mask), [count])
