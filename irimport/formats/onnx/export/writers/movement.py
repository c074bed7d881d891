"""Shapes, and the ops that rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.ir import Dim, DType, Expr, Tensor, TensorType, dims

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


@writes(ops.identity)
def _(_out: Writer, x: Term) -> Term:
    return x


@writes(ops.shape_of)
def _(out: Writer, x: Term) -> Term:
    return out.op("Shape", x)


@writes(ops.read_dims)
def _(out: Writer, x: Term) -> Term:
    symbols = out.node.outputs[0].symbolic
    assert symbols is not None
    out.sizes.note_elements(out.cast(x, DType.INT64), list(symbols.flat))
    return x


@writes(ops.from_dims)
def _(out: Writer, *, values: Sequence[Dim], shape: Sequence[int], dtype: DType) -> Term:
    sizes = reshaped(out, out.sizes.vector(values), shape) if shape else out.sizes.scalar(values[0])
    return out.cast(sizes, dtype)


@writes(ops.iota)
def _(out: Writer, *, size: Dim) -> Term:
    return out.op("Range", out.constant(0), out.sizes.scalar(size), out.constant(1))


def fixed_reshape(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[str, list[int]] | None:
    """An operator, and its constant argument, that gives `new` for `old` whatever the sizes are."""
    written = [0 if isinstance(n, Expr) and n in old[i : i + 1] else n for i, n in enumerate(new)]
    unknown = [axis for axis, dim in enumerate(written) if isinstance(dim, Expr)]
    if 0 not in new:
        if not unknown:
            return "Reshape", written  # type: ignore[return-value]
        if len(unknown) == 1 and _can_infer(new, unknown[0]):
            return "Reshape", [-1 if isinstance(dim, Expr) else dim for dim in written]
    if (axes := _inserted_ones(old, new)) is not None:
        return "Unsqueeze", axes
    if (axes := _inserted_ones(new, old)) is not None:
        return "Squeeze", axes
    for axis in range(len(old) + 1) if len(new) == 2 else ():
        if (dims.product(old[:axis]), dims.product(old[axis:])) == tuple(new):
            return "Flatten", [axis]
    return None


def _can_infer(shape: Sequence[Dim], axis: int) -> bool:
    """Beside an empty dimension a -1 has no one value."""
    return all(dims.at_most(1, dim) for other, dim in enumerate(shape) if other != axis)


def _inserted_ones(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """The axes of size 1 that make `long` of `short`, if that is all."""
    rest, axes = list(short), []
    for axis, dim in enumerate(long):
        if rest and rest[0] == dim:
            del rest[0]
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def unreshaped(x: Term) -> Term:
    """The tensor that has the elements of `x` in the same order and came first, or else `x`."""
    node = x.made_by(*_RESHAPES, "Transpose")
    if node is None or not node.inputs[0].has_rank:
        return x
    if node.op_type == "Transpose":
        perm = node.attributes.get("perm")
        if perm is None or not _keeps_order(node.inputs[0], perm.value):
            return x
    return unreshaped(node.inputs[0])


def _keeps_order(x: Term, perm: Sequence[int]) -> bool:
    """Whether a transposition moves only axes of size 1."""
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return moved == sorted(moved)


@writes(ops.reshape)
def _(out: Writer, x: Term, *, shape: Sequence[Dim]) -> Term:
    return reshaped(out, x, shape)


def reshaped(out: Writer, x: Term, shape: Sequence[Dim]) -> Term:
    """`x` in `shape`, with a constant for that shape wherever one is right at every size."""
    shape, type_ = tuple(shape), TensorType(x.dtype, shape)
    if not x.has_rank:
        return _reshaped_at_run_time(out, x, (), type_)
    if x.known is not None and all(isinstance(dim, int) for dim in shape):
        return out.constant(x.known.reshape(shape), x.dtype)
    sources = (unreshaped(x), x)
    for source in sources:
        if source.shape == shape:
            return source
    for source in sources:
        if fixed := fixed_reshape(source.shape, shape):
            op_type, argument = fixed
            if op_type == "Flatten":
                return out.emit(op_type, type_, source, axis=argument[0])
            return out.emit(op_type, type_, source, out.constant(argument))
    return _reshaped_at_run_time(out, sources[0], sources[0].shape, type_)


def _reshaped_at_run_time(out: Writer, x: Term, old: Sequence[Dim], type_: TensorType) -> Term:
    shape: list[Dim] = list(type_.shape or ())  # type: ignore[arg-type]
    if 0 in shape:
        return expanded(out, out.constant("" if x.dtype is DType.STRING else 0, x.dtype), shape)
    # What an ONNX source has left open, "this size, or the old one if it is 0", stays so.
    written = [_unless_zero(dim, old[axis : axis + 1]) for axis, dim in enumerate(shape)]
    may_be_empty = [
        axis for axis, dim in enumerate(shape) if written[axis] == dim and not dims.at_most(1, dim)
    ]
    if may_be_empty and out.opset >= 14:
        return out.emit("Reshape", type_, x, out.sizes.vector(shape), allowzero=1)
    if all(_copies_zero(out, shape[axis], old[axis : axis + 1]) for axis in may_be_empty):
        return out.emit("Reshape", type_, x, out.sizes.vector(written))
    # Without `allowzero` a 0 is a copy, so the operand is first made empty on the same axes.
    sizes, ones = out.sizes.vector(shape), [1] * (len(shape) - 1)
    column = TensorType(x.dtype, [dims.product(shape), *ones])
    x = out.emit("Reshape", column, x, out.constant([-1, *ones]))
    kept = out.emit("Sign", TensorType(DType.INT64, [len(shape)]), sizes)
    emptied = [dims.product(shape), *(dims.minimum(dim, 1) for dim in shape[1:])]
    x = out.emit("Expand", TensorType(x.dtype, emptied), x, kept)
    return out.emit("Reshape", type_, x, sizes)


def _copies_zero(out: Writer, dim: Dim, old: Sequence[Dim]) -> bool:
    """Whether it makes no difference that Reshape copies the `old` size where `dim` is 0."""
    if dim in out.positive:
        return True
    return any(
        dims.if_zero(dim, size, dim) == dim or dims.if_zero(size, 1, dim) in out.positive
        for size in old
    )


def _unless_zero(dim: Dim, old: Sequence[Dim]) -> Dim:
    atom = dim.atom if isinstance(dim, Expr) else None
    if atom and atom.name == "if_zero" and atom.arguments[1:] == (*old, atom.arguments[0]):
        return atom.arguments[0]
    return dim


@writes(ops.transpose)
def transposed(out: Writer, x: Term, *, perm: Sequence[int]) -> Term:
    """`x` with its axes in the order `perm`."""
    node = x.made_by("Transpose")
    if node and "perm" in node.attributes and node.inputs[0].has_rank:
        x, perm = node.inputs[0], [node.attributes["perm"].value[axis] for axis in perm]
    if list(perm) == sorted(perm):
        return x
    shape, first = [x.shape[axis] for axis in perm], unreshaped(x)
    if first is not x and _keeps_order(x, perm) and fixed_reshape(first.shape, shape):
        return reshaped(out, x, shape)
    return out.emit("Transpose", TensorType(x.dtype, shape), x, perm=perm)


@writes(ops.broadcast)
def _(out: Writer, x: Term, *, shape: Sequence[Dim]) -> Term:
    return expanded(out, x, shape)


def expanded(out: Writer, x: Term, shape: Sequence[Dim]) -> Term:
    """`x` broadcast to `shape`."""
    type_ = TensorType(x.dtype, shape)
    old = (*[1] * (len(shape) - x.rank), *x.shape)
    if x.known is not None and x.known.size == 1 and _can_fill(x.dtype):
        fill = Tensor(np.reshape(x.known, 1))
        return out.emit("ConstantOfShape", type_, out.sizes.vector(shape), value=fill)
    wanted = list(map(beside, shape, old))
    is_at_hand = ("vector", tuple(shape)) in out.memo and any(isinstance(d, Expr) for d in wanted)
    return out.emit("Expand", type_, x, out.sizes.vector(shape if is_at_hand else wanted))


def _can_fill(dtype: DType) -> bool:
    is_usual = dtype in (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64, DType.BOOL)
    return is_usual or (dtype.is_integer and dtype.bits >= 8)


def beside(new: Dim, old: Dim) -> Dim:
    """The simplest size that broadcasts with `old` to `new`."""
    if new == old:
        return 1 if isinstance(new, Expr) else new
    atom = new.atom if isinstance(new, Expr) else None
    if atom and atom.name == "broadcast" and old in atom.arguments:
        return dims.broadcast(*(size for size in atom.arguments if size != old))
    return new


@writes(ops.tile)
def _(out: Writer, x: Term, *, axes: Sequence[int], repeats: Sequence[Dim]) -> Term:
    by_axis = dict(zip(axes, repeats, strict=True))
    return out.op("Tile", x, out.sizes.vector(by_axis.get(axis, 1) for axis in range(x.rank)))


def _pads_natively(node: CoreNode, opset: int) -> bool:
    """Runtimes differ on cropping before a reflection, and on a reflection past the far end."""
    mode, amounts = node.params["mode"], (*node.params["before"], *node.params["after"])
    pairs = list(zip(amounts, operand(node).shape * 2, strict=True))
    if mode == "constant":
        is_cropped_away = any(dims.at_most(amount + size, -1) for amount, size in pairs)
        return operand(node).dtype is not DType.STRING and not is_cropped_away
    if any(dims.at_most(amount, -1) for amount in amounts):
        return False
    if mode == "reflect":
        return not any(amount != 0 and dims.at_most(size, amount) for amount, size in pairs)
    return mode == "edge" or opset >= 19


@writes(ops.pad, when=_pads_natively)
def padded(
    out: Writer,
    x: Term,
    fill: Term | None,
    *,
    before: Sequence[Dim],
    after: Sequence[Dim],
    mode: str = "constant",
) -> Term:
    """`x` with more elements at the ends of its axes."""
    type_ = TensorType(x.dtype, map(sum, zip(before, x.shape, after, strict=True)))
    return out.emit("Pad", type_, x, out.sizes.vector([*before, *after]), fill, mode=mode)
