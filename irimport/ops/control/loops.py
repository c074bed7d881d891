"""Loops that run a given number of times."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from irimport.core.folding import dims_of
from irimport.core.graph import CoreNode, Value, all_values
from irimport.core.op import CORE_OPS
from irimport.ir import Dim, Expr, dims
from irimport.ops.control.flow import repeat
from irimport.ops.control.specialization import new_first_axis
from irimport.ops.tensor.constants import constant
from irimport.ops.tensor.movement import reshape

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


def iteration_count(node: CoreNode) -> Dim | Value | None:
    """The limit of a `while` that counts its first state up from 0, as `loop` does."""

    def operands(value: Value | None, op: str) -> Sequence[Value | None]:
        producer = value.producer if value else None
        return producer.inputs if producer and producer.op is CORE_OPS[op] else (None, None)

    def dim(value: Value | None) -> Dim | None:
        content = dims_of(value) if value else None
        return None if content is None or content.ndim else content.item()

    body = node.params["body"]
    following, limit = operands(body.outputs[0], "less")
    index, step = operands(following, "add")
    if index is None or index not in body.inputs[:1] or following is not body.outputs[1]:
        return None
    if dim(node.inputs[1]) != 0 or dim(step) != 1:
        return None
    count, proceeds, inner = dim(limit), node.inputs[0], all_values(body)
    start, end = operands(proceeds, "less")
    if count is None:
        return limit if dim(start) == 0 and end is limit else None
    if isinstance(count, Expr) and count.symbols & {s for v in inner for s, _ in v.binds}:
        return None
    if proceeds is not None and proceeds.known is not None:
        enters = bool(proceeds.known) and dims.at_most(1, count)
    else:
        enters = (dim(start), dim(end)) == (0, count)
    return count if enters else None


def shape_without_iterations(joined: Value) -> list[Dim]:
    """The shape of a loop's joined pieces when there are none: 0 for each size that they bind."""
    unknown = {axis for _, axis in joined.binds}
    declared = enumerate(joined.shape if joined.has_rank else [0])
    return [0 if axis in unknown else dim for axis, dim in declared]
