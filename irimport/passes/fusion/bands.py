"""Proving that a mask is made of bands along its diagonal, each of which holds one number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Array, Dim, DType, Expr, dims

_ROW, _COLUMN = "row", "column"
Roles: TypeAlias = Sequence[str | None]
"""For each axis of a value: whether it runs along the rows, along the columns, or neither."""

_MAX_VISITS = 64
_MAX_EDGES = 2
_MAX_ELEMENTS_READ = 2**24
_ELEMENTWISE = frozenset(
    {ops.select, ops.cast, ops.add, ops.sub, ops.mul, ops.neg, ops.equal, ops.less, ops.less_equal}
    | {ops.bit_not, ops.bit_and, ops.bit_or, ops.bit_xor}
)


class _Ramp(NamedTuple):
    """The int64 `down * row + across * column + offset`."""

    down: int
    across: int
    offset: Dim


class Bands(NamedTuple):
    """A matrix that holds `numbers[k]` where `column - row` has reached k of the `edges`."""

    edges: tuple[Dim, ...]
    numbers: Array


Form: TypeAlias = _Ramp | Bands | None
"""What is known of a value's elements."""


def bands_of(mask: Value, shape: Sequence[Dim]) -> Bands | None:
    """The bands of `mask` as matrices of `shape`, if it has a few, the same in each matrix."""
    roles = [*[None] * (len(shape) - 2), _ROW, _COLUMN]
    with np.errstate(all="ignore"):
        form = _Prover().broadcast(mask, shape, roles)
    return form if isinstance(form, Bands) else None


class _Prover:
    def __init__(self) -> None:
        self._visits = 0

    def broadcast(self, value: Value, shape: Sequence[Dim], roles: Roles) -> Form:
        """The form of `value` once it is broadcast to `shape`."""
        extra = len(shape) - value.rank
        axes = list(zip(value.shape, shape[extra:], roles[extra:], strict=True))
        if any(role and have != 1 and not _spans(have, want) for have, want, role in axes):
            return None
        return self._form(value, [None if have == 1 != want else role for have, want, role in axes])

    def _form(self, value: Value, roles: Roles) -> Form:
        self._visits += 1
        node = value.producer
        if self._visits > _MAX_VISITS or not value.has_rank:
            return None
        if value.initializer is not None or value.known is not None:
            return _read(value, roles)
        if value.symbolic is not None:
            fits = value.symbolic.size == 1 and value.dtype is DType.INT64
            return _Ramp(0, 0, value.symbolic.item()) if fits else None
        if node is None:
            return None
        if node.op is ops.iota:
            return _Ramp(roles[0] == _ROW, roles[0] == _COLUMN, 0) if roles[0] else None
        operands = [operand for operand in node.inputs if operand is not None]
        if node.op is ops.broadcast:
            return self.broadcast(operands[0], value.shape, roles)
        if node.op in _ELEMENTWISE:
            return _combined(node, [self.broadcast(x, value.shape, roles) for x in operands])
        before = _roles_before(node, roles)
        return None if before is None else self._form(operands[0], before)


def _spans(have: Dim, want: Dim) -> bool:
    """Whether a size that broadcasts to `want` must be `want`, as min(want, 1024) must."""
    call = have.atom if isinstance(have, Expr) else None
    if have == want or call is None or call.name != "min" or not call.arguments:
        return have == want
    return all(size == want or dims.at_most(2, size) for size in call.arguments)


def _roles_before(node: CoreNode, roles: Roles) -> Roles | None:
    """The roles of the operand's axes, if `node` leaves each element at its row and column."""
    params = node.params
    if node.op is ops.transpose:
        return [roles[params["perm"].index(axis)] for axis in range(len(roles))]
    if node.op is ops.strided_slice:
        cuts = zip(params["axes"], params["starts"], params["steps"], strict=True)
        return None if any(roles[axis] and cut != [0, 1] for axis, *cut in cuts) else roles
    if node.op is ops.reshape and (x := node.inputs[0]) is not None and x.has_rank:
        after = [axis for axis in zip(params["shape"], roles, strict=True) if axis[0] != 1]
        if [dim for dim, _ in after] == [dim for dim in x.shape if dim != 1]:
            return [None if dim == 1 else after.pop(0)[1] for dim in x.shape]
    return None


def _read(value: Value, roles: Roles) -> Form:
    size, dtype = value.size, value.dtype
    is_real = dtype.is_float or dtype.is_integer or dtype is DType.BOOL
    if not (is_real and isinstance(size, int) and 0 < size <= _MAX_ELEMENTS_READ):
        return None
    array = value.constant
    assert array is not None
    grid: dict[str | None, Array] = dict(
        zip(roles, np.indices(array.shape, sparse=True), strict=True)
    )
    first = array.flat[0]
    if (array == first).all():
        return Bands((), np.array([first], array.dtype))
    if _ROW in grid and _COLUMN in grid:
        last = grid[_ROW].size - 1
        diagonals = np.broadcast_to(grid[_COLUMN] - grid[_ROW] + last, array.shape)
        line = np.empty(last + grid[_COLUMN].size, array.dtype)
        line[diagonals] = array
        if (array != line[diagonals]).any():
            return None
        return _merged(range(1 - last, len(line) - last), line)
    for role in (_ROW, _COLUMN):
        if dtype is DType.INT64 and role in grid and (array == grid[role] + first).all():
            return _Ramp(role == _ROW, role == _COLUMN, int(first))
    return None


def _merged(edges: Sequence[Dim], numbers: Array) -> Bands | None:
    """Bands without the edges between equal numbers, if those that remain are few."""
    (changes,) = np.nonzero(numbers[1:] != numbers[:-1])
    if len(changes) > _MAX_EDGES:
        return None
    return Bands(tuple(edges[index] for index in changes.tolist()), numbers[[0, *(changes + 1)]])


def _computed(node: CoreNode, operands: Sequence[Bands]) -> Bands | None:
    edges = list({edge for bands in operands for edge in bands.edges})
    places = {edge: gap for edge in edges if isinstance(gap := edge - edges[0], int)}
    if len(places) < len(edges):  # Their order is not known.
        return None
    edges.sort(key=places.__getitem__)
    columns = [
        bands.numbers[np.cumsum([0, *(edge in bands.edges for edge in edges)])]
        for bands in operands
    ]
    assert node.op.compute is not None
    numbers = node.op.compute(*columns, **node.params)
    return _merged(edges, np.asarray(numbers, node.outputs[0].dtype.numpy))


def _combined(node: CoreNode, forms: Sequence[Form]) -> Form:
    if len(banded := [form for form in forms if isinstance(form, Bands)]) == len(forms):
        return _computed(node, banded)
    ramps = list(map(_as_ramp, forms))
    if len(ramps) != 2 or ramps[0] is None or ramps[1] is None:
        return None
    sign = 1 if node.op is ops.add else -1
    down, across, offset = (a + sign * b for a, b in zip(ramps[0], ramps[1], strict=True))
    if node.op in (ops.add, ops.sub):
        return _Ramp(down, across, offset)  # type: ignore[arg-type]
    if node.op not in (ops.less, ops.less_equal):
        return None
    offset -= node.op is ops.less_equal  # It holds where the difference is below 0.
    if (down, across) == (-1, 1):
        return Bands((-offset,), np.array([True, False]))
    return Bands((offset + 1,), np.array([False, True])) if (down, across) == (1, -1) else None


def _as_ramp(form: Form) -> _Ramp | None:
    if isinstance(form, Bands):
        is_level = form.numbers.dtype == np.int64 and not form.edges
        form = _Ramp(0, 0, int(form.numbers[0])) if is_level else None
    # A ramp that starts far out may wrap around.
    return None if form and isinstance(form.offset, int) and abs(form.offset) > 2**32 else form
