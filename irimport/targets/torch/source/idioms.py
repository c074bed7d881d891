"""Ops that rearrange or fill tensors, as a person writes them: with few sizes, and those named."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, DType, Expr, dims
from irimport.modules.tree import values_in
from irimport.targets.torch.emulation import WORKING
from irimport.targets.torch.recorder import Operand, Traced, call, create
from irimport.targets.torch.source.numbers import WITH_NUMBERS
from irimport.targets.torch.source.recorder import SourceRecorder
from irimport.targets.torch.tensors import TORCH_DTYPES

_ALL = slice(None)


def idiom(out: SourceRecorder, node: CoreNode) -> Sequence[Traced] | None:
    """Record `node` and return its results, or None if its kernel is to do that."""
    if (write := _IDIOMS.get(node.op)) is None:
        return None
    values = values_in([*node.inputs, *node.outputs])
    is_emulated = any(v.dtype in WORKING for v in values) and node.op not in _OF_ANY_TYPE
    if is_emulated or not all(value.has_rank for value in values):
        return None
    results = write(out, node, *node.inputs)
    return results if results is None or isinstance(results, list) else [results]


def _new_axes(short: Sequence[Dim], long: Sequence[Dim]) -> list[int] | None:
    """The axes of size 1 that `long` has beyond `short`, if it is the same otherwise."""
    rest, axes = list(short), []
    for axis, size in enumerate(long):
        if rest and rest[0] == size:
            del rest[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if rest else axes


def _is_read(dim: Dim) -> bool:
    """Whether a size is read from data, and so may be negative."""
    return isinstance(dim, Expr) and dim.name is not None and dim.low < 0


def _reshape(out: SourceRecorder, node: CoreNode, x: Value) -> Traced:
    (y,), source = node.outputs, out.proxy_of(x)
    old, new = x.shape, y.shape
    if any(map(_is_read, new)):
        return None
    if axes := _new_axes(old, new):
        index = [None if axis in axes else _ALL for axis in range(axes[-1] + 1)]
        return source[tuple(index)] if axes[1:] else source.unsqueeze(*axes)
    if (axes := _new_axes(new, old)) and not axes[1:]:
        return source.squeeze(*axes)
    for first in range(len(new) if len(new) < len(old) else 0):
        last = first + len(old) - len(new)
        if new == (*old[:first], dims.product(old[first : last + 1]), *old[last + 1 :]):
            return source.flatten(*[first, last][: 1 + (last + 1 < len(old))])
    return source.reshape(out.shape_of(y)) if all(map(out.has, new)) else None


def _broadcast(out: SourceRecorder, node: CoreNode, x: Value) -> Traced:
    (y,) = node.outputs
    if any(map(_is_read, y.shape)) or not all(map(out.has, y.shape)):
        return None
    fill = Operand(x).known
    if fill is not None and fill.size == 1 and x.dtype not in WORKING and fill.dtype.kind != "c":
        shape, dtype = out.sizes_of(y), TORCH_DTYPES[x.dtype]
        if (number := fill.item()) in (0, 1) and repr(number) != "-0.0":
            return create(torch.ones if number else torch.zeros, shape, dtype=dtype)
        if abs(number) <= 65504:
            return create(torch.full, shape, number, dtype=dtype)
    old = (None,) * (y.rank - x.rank) + x.shape
    kept = zip(old, y.shape, out.sizes_of(y), strict=True)
    return out.proxy_of(x).expand([-1 if a == b != 1 else size for a, b, size in kept])


def _bounds(dim: Dim, length: Dim) -> Iterator[tuple[Dim, Dim]]:
    """What one might write for a bound of a slice, each with where Python would put it."""
    arguments = dim.atom.arguments if isinstance(dim, Expr) and dim.atom else ()
    for each in (*arguments, dim):
        if isinstance(back := each - length, int) and back < 0 and not isinstance(length, int):
            yield back, dims.maximum(each, 0)
    for each in (*arguments, dim):
        if dims.at_most(0, each):
            yield each, dims.minimum(each, length)


def _plain_slice(start: Dim, size: Dim, step: int, length: Dim) -> tuple[Dim, Dim | None] | None:
    """The bounds of a slice with those elements. None stands for the end."""
    first = next((own for own, place in _bounds(start, length) if place == start), None)
    if first is None:
        return None
    if dims.simplified(dims.ceil_div(length - start, step) - size) == 0:
        return first, None
    for each in size.atom.arguments if isinstance(size, Expr) and size.atom else ():
        is_cut = size == dims.maximum(each, 0) and isinstance(first, int) and first >= 0
        if is_cut and step == 1 and isinstance(back := first + each - length, int) and back < 0:
            return first, back
    end = dims.simplified(start + size * step - (step - 1))
    last = next((own for own, place in _bounds(end, length) if place == end), None)
    return None if last is None or (step > 1 and not dims.at_most(1, size)) else (first, last)


def _slice(out: SourceRecorder, node: CoreNode, x: Value) -> Traced:
    """Exporting cannot decide how Python clamps a size that only data tells, so that is left."""
    index: list[Any] = [_ALL] * x.rank
    flipped = []
    names = "axes", "starts", "sizes", "steps"
    for axis, start, size, step in zip(*map(node.params.get, names), strict=True):
        length = x.shape[axis]
        if step == -1 and (start, size) == (length - 1, length):
            flipped.append(axis)
            continue
        is_plain = isinstance(step, int) and step > 0
        if not is_plain or any(map(dims.is_anonymous, (start, size))):
            return None
        bounds = _plain_slice(start, size, step, length)
        if not bounds or not all(out.has(each) for each in bounds if each is not None):
            return None
        first, last = (None if each in (0, None) else out.size(each) for each in bounds)
        index[axis] = slice(first, 0 if bounds[1] == 0 else last, step if step > 1 else None)
    result = out.proxy_of(x)
    result = result.flip(*flipped) if flipped else result
    return _indexed(result, index)


def _indexed(x: Traced, index: Sequence[Any]) -> Traced:
    """`x[index]`, with an ellipsis for three or more axes before the last."""
    used = [axis for axis, part in enumerate(index) if not _is_all(part)]
    if not used:
        return x
    is_last = used == [len(index) - 1] and len(index) > 2
    return x[(..., index[-1]) if is_last else tuple(index[: used[-1] + 1])]


def _is_all(part: Any) -> bool:
    return isinstance(part, slice) and part.start is part.stop is part.step is None


def _gather(out: SourceRecorder, node: CoreNode, x: Value, indices: Value) -> Traced:
    if indices.rank or (position := Operand(indices).known) is None:
        return None
    index: list[Any] = [_ALL] * x.rank
    index[node.params["axis"]] = int(position)
    return _indexed(out.proxy_of(x), index)


def _split(out: SourceRecorder, node: CoreNode, x: Value) -> list[Traced] | None:
    axis, sizes, source = node.params["axis"], node.params["sizes"], out.proxy_of(x)
    if len(set(sizes)) == 1 and isinstance(sizes[0], int) and sizes[0]:
        parts = source.chunk(len(sizes), axis)
    elif not all(out.has(part.shape[axis]) for part in node.outputs):
        return None
    else:
        parts = source.split([out.size_at(part, axis) for part in node.outputs], axis)
    return out.unpacked(parts, len(sizes))


def _concat(out: SourceRecorder, node: CoreNode, *xs: Value) -> Traced:
    """Along new axes it stacks, and of the swapped parts of one tensor it rolls."""
    axis, makers = node.params["axis"], [x.producer for x in xs]
    sources = [each.inputs[0] for each in makers if each and each.inputs and each.inputs[0]]
    if len(sources) < len(xs) or not all(map(out.holds, sources)):
        return None
    if all(each and each.op is ops.reshape for each in makers):
        pairs = zip(sources, xs, strict=True)
        if all(a.has_rank and (*a.shape[:axis], 1, *a.shape[axis:]) == x.shape for a, x in pairs):
            return call(torch.stack, tuple(map(out.proxy_of, sources)), axis)
    cut = makers[0]
    if cut and cut.op is ops.split and tuple(cut.outputs) == xs[::-1] and len(xs) == 2:
        sizes = cut.params["sizes"]
        if cut.params["axis"] == axis and all(isinstance(size, int) for size in sizes):
            front, back = (out.size_at(part, axis) for part in cut.outputs)
            return out.proxy_of(sources[0]).roll(-front if sizes[0] < sizes[1] else back, axis)
    return None


def _not(out: SourceRecorder, _: CoreNode, x: Value) -> Traced:
    """That none is false is that all are true."""
    found = x.producer if x.producer and x.producer.op is ops.reduce_max else None
    inner = found and values_in(found.inputs)[0].producer
    if not (found and inner and inner.op is ops.bit_not and x.dtype is DType.BOOL and not x.rank):
        return None
    (flags,) = values_in(inner.inputs)
    return out.proxy_of(flags).all() if out.holds(flags) else None


def _gelu(out: SourceRecorder, node: CoreNode, x: Value) -> Traced:
    """Weights were trained with PyTorch's own. The kernel is more exact in the negative tail."""
    is_plain = out.context.tree.paths and not node.params["approximate"]
    return functional.gelu(out.proxy_of(x)) if is_plain else None


def _norm(out: SourceRecorder, node: CoreNode, x: Value, *affine: Value | None) -> Traced:
    shape = x.shape[node.params["axis"] :]
    is_plain = len(shape) == 1 and isinstance(shape[0], int) and shape[0]
    if not is_plain or any(each and each.shape != shape for each in affine):
        return None
    given = {k: out.proxy_of(v) for k, v in zip(("weight", "bias"), affine, strict=False) if v}
    function = getattr(functional, node.op.name)
    return call(
        function, out.proxy_of(x), [out.size_at(x, -1)], **given, eps=node.params["epsilon"]
    )


_OF_ANY_TYPE = (ops.reshape, ops.broadcast, ops.split)
_IDIOMS: Mapping[AnyOp, Callable[..., Any]] = {
    ops.reshape: _reshape,
    ops.broadcast: _broadcast,
    ops.strided_slice: _slice,
    ops.gather: _gather,
    ops.split: _split,
    ops.concat: _concat,
    ops.bit_not: _not,
    ops.gelu: _gelu,
    ops.layer_norm: _norm,
    ops.rms_norm: _norm,
    **WITH_NUMBERS,
}
