"""Proving that computed indices rise by a fixed step along each axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import numpy as np

from irimport.core.graph import CoreNode, Value
from irimport.core.op import CORE_OPS
from irimport.ir import Array, Dim, DType, dims

_MAX_VISITS = 96
_MAX_ELEMENTS_READ = 2**20
_FAR = 2**40
"""Constants beyond this might wrap around on the way."""


@attrs.frozen
class Progression:
    """An int64 tensor that holds `offset + sum(steps[axis] * position[axis])`.

    The step of an axis of size 1 is 0.
    """

    shape: tuple[Dim, ...]
    steps: tuple[Dim, ...]
    offset: Dim = 0

    def at_least(self, number: int) -> bool:
        """Whether provably no element is below `number`."""
        return dims.at_most(number, self.offset) and all(dims.at_most(0, s) for s in self.steps)

    def scaled(self, factor: Dim, shift: Dim = 0) -> Progression:
        """This times `factor`, plus `shift`."""
        steps = tuple(step * factor for step in self.steps)
        return Progression(self.shape, steps, self.offset * factor + shift)

    def runs(self) -> list[tuple[Dim, Dim]]:
        """The size and step of each axis but those of size 1, with axes that run on joined."""
        runs: list[tuple[Dim, Dim]] = []
        for size, step in zip(self.shape, self.steps, strict=True):
            if size != 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == size * step else 1
                runs.append((outer * size, step))
        return runs


class Block(NamedTuple):
    """With an axis seen as a matrix [height, width], `count` columns of its first `rows`."""

    height: Dim
    width: Dim
    rows: Dim
    start: Dim
    count: Dim  # type: ignore[assignment]
    stays_in_rows: bool
    """Whether no index runs on into the next row, in a graph that does not fail."""

    @property
    def is_whole(self) -> bool:
        """Whether it is all of the matrix."""
        return (self.rows, self.start, self.count) == (self.height, 0, self.width)

    @property
    def fits_width(self) -> bool:
        """Whether the columns provably lie inside the matrix."""
        return dims.at_most(0, self.start) and dims.at_most(self.start + self.count, self.width)


def block_of(indices: Value, length: Dim, *, may_repeat: bool = False) -> Block | None:
    """What `indices` select of an axis of `length`, in order. They may be broadcast if asked."""
    prover = _Prover()
    found = prover.of(indices)
    if (found := found and _from_start(found, length)) is None:
        return None
    runs = [run for run in found.runs() if run[1] != 0 or not may_repeat]
    count = runs.pop()[0] if runs and runs[-1][1] == 1 else 1
    rows, width = runs.pop() if runs else (1, length)
    last = next((size for size in reversed(found.shape) if size != 1), 0)
    is_one_run = rows == 1 and found.offset == 0 and last not in (0, count)
    if is_one_run and count % last == length % last == 0:  # Whole rows are plainer as such.
        rows, width, count = count // last, last, last
    if runs or width == 0 or (height := length // width) * width != length:
        return None
    end = found.offset + count
    # From the last row, an index can only run out of the tensor.
    stays = rows == height or dims.at_most(end, width) or (end, width) in prover.lookups
    return Block(height, width, rows, found.offset, count, stays)


def is_progression(value: Value) -> bool:
    """Whether `value` provably is one."""
    return _Prover().of(value) is not None


def difference(x: Value, y: Value, shape: Sequence[Dim]) -> Progression | None:
    """`x - y`, of `shape`."""
    prover = _Prover()
    return _combined("sub", prover.broadcast(x, shape), prover.broadcast(y, shape))


def sliced_operand(node: CoreNode) -> Value | None:
    """The operand of a concat that a `strided_slice` takes out of it again, if it does."""
    whole = node.inputs[0] and node.inputs[0].producer
    if not whole or whole.op is not CORE_OPS["concat"]:
        return None
    axis, params = whole.params["axis"], node.params
    if (params["axes"], params["steps"]) != ((axis,), (1,)):
        return None
    pieces = [piece for piece in whole.inputs if piece is not None]
    lengths = [piece.shape[axis] for piece in pieces]
    places = zip(itertools.accumulate(lengths, initial=0), lengths, pieces, strict=False)
    wanted = [*params["starts"], *params["sizes"]]
    return next((piece for *place, piece in places if place == wanted), None)


def _made(shape: Sequence[Dim], steps: Sequence[Dim], offset: Dim) -> Progression | None:
    if any(isinstance(number, int) and abs(number) > _FAR for number in (*steps, offset)):
        return None
    kept = (0 if size == 1 else step for size, step in zip(shape, steps, strict=True))
    return Progression(tuple(shape), tuple(kept), offset)


class _Prover:
    def __init__(self) -> None:
        self.lookups: set[tuple[Dim, Dim]] = set()  # So many elements are read of so many.
        self._visits = 0

    def of(self, value: Value) -> Progression | None:
        """That of `value`."""
        self._visits += 1
        node = value.producer
        if self._visits > _MAX_VISITS or value.dtype is not DType.INT64 or not value.has_rank:
            return None
        if value.known is not None or value.initializer is not None:
            return _read(value)
        if value.symbolic is not None:
            is_one = value.symbolic.size == 1
            return _made(value.shape, [0] * value.rank, value.symbolic.item()) if is_one else None
        return None if node is None or len(node.outputs) > 1 else self._result(node, value.shape)

    def broadcast(self, value: Value, shape: Sequence[Dim]) -> Progression | None:
        """That of `value` once it is broadcast to `shape`."""
        if (found := self.of(value)) is None:
            return None
        extra = len(shape) - value.rank
        axes = zip(found.shape, shape[extra:], found.steps, strict=True)
        if any(have != want and step != 0 for have, want, step in axes):
            return None  # Only the run will tell whether that axis is repeated.
        return _made(shape, (0,) * extra + found.steps, found.offset)

    def _result(self, node: CoreNode, shape: Sequence[Dim]) -> Progression | None:
        op, operands = node.op.full_name, [each for each in node.inputs if each is not None]
        if op == "iota":
            return _made(shape, [1], 0)
        if op == "broadcast":
            return self.broadcast(operands[0], shape)
        if op == "strided_slice":
            piece = sliced_operand(node)
            return None if piece is None else self.broadcast(piece, shape)
        if op in ("add", "sub", "mul"):
            first = self.broadcast(operands[0], shape)
            return first and _combined(op, first, self.broadcast(operands[1], shape))
        if op not in ("reshape", "gather") or (x := self.of(operands[0])) is None:
            return None
        if op == "reshape":
            return _reshaped(x, shape)
        indices = self.of(operands[1]) if len(x.shape) == 1 else None
        if (indices := indices and _from_start(indices, x.shape[0])) is None:
            return None
        for size, step in zip(indices.shape, indices.steps, strict=True):
            if step == 1:
                self.lookups.add((indices.offset + size, x.shape[0]))
        found = indices.scaled(x.steps[0], x.offset)
        return _made(shape, found.steps, found.offset)


def _from_start(indices: Progression, length: Dim) -> Progression | None:
    """`indices` into an axis of `length`, counted from its start, if they have one known sign."""
    if indices.at_least(0):
        return indices
    return indices.scaled(1, length) if indices.scaled(-1).at_least(1) else None


def _read(value: Value) -> Progression | None:
    size = value.size
    if not isinstance(size, int) or not 0 < size <= _MAX_ELEMENTS_READ:
        return None
    array: Array = value.constant  # type: ignore[assignment]
    origin = (0,) * array.ndim
    first = int(array[origin])
    steps = [
        int(array[(*origin[:axis], min(length - 1, 1), *origin[axis + 1 :])]) - first
        for axis, length in enumerate(array.shape)
    ]
    if (found := _made(array.shape, steps, first)) is None:
        return None
    positions: Sequence[Array] = np.indices(array.shape, sparse=True)
    return found if (array == sum(map(np.multiply, steps, positions), first)).all() else None


def _combined(op: str, x: Progression | None, y: Progression | None) -> Progression | None:
    if x is None or y is None:
        return None
    if op == "mul":
        x, y = (x, y) if all(step == 0 for step in y.steps) else (y, x)
        if any(step != 0 for step in y.steps):
            return None
        total = x.scaled(y.offset)
        return _made(total.shape, total.steps, total.offset)
    y = y.scaled(-1) if op == "sub" else y
    steps = [a + b for a, b in zip(x.steps, y.steps, strict=True)]
    return _made(x.shape, steps, x.offset + y.offset)


def _reshaped(x: Progression, shape: Sequence[Dim]) -> Progression | None:
    """Each new axis must lie within one run."""
    runs, steps = x.runs(), list[Dim]()
    for size in reversed(shape):
        if size == 1:
            steps.append(0)
            continue
        if not runs or size == 0:
            return None
        length, step = runs.pop()
        if (rest := length // size) * size != length:
            return None
        steps.append(step)
        runs += [(rest, step * size)] * (rest != 1)
    return None if runs else _made(shape, steps[::-1], x.offset)
