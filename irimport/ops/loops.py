"""Loops that run a given number of times."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irimport.core.graph import Value
from irimport.ir import Dim, dims
from irimport.ops.constants import constant
from irimport.ops.control import repeat
from irimport.ops.layout import reshape
from irimport.ops.specialization import new_first_axis

__all__ = ["loop"]


def loop(count: Dim, state: Sequence[Value], body: Callable[..., Sequence[Value]]) -> list[Value]:
    """Run `body(index, *state)` `count` times. It returns the next state, then values to stack.

    The results are the last state, then each of those values stacked along a new axis 0.
    """

    def step(index: Value, *current: Value) -> list[Value]:
        results = body(index, *current)
        pieces = [new_first_axis(value) for value in results[len(state) :]]
        return [index + 1 < count, index + 1, *results[: len(state)], *pieces]

    def counted(stacked: Value) -> Value:
        if not stacked.has_rank:
            return stacked
        return reshape(stacked, shape=(dims.maximum(count, 0), *stacked.shape[1:]))

    zero = constant(0)
    _, *results = repeat(zero < count, [zero, *state], step)
    return [*results[: len(state)], *map(counted, results[len(state) :])]
