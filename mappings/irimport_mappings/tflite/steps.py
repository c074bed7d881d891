"""Running a recurrent cell over time, and returning its state."""

from collections.abc import Callable, Sequence

from irimport import InvalidModelError, NodeContext, Value, ops


def over_time(
    cell: Callable[..., Sequence[Value]],
    x: Value,
    state: Sequence[Value],
    *,
    time_major: bool,
    reverse: bool = False,
) -> list[Value]:
    """The first part of the state at each step, and the last state. A matrix `x` is one step."""
    if x.rank == 2:
        after = cell(x, *state)
        return [after[0], *after]
    axis = 0 if time_major else 1
    count = x.shape[axis]

    def step(index: Value, *before: Value) -> list[Value]:
        after = cell(ops.gather(x, count - 1 - index if reverse else index, axis=axis), *before)
        after = [ops.reshape(new, shape=old.shape) for new, old in zip(after, before, strict=True)]
        return [*after, after[0]]

    *last, outputs = ops.loop(count, state, step)
    return [ops.move_axis(ops.flip(outputs, 0) if reverse else outputs, 0, axis), *last]


def with_state(node: NodeContext, outputs: Sequence[Value], state: Sequence[Value]) -> list[Value]:
    """A node's results: its own, and then the new contents of its variables."""
    if node.output_count not in (len(outputs), len(outputs) + len(state)):
        raise InvalidModelError(f"needs {len(outputs)} outputs, and variables for all of its state")
    return [*outputs, *state]


def both_ways(
    node: NodeContext, forward: Sequence[Value], backward: Sequence[Value], merge: bool
) -> list[Value]:
    """The results of a bidirectional node, from the output and the state of each direction."""
    outputs = [forward[0], backward[0]]
    return with_state(
        node, [ops.concat(*outputs, axis=-1)] if merge else outputs, [*forward[1:], *backward[1:]]
    )


def present(x: Value | None) -> Value | None:
    """Early files have an empty tensor in place of one that is absent."""
    return None if x is None or x.size == 0 else x
