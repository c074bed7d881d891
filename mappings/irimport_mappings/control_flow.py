"""Branches and loops."""

from irimport import Subgraph, Value, ops
from irimport_mappings.family import new_family

rules = new_family()


@rules.lower("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return ops.cond(condition, then_branch, else_branch)


@rules.lower("Loop")
def loop(limit: Value | None, proceed: Value | None, *state: Value, body: Subgraph) -> list[Value]:
    """Without a condition as an input, the one that the body returns does not end the loop."""
    count = limit and ops.reshape(limit, shape=())

    def goes_on(index: Value, flag: Value) -> Value:
        wanted = flag if proceed else ops.constant(True)
        return wanted & (index < count) if count else wanted

    def step(index: Value, flag: Value, *current: Value) -> list[Value]:
        flag, *results = body(index, flag, *current)
        flag = ops.reshape(flag, shape=())
        pieces = map(ops.new_first_axis, results[len(state) :])
        return [goes_on(index + 1, flag), index + 1, flag, *results[: len(state)], *pieces]

    start = ops.constant(0), ops.reshape(proceed or ops.constant(True), shape=())
    return list(ops.repeat(goes_on(*start), [*start, *state], step)[2:])
