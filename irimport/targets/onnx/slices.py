"""From the exact positions of a core slice back to ONNX's, which clamp and count from the end."""

from __future__ import annotations

from irimport.ir import Dim, Expr, dims

_LAST, _FIRST = 2**63 - 1, -(2**63)


def slice_bounds(length: Dim, start: Dim, size: Dim, step: Dim) -> tuple[Dim, Dim]:
    """A start and an end for Slice that take `size` elements. They are ints where ints will do."""
    end = start + size * step
    if not dims.at_most(1, step):
        # Going backward an end may lie before the first element, so it counts from the last one.
        backward = _FIRST if dims.at_most(end, -1) else end - length
        first = -1 if start == length - 1 else start
        return first, backward if isinstance(step, int) else dims.if_negative(step, backward, end)
    rest = length - start
    if size in (dims.ceil_div(rest, step), dims.ceil_div(dims.maximum(rest, 0), step)):
        return _index(start, length), end if isinstance(end, int) else _LAST
    first = _index(start, length)
    unclamped = _other_argument(size, "max", 0)
    if step == 1 and unclamped is not None:  # Slice takes nothing if the end is before the start.
        last = _index(start + unclamped, length)
        if isinstance(last, int) or dims.at_most(0, last):
            return first, last
    return first, _index(end, length)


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
