"""Sequences, optionals and maps."""

from __future__ import annotations

from irimport import ops
from irimport.formats.onnx.dtypes import DTYPE_CODES
from irimport.formats.onnx.export.emitter import ML, Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.formats.onnx.export.writers.elementwise import same_as
from irimport.ir import Dim, DType, Type

same_as(ops.sequence_length, "SequenceLength")
same_as(ops.is_present, "OptionalHasElement")
same_as(ops.present_value, "OptionalGetElement")


@writes(ops.sequence)
def _(out: Writer, *items: Term, dtype: DType) -> Term:
    if items:
        return out.op("SequenceConstruct", *items)
    return out.op("SequenceEmpty", dtype=DTYPE_CODES[dtype])


@writes(ops.chunks)
def _(out: Writer, x: Term, *, axis: int, size: Dim, keep: bool) -> Term:
    sizes = None if size == 1 else out.sizes.scalar(size)
    return out.op("SplitToSequence", x, sizes, axis=axis, keepdims=keep)


@writes(ops.sequence_at)
def _(out: Writer, x: Term, *, position: Dim) -> Term:
    return out.op("SequenceAt", x, out.sizes.scalar(position))


@writes(ops.sequence_insert)
def _(out: Writer, x: Term, item: Term, *, position: Dim | None) -> Term:
    return out.op(
        "SequenceInsert", x, item, None if position is None else out.sizes.scalar(position)
    )


@writes(ops.sequence_erase)
def _(out: Writer, x: Term, *, position: Dim) -> Term:
    return out.op("SequenceErase", x, out.sizes.scalar(position))


@writes(ops.sequence_concat)
def _(out: Writer, x: Term, *, axis: int, stack: bool) -> Term:
    return out.op("ConcatFromSequence", x, axis=axis, new_axis=stack)


@writes(ops.absent)
def _(out: Writer, *, element: Type) -> Term:  # noqa: ARG001 (the result has it without names)
    return out.op("Optional", type=out.result.element)


@writes(ops.zip_maps, when=lambda node, _: operand(node).constant is not None)
def _(out: Writer, keys: Term, rows: Term) -> Term:
    name = "classlabels_strings" if keys.dtype is DType.STRING else "classlabels_int64s"
    return out.op(f"{ML}::ZipMap", rows, **{name: operand(out.node).constant.tolist()})
