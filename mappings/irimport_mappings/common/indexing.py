"""Tuples of indices, as the numbers of rows."""

from collections.abc import Sequence
from typing import Any

from irimport import Dim, DType, Value, dims, ops


def merge_leading(x: Value, count: int) -> Value:
    """`x` with its first `count` axes as one."""
    return ops.reshape(x, shape=[dims.product(x.shape[:count]), *x.shape[count:]])


def row_numbers(indices: Value, sizes: Sequence[Dim]) -> Value:
    """The row-major position in a grid of `sizes` of each tuple in the last axis of `indices`."""
    if not sizes:
        return ops.full(indices.shape[:-1], 0, DType.INT64)
    if len(sizes) == 1:
        return ops.squeeze(indices, -1)
    if (positions := _flat_positions(indices, sizes)) is not None:
        return positions
    # Looking an index up counts it from the start, and fails where it would reach another row.
    first, *rest = (
        ops.gather(
            ops.iota(size=size) * dims.product(sizes[axis + 1 :]),
            ops.squeeze(ops.narrow(indices, -1, axis, 1), -1),
            axis=0,
        )
        for axis, size in enumerate(sizes)
    )
    return sum(rest, first)


def _flat_positions(indices: Value, sizes: Sequence[Dim]) -> Value | None:
    """The positions that `coordinates_of` has made `indices` of, as in `x[mask]`, if it has."""
    pieces = _operands(next(iter(_operands(indices, ops.transpose)), None), ops.concat)
    if indices.rank != 2 or len(pieces) != len(sizes):
        return None
    outer = pieces[0]
    for piece, size in zip(pieces[1:], sizes[1:], strict=True):
        match _operands(outer, ops.div), _operands(piece, ops.sub):
            case (whole, divisor), (minuend, taken) if whole is minuend:
                quotient, factor = _operands(taken, ops.mul) or (None, None)
                if not (
                    quotient is outer and _is(factor, size) and _is(divisor, dims.maximum(size, 1))
                ):
                    return None
                outer = whole
            case _:
                return None
    flat = next(iter(_operands(outer, ops.reshape)), None)
    return flat if _operands(flat, ops.nonzero) and outer.shape[0] == 1 else None


def _operands(value: Value | None, op: object) -> Sequence[Any]:
    """The operands of `op`, if that gives `value`."""
    node = value and value.producer
    return node.inputs if node and node.op is op else ()


def _is(value: Value | None, dim: Dim) -> bool:
    is_known = value is not None and (ops.is_size(value) or value.known is not None)
    return value is not None and is_known and ops.as_dims(value) == (dim,)
