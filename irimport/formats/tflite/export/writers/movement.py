"""Ops that rearrange elements, and the tensors that hold sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.table import lowers, writes
from irimport.ir import Dim, DType, TensorType, dims

_MAX_MICRO_INPUTS = 10


@writes(ops.identity, when=lambda node: isinstance(node.outputs[0].type, TensorType))
def _(_: Writer, x: Term) -> Term:
    return x


@writes(ops.read_dims)
def _(_: Writer, x: Term) -> Term:
    return x


@writes(ops.from_dims)
def _(out: Writer, *, values: Sequence[Dim], shape: Sequence[int], dtype: DType) -> Term:
    return out.reshaped(out.sizes.vector(values, out.held_as(dtype)), shape)


@writes(ops.shape_of)
def _(out: Writer, x: Term, *, dtype: DType) -> Term:
    return out.cast(out.sizes.shape_of(x), dtype)


@writes(ops.iota)
def _(out: Writer, *, size: Dim, dtype: DType) -> Term:
    return out.cast(counting(out, size), dtype)


def counting(out: Writer, size: Dim) -> Term:
    """0, 1, ..., `size` - 1 as int32."""
    if isinstance(size, int) and (size <= 2**16 or out.profile == "micro"):
        return out.constant(range(size))
    ends = out.constant(0), out.sizes.scalar(size), out.constant(1)
    return out.emit("RANGE", TensorType(DType.INT32, [size]), *ends)


@writes(ops.reshape)
def _(out: Writer, x: Term, *, shape: Sequence[Dim]) -> Term:
    return out.reshaped(x, shape)


@writes(ops.transpose)
def _(out: Writer, x: Term, *, perm: Sequence[int]) -> Term:
    moving = [axis for axis in perm if x.shape[axis] != 1]
    if moving == sorted(moving):
        return out.reshaped(x, out.result.shape)
    return out.transposed(x, perm)


@writes(ops.broadcast)
def broadcast(out: Writer, x: Term, *, shape: Sequence[Dim]) -> Term:
    """More delegates take TILE and FILL than BROADCAST_TO."""
    type_, sizes = TensorType(x.dtype, shape), out.sizes
    own = (1,) * (len(shape) - x.rank) + x.shape
    if own == tuple(shape):
        return out.reshaped(x, shape)
    if out.profile == "micro":
        return out.emit("BROADCAST_TO", type_, x, sizes.vector(shape))
    if all(size == 1 for size in own) and x.quantization is None:
        return out.emit("FILL", type_, sizes.vector(shape), out.reshaped(x, ()))
    counts = [
        1 if old == new else new if old == 1 else dims.if_zero(old - 1, new, 1)
        for old, new in zip(own, shape, strict=True)
    ]
    return out.emit("TILE", type_, out.reshaped(x, own), sizes.vector(counts))


@writes(ops.tile, needs="TILE")
def _(out: Writer, x: Term, *, axes: Sequence[int], repeats: Sequence[Dim]) -> Term:
    counts = dict(zip(axes, repeats, strict=True))
    return out.op("TILE", x, out.sizes.vector([counts.get(axis, 1) for axis in range(x.rank)]))


@writes(ops.concat)
def concatenated(out: Writer, *xs: Term, axis: int) -> Term:
    """`xs` joined along `axis`."""
    if len(xs) > _MAX_MICRO_INPUTS and out.profile == "micro":
        first = concatenated(out, *xs[:_MAX_MICRO_INPUTS], axis=axis)
        return concatenated(out, first, *xs[_MAX_MICRO_INPUTS:], axis=axis)
    shape = [*xs[0].shape[:axis], sum(x.shape[axis] for x in xs), *xs[0].shape[axis + 1 :]]
    return out.emit("CONCATENATION", TensorType(xs[0].dtype, shape), *xs, axis=axis)


def _has_fixed_pieces(node: Any) -> bool:
    sizes = node.params["sizes"]
    return sum(not isinstance(size, int) for size in sizes) <= 1 and 0 not in sizes


@writes(ops.split, when=_has_fixed_pieces)
def _(out: Writer, x: Term, *, axis: int, sizes: Sequence[Dim]) -> Sequence[Term]:
    types, options = [value.type for value in out.node.outputs], {"num_splits": len(sizes)}
    if len(set(sizes)) == 1 and out.has("SPLIT", x.dtype):
        return out.emit_several("SPLIT", types, [out.constant(axis), x], options)
    given = out.constant([size if isinstance(size, int) else -1 for size in sizes])
    return out.emit_several("SPLIT_V", types, [x, given, out.constant(axis)], options)


def _has_fixed_steps(node: Any) -> bool:
    return all(isinstance(step, int) for step in node.params["steps"])


@writes(ops.strided_slice, when=_has_fixed_steps)
def sliced(
    out: Writer,
    x: Term,
    *,
    axes: Sequence[int],
    starts: Sequence[Dim],
    sizes: Sequence[Dim],
    steps: Sequence[int],
) -> Term:
    """A bound that lies a fixed way from the end of an open axis is a negative constant."""
    cuts = dict(zip(axes, zip(starts, sizes, steps, strict=True), strict=True))
    rows = [cuts.get(axis, (0, length, 1)) for axis, length in enumerate(x.shape)]
    type_ = TensorType(x.dtype, [size for _, size, _ in rows])
    is_flip = len(axes) == 1 and rows[axes[0]] == (x.shape[axes[0]] - 1, x.shape[axes[0]], -1)
    if is_flip and out.profile != "micro":
        return out.emit("REVERSE_V2", type_, x, out.constant(axes))
    if all(isinstance(n, int) for row in rows for n in row) and set(steps) == {1}:
        bounds = (out.constant([row[index] for row in rows]) for index in (0, 1))
        return out.emit("SLICE", type_, x, *bounds)
    begins: list[Dim] = []
    ends: list[Dim] = []
    end_mask = 0
    for axis, ((start, size, step), length) in enumerate(zip(rows, x.shape, strict=True)):
        stop = start + size * step
        if step < 0:  # The stop may be -1, which would count from the end.
            start, stop = start - length, stop - length
        elif dims.at_most(length, stop) and not isinstance(stop, int):
            end_mask, stop = end_mask | 1 << axis, 0
        begins.append(start if step < 0 else _from_nearer_end(start, length))
        ends.append(stop if step < 0 else _from_nearer_end(stop, length))
    strides: list[Dim] = [step for _, _, step in rows]
    vectors = map(out.sizes.vector, (begins, ends, strides))
    return out.emit("STRIDED_SLICE", type_, x, *vectors, end_mask=end_mask)


def _from_nearer_end(position: Dim, length: Dim) -> Dim:
    back = position - length
    return (
        back if isinstance(back, int) and back < 0 and not isinstance(position, int) else position
    )


@lowers(ops.strided_slice)
def _(x: Value, *, axes: Sequence[int], starts: Any, sizes: Any, steps: Any) -> Value:
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        x = ops.gather(x, ops.iota(size=size) * step + start, axis=axis)
    return x


def _only_adds(node: Any) -> bool:
    amounts = (*node.params["before"], *node.params["after"])
    return node.inputs[0].rank <= 5 and all(dims.at_most(0, amount) for amount in amounts)


def _is_mirrored(node: Any) -> bool:
    """MIRROR_PAD reflects once, and reads outside its tensor if that is not enough."""
    rows = zip(node.inputs[0].shape, node.params["before"], node.params["after"], strict=True)
    fits = all(n == 0 or dims.at_most(n + 1, size) for size, *amounts in rows for n in amounts)
    return node.params["mode"] == "reflect" and _only_adds(node) and fits


@writes(ops.pad, when=_is_mirrored)
@writes(ops.pad, when=lambda node: node.params["mode"] == "constant" and _only_adds(node))
def padded(
    out: Writer,
    x: Term,
    fill: Term | None,
    *,
    before: Sequence[Dim],
    after: Sequence[Dim],
    mode: str = "constant",
) -> Term:
    """PAD fills a quantized tensor with its zero point."""
    type_ = TensorType(x.dtype, [*map(sum, zip(before, x.shape, after, strict=True))])
    pairs = list(zip(before, after, strict=True))
    if all(pair == (0, 0) for pair in pairs):
        return x
    if 0 in x.shape:
        return broadcast(out, fill or out.constant(0, x.dtype), shape=type_.shape or ())  # type: ignore[arg-type]
    amounts = out.reshaped(out.sizes.vector([n for pair in pairs for n in pair]), (x.rank, 2))
    if mode == "reflect":
        return out.emit("MIRROR_PAD", type_, x, amounts, mode="REFLECT")
    fill = fill or out.constant(0, x.dtype)
    usual = x.quantization.zero_points[0] if x.quantization else 0
    if fill.initializer is not None and fill.numpy() == usual:
        return out.emit("PAD", type_, x, amounts)
    return out.emit("PADV2", type_, x, amounts, fill)


@lowers(ops.pad, when=lambda node: node.params["mode"] == "constant" and node.inputs[0].rank <= 5)
def _(x: Value, fill: Value | None, *, before: Sequence[Dim], after: Sequence[Dim]) -> Value:
    """Adding first and cropping then leaves the same elements."""
    added = [[dims.maximum(amount, 0) for amount in side] for side in (before, after)]
    sizes = [*map(sum, zip(before, x.shape, after, strict=True))]
    starts = [dims.maximum(-amount, 0) for amount in before]
    x = ops.pad(x, fill, before=added[0], after=added[1])
    return ops.strided_slice(x, axes=range(x.rank), starts=starts, sizes=sizes, steps=[1] * x.rank)


def _blocks(op: AnyOp, op_type: str) -> None:
    def is_native(node: Any) -> bool:
        return bool(node.params["channels_last"]) and node.params["order"] == "block_major"

    @writes(op, when=is_native)
    def _(out: Writer, x: Term, *, block: int, order: str, channels_last: bool) -> Term:  # noqa: ARG001
        return out.op(op_type, x, block_size=block) if block > 1 else x


_blocks(ops.depth_to_space, "DEPTH_TO_SPACE")
_blocks(ops.space_to_depth, "SPACE_TO_DEPTH")
