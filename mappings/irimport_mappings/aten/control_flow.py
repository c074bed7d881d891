"""Branches and loops. A subgraph gets all that it reads as its inputs."""

from collections.abc import Sequence

from irimport import RuleSet, Subgraph, Value, ops
from irimport_mappings.aten.promotion import truth

rules = RuleSet("pt2")


@rules.lower("higher_order::cond")
def cond(flag: Value, *operands: Value, then: Subgraph, otherwise: Subgraph) -> Sequence[Value]:
    return ops.cond(truth(flag), lambda: then(*operands), lambda: otherwise(*operands))


@rules.lower("higher_order::while_loop")
def while_loop(
    *inputs: Value, test: Subgraph, body: Subgraph, list_lengths: Sequence[int]
) -> Sequence[Value]:
    start, others = inputs[: list_lengths[0]], inputs[list_lengths[0] :]

    def proceeds(state: Sequence[Value]) -> Value:
        return ops.reshape(truth(*test(*state, *others)), shape=())

    def step(*state: Value) -> list[Value]:
        following = body(*state, *others)
        return [proceeds(following), *following]

    return ops.repeat(proceeds(start), start, step)


@rules.lower("higher_order::scan")
def scan(*inputs: Value, body: Subgraph, list_lengths: Sequence[int]) -> list[Value]:
    carried, scanned, _ = list_lengths
    xs, others = inputs[carried:][:scanned], inputs[carried + scanned :]

    def step(index: Value, *state: Value) -> Sequence[Value]:
        return body(*state, *(ops.gather(x, index, axis=0) for x in xs), *others)

    return ops.loop(xs[0].shape[0], inputs[:carried], step)


@rules.lower("higher_order::map_impl")
def map_(*inputs: Value, body: Subgraph, list_lengths: Sequence[int]) -> list[Value]:
    return scan(*inputs, body=body, list_lengths=[0, *list_lengths])
