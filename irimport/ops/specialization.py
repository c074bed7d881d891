"""Code for a rank, a length or an axis that is known only at run time: a branch for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from irimport import ops
from irimport.ir import Dim
from irimport.ops.core.graph import Value
from irimport.ops.core.inference import expect

__all__ = ["for_each_length", "for_each_rank", "new_first_axis", "switch"]

MAX_RANK = 8
"""The highest rank that a tensor of unknown rank may turn out to have."""


def switch(
    chosen: Dim, cases: Iterable[int], emit: Callable[[int], Iterable[Value]], what: str
) -> tuple[Value, ...]:
    """The results of `emit(chosen)`. At run time `what` must be one of `cases`."""
    options = sorted(cases)
    problem = f"{what} is not valid here"
    expect(bool(options), problem)

    def among(rest: Sequence[int]) -> tuple[Value, ...]:
        if len(rest) == 1:
            ops.require_equal(chosen, rest[0], problem)
            return tuple(emit(rest[0]))
        lower, upper = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        return ops.cond(ops.as_value(chosen) < upper[0], lambda: among(lower), lambda: among(upper))

    return among(options)


def for_each_length(vector: Value, emit: Callable[[Value], Iterable[Value]]) -> tuple[Value, ...]:
    """The results of `emit(vector)`, where `emit` sees a vector whose length is an int."""
    if isinstance(vector.size, int):
        return tuple(emit(vector))
    source = vector.producer
    shaped = source.inputs[0] if source and source.op is ops.shape_of else None
    # A list of pads has two entries for each axis.
    lengths = sorted(_possible_ranks(shaped)) if shaped else range(2 * MAX_RANK + 1)
    what = "the rank of an operand" if shaped else "the length of a list of dimensions"
    return switch(vector.size, lengths, lambda n: emit(ops.reshape(vector, shape=[n])), what)


def for_each_rank(x: Value, emit: Callable[[Value], Iterable[Value]]) -> tuple[Value, ...]:
    """The results of `emit(x)`, where `emit` sees a tensor whose rank is known."""
    if x.has_rank:
        return tuple(emit(x))
    return for_each_length(ops.shape_of(x), lambda s: emit(ops.reshape(x, shape=ops.as_dims(s))))


def new_first_axis(x: Value) -> Value:
    """`unsqueeze(x, 0)` for a tensor whose rank may be unknown."""
    return for_each_rank(x, lambda ranked: [ops.unsqueeze(ranked, 0)])[0]


def _possible_ranks(x: Value) -> set[int]:
    ranks: set[int] = set()
    pending = [x]
    while pending:
        value = pending.pop()
        if value.has_rank:
            ranks.add(value.rank)
        elif value.producer is not None and value.producer.op is ops.if_:
            position = value.producer.outputs.index(value)
            pending += [branch.outputs[position] for branch in value.producer.subgraphs]
        else:
            return ranks | set(range(MAX_RANK + 1))
    return ranks
