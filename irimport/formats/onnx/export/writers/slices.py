"""Cutting tensors into pieces, and joining them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.formats.onnx.export.emitter import Term
from irimport.formats.onnx.export.graph_writer import Writer
from irimport.formats.onnx.export.table import operand, writes
from irimport.ir import Dim, Expr, dims

_LAST, _FIRST = 2**63 - 1, -(2**63)

_MAX_PARTS = 256
"""Each slice looks at all the others of its operand."""


@writes(ops.concat)
def _(out: Writer, *_xs: Term, axis: int) -> Term:
    def pieces(node: CoreNode) -> list[Value]:
        found = []
        for value in filter(None, node.inputs):
            inner = value.producer
            is_nested = inner and inner.op is ops.concat and inner.params["axis"] == axis
            found += (
                pieces(inner) if inner and is_nested and len(out.readers(value)) == 1 else [value]
            )
        return found

    return out.op("Concat", *(out[value] for value in pieces(out.node)), axis=axis)


def _has_split(node: CoreNode, opset: int) -> bool:
    """Before opset 13 the sizes are an attribute."""
    return opset >= 13 or not node.symbols or len(set(node.params["sizes"])) == 1


@writes(ops.split, when=_has_split)
def _(out: Writer, x: Term, *, axis: int, sizes: Sequence[Dim]) -> Sequence[Term]:
    if len(set(sizes)) == 1 and isinstance(sizes[0], Expr):
        return out.ops("Split", x, axis=axis, num_outputs=len(sizes) if out.opset >= 18 else None)
    return out.ops("Split", x, out.sizes.vector(sizes), axis=axis)


@writes(ops.strided_slice)
def _(out: Writer, x: Term, **params: Sequence[Dim]) -> Term:
    """Slices that share out one axis become a Split, and those of different axes one Slice."""
    if parts := _partition(out, out.node):
        types = [part.outputs[0].type for part in parts]
        sizes = out.constant([part.params["sizes"][0] for part in parts])
        results = out.emit_several("Split", types, [x, sizes], {"axis": params["axes"][0]})
        return results[parts.index(out.node)]
    node, cuts = out.node, bounds_by_axis(out.node)
    while (inner := operand(node).producer) and inner.op is ops.strided_slice:
        if not cuts.keys().isdisjoint(inner.params["axes"]) or _partition(out, inner):
            break
        node, cuts = inner, bounds_by_axis(inner) | cuts
    firsts, ends, steps = zip(*cuts.values(), strict=True)
    return out.op("Slice", out[operand(node)], *map(out.sizes.vector, (firsts, ends, cuts, steps)))


def _partition(out: Writer, node: CoreNode) -> list[CoreNode] | None:
    """`node` and the other slices of its operand, in order, if they make up the whole."""
    axes = node.params["axes"]

    def is_part(each: CoreNode) -> bool:
        is_alike = each.op is ops.strided_slice and each.params["axes"] == axes
        return is_alike and each.params["steps"] == (1,) and not each.symbols

    if not is_part(node) or len(out.readers(operand(node))) > _MAX_PARTS:
        return None
    parts = [each for each in out.readers(operand(node)) if each and is_part(each)]
    parts.sort(key=lambda part: part.params["starts"])
    ends = [*itertools.accumulate((part.params["sizes"][0] for part in parts), initial=0)]
    is_whole = ends == [*(part.params["starts"][0] for part in parts), operand(node).shape[axes[0]]]
    return parts if is_whole and len(parts) > 1 else None


def bounds_by_axis(node: CoreNode) -> dict[int, tuple[Dim, Dim, Dim]]:
    """The start, the end and the step that Slice takes for each axis of a core slice."""
    cuts = zip(*(node.params[name] for name in ("axes", "starts", "sizes", "steps")), strict=True)
    shape = operand(node).shape
    return {axis: (*_bounds(shape[axis], *cut), cut[-1]) for axis, *cut in cuts}


def _bounds(length: Dim, start: Dim, size: Dim, step: Dim) -> tuple[Dim, Dim]:
    """ONNX's indices clamp and count from the end, so ints often do for symbolic positions."""
    end = start + size * step
    if not dims.at_most(1, step):
        # Going backward an end may lie before the first element, so it counts from the last one.
        backward = _FIRST if dims.at_most(end, -1) else end - length
        first = -1 if start == length - 1 else start
        return first, backward if isinstance(step, int) else dims.if_negative(step, backward, end)
    rest = dims.simplified(length - start)
    if size in (dims.ceil_div(n, step) for n in (length - start, rest, dims.maximum(rest, 0))):
        return _index(start, length), end if isinstance(end, int) else _LAST
    first = _index(start, length)
    unclamped = _other_argument(size, "max", 0)
    if step == 1 and unclamped is not None:  # Slice takes nothing if the end is before the start.
        last = _index((first if dims.at_most(0, first) else start) + unclamped, length)
        if isinstance(last, int) or dims.at_most(0, last):
            return first, last
    return first, _index(dims.simplified(end), length)


def _index(position: Dim, length: Dim) -> Dim:
    """An index that Slice takes for `position`, along an axis of `length`."""
    if isinstance(position, int):
        return position
    if position == length:
        return _LAST
    unclamped = _other_argument(position, "max", 0)
    from_end = (position if unclamped is None else unclamped) - length
    if isinstance(from_end, int) and from_end < 0:
        return from_end
    inner = _other_argument(position, "min", length)
    return position if inner is None else inner


def _other_argument(dim: Dim, function: str, one: Dim) -> Dim | None:
    """`x`, if `dim` is `function(x, one)`."""
    atom = dim.atom if isinstance(dim, Expr) else None
    if atom is None or atom.name != function or one not in atom.arguments:
        return None
    return dims.FUNCTIONS[function](*(each for each in atom.arguments if each != one))
