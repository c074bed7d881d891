"""Matching a product of floats, however its factors are ordered and grouped."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.passes.rewrite.expressions import (
    Expression,
    Match,
    Origin,
    match_each,
    parts_among,
    scalar_of,
)

_MULTIPLYING = frozenset({ops.mul, ops.div, ops.power})

_MAX_NODES = 6
"""No product is followed further, so that a long chain of them costs linear time."""


def product(*factors: Expression, over: Expression | None = None, times: str = "") -> Expression:
    """`factors` multiplied, and divided by `over`. A square or a cube counts as equal factors.

    With `times`, any constant factors and divisors may stand among them, and their product is
    captured under that name. Without, that product must be 1.
    """
    return _Product(factors, () if over is None else (over,), times)


@attrs.define
class _Factors:
    """A value written as `coefficient * product(above) / product(below)`, by way of `nodes`."""

    coefficient: float = 1.0
    above: list[Value] = attrs.field(factory=list)
    below: list[Value] = attrs.field(factory=list)
    nodes: list[CoreNode] = attrs.field(factory=list)


@attrs.frozen
class _Product(Expression):
    above: Sequence[Expression]
    below: Sequence[Expression]
    times: str
    _factor_count: int = attrs.field(init=False)
    _landmarks: Sequence[Expression] = attrs.field(init=False)

    @_factor_count.default
    def _count(self) -> int:
        return len(self.above) + len(self.below)

    @_landmarks.default
    def _computed_factors(self) -> Sequence[Expression]:
        return [part for part in (*self.below, *self.above) if part.roots]

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        if value is None:
            return
        found = self._factors(value, match)
        if (len(found.above), len(found.below)) != (len(self.above), len(self.below)):
            return
        if not (0 < abs(found.coefficient) < math.inf if self.times else found.coefficient == 1):
            return
        for scaled in match.covering(*found.nodes).capturing(self.times, found.coefficient):
            for order in dict.fromkeys(itertools.permutations(found.above)):
                yield from match_each([*self.below, *self.above], [*found.below, *order], scaled)

    def _factors(self, value: Value, match: Match) -> _Factors:
        """Take `value` apart as far as there is room, and as nothing else reads the parts."""
        found, pending = _Factors(), [value]
        while pending:
            factor = pending.pop()
            node = factor.producer
            is_root = factor is value and not match.nodes
            room = self._factor_count - len(found.above) - len(found.below) - len(pending)
            if (
                node is not None
                and node.op in _MULTIPLYING
                and (is_root or match.uses.get(factor) == 1)
                and len(found.nodes) < _MAX_NODES
                and factor.dtype.is_float
                and factor.has_rank
                and _take_apart(node, room, found, pending)
            ):
                found.nodes.append(node)
            else:
                found.above.append(factor)
        return found

    def admits(self, value: Any) -> bool:
        if not self._landmarks:
            return True
        landmark, pending = self._landmarks[0], [value]
        for index, factor in enumerate(pending):
            if landmark.admits(factor):
                return True
            node = None if factor is None else factor.producer
            if node is not None and node.op in _MULTIPLYING and index <= 2 * _MAX_NODES:
                pending += node.inputs
        return False

    def allows_operands(self, op: AnyOp, origins: Sequence[Origin]) -> bool:
        if not self._landmarks or self._landmarks[0].allows(op):
            return True
        return any(o in _MULTIPLYING or self._landmarks[0].allows(o) for o in origins)

    def is_possible(self, among: Collection[AnyOp]) -> bool:
        return all(part.is_possible(among) for part in self._landmarks)

    @property
    def roots(self) -> frozenset[AnyOp] | None:
        if self._factor_count > 1:
            return _MULTIPLYING
        alone = [*self.above, *self.below][0].roots
        return alone and alone | _MULTIPLYING

    @property
    def names(self) -> frozenset[str]:
        return frozenset({self.times}).union(*(part.names for part in (*self.above, *self.below)))

    @property
    def _size(self) -> int:
        inside = sum(part._size for part in (*self.above, *self.below))
        return inside + self._factor_count - 1 + bool(self.times)

    def _parts(self) -> Iterator[tuple[Expression, frozenset[AnyOp]]]:
        if self.roots:  # Some of the factors are a product too.
            yield self, _MULTIPLYING
        yield from parts_among([*self.above, *self.below], _MULTIPLYING)


def _take_apart(node: CoreNode, room: int, found: _Factors, pending: list[Value]) -> bool:
    """Put the operands of `node` in place of its result, if they make at most `room` factors."""
    left, right = node.inputs
    assert left is not None and right is not None
    # A constant of a higher rank would shift the axes of the factor beside it.
    first = scalar_of(left) if left.rank <= right.rank else None
    second = scalar_of(right) if right.rank <= left.rank else None
    if node.op is ops.power:
        if second not in (2, 3) or second > room:
            return False
        found.above += [left] * int(second)
    elif second is not None and second != 0:
        found.coefficient *= second if node.op is ops.mul else 1 / second
        pending.append(left)
    elif first is not None:
        found.coefficient *= first
        (pending if node.op is ops.mul else found.below).append(right)
    elif room >= 2:
        pending.append(left)
        (pending if node.op is ops.mul else found.below).append(right)
    else:
        return False
    return True
