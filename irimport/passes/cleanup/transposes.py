"""Merging the transposes that follow one another, or lie around elementwise ops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.passes.cleanup.broadcasts import is_elementwise
from irimport.passes.rewrite.expressions import Expression, Match, Origin, call, var
from irimport.passes.rewrite.pattern import rewrite

X = var("x")

_MAX_NODES = 8
"""No elementwise region is followed further, so that a long chain costs linear time."""


@rewrite(
    call(ops.transpose, call(ops.transpose, X, perm=var("first")), perm=var("second")), shared=True
)
def two_transposes(x: Value, first: Sequence[int], second: Sequence[int]) -> Value:
    """They make one, or none."""
    return ops.transpose(x, perm=[first[axis] for axis in second])


@attrs.frozen
class _OnTransposed(Expression):
    """Elementwise nodes that read only single elements, and values that are transposed alike.

    It captures the nodes, each after those that it reads, as `region`, and that order as `first`.
    """

    def matches(self, value: Any, match: Match) -> Iterator[Match]:
        nodes: list[CoreNode] = []
        perms = set()

        def is_inside(each: Value, depth: int) -> bool:
            node = each.producer
            if node in nodes or (each.has_rank and each.size == 1 and each is not value):
                return True
            if node is None or not each.has_rank or each.rank != value.rank or depth > _MAX_NODES:
                return False
            if node.op is ops.transpose:
                perms.add(node.params["perm"])
            elif len(nodes) > _MAX_NODES or not (
                is_elementwise(node.op) and all(is_inside(x, depth + 1) for x in node.inputs if x)
            ):
                return False
            nodes.append(node)
            return True

        if self.admits(value) and is_inside(value, 0) and len(perms) == 1:
            yield Match(
                {**match.captures, "region": nodes, "first": perms.pop()},
                (*match.nodes, *nodes),
                match.uses,
            )

    def admits(self, value: Any) -> bool:
        return value.producer is not None and is_elementwise(value.producer.op)

    def allows(self, origin: Origin) -> bool:
        return origin is not None and origin != "scalar" and is_elementwise(origin)

    @property
    def names(self) -> frozenset[str]:
        return frozenset({"region", "first"})


@rewrite(call(ops.transpose, _OnTransposed(), perm=var("second")))
def transposes_around(
    region: Sequence[CoreNode], first: Sequence[int], second: Sequence[int]
) -> Value:
    """A function of each element does not mind their order."""
    new: dict[Value | None, Any] = {}
    for node in region:
        operands = [new.get(x, x) for x in node.inputs]
        is_edge = node.op is ops.transpose
        new[node.outputs[0]] = node.inputs[0] if is_edge else node.op(*operands, **node.params)
    return ops.transpose(new[region[-1].outputs[0]], perm=[first[axis] for axis in second])


_STACK = call(ops.transpose, call(ops.reshape, X, shape=var()), perm=(0, 2, 1))


@rewrite(call(ops.reshape, _STACK.named("y"), shape=var("shape")))
def transposed_as_a_stack(x: Value, y: Value, shape: Sequence[Any]) -> Value | None:
    """Matrices are transposed just as well without their batch axes flattened first."""
    if len(shape) < 2 or shape[-2:] != y.shape[-2:]:
        return None
    return ops.move_axis(ops.reshape(x, shape=[*shape[:-2], shape[-1], shape[-2]]), -1, -2)


TRANSPOSES = (two_transposes, transposes_around, transposed_as_a_stack)
