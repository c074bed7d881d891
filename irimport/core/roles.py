"""What the ops that read a stored tensor tell about it."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import attrs

from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_uses, operands_named
from irimport.core.op import CORE_OPS
from irimport.core.views import viewed
from irimport.ir import Role

_MOVING = ("cast", "gather", "concat")


def settle_roles(graph: CoreGraph) -> None:
    """Make buffers of the weights of a new graph that have no role yet, and are read as tables.

    This must come before decomposing, which hides that a weight holds angles or scales.
    """
    if not any(value.is_weight and value.provenance.role is None for value in graph.initializers):
        return
    for value in read_as_tables(graph):
        if value.provenance.role is None:
            value.provenance = attrs.evolve(value.provenance, role=Role.BUFFER)


def read_as_tables(graph: CoreGraph) -> Iterator[Value]:
    """The weights that ops read as statistics, scales or angles, or multiply with positions."""
    pending: list[Value | None] = []
    products = CORE_OPS["mul"], CORE_OPS["matmul"]
    for node in all_nodes(graph):
        if node.op.traits.buffers:
            pending += operands_named(node, node.op.traits.buffers)
        elif node.op in products:
            pending += _factors_of_positions(node)
    seen = set()
    while pending:
        if (value := pending.pop()) is None or value in seen:
            continue
        seen.add(value)
        if (producer := value.producer) and (
            producer.op.traits.view or producer.op.name in _MOVING
        ):
            pending += producer.inputs
        elif value.is_weight:
            yield value


def _factors_of_positions(node: CoreNode) -> list[Value]:
    """Rotary frequencies and ALiBi's slopes. One that was learned would have kept its key."""
    left, right = (viewed(value) for value in node.inputs if value)
    if not (left.is_weight or right.is_weight):
        return []
    x = node.inputs[0]
    if node.op.name == "matmul" and not (x and x.has_rank and x.shape[-1] == 1):
        return []
    pairs = (left, right), (right, left)
    return [a for a, b in pairs if a.is_weight and not a.provenance.key and _is_count(b)]


def _is_count(value: Value) -> bool:
    node = value.producer
    given = node.inputs[0] if node and node.op is CORE_OPS["cast"] else None
    return given is not None and given.dtype in INDEX_DTYPES


def operand_names(graph: CoreGraph) -> dict[Value, str]:
    """What the op that reads a value calls it, such as "mask", where that says something."""
    names: dict[Value, str] = {}
    uses = collections.Counter(all_uses(graph))
    for node in reversed(all_nodes(graph)):
        varying = [value for value in node.inputs if value is not None and value.known is None]
        is_same = node.op.traits.view or node.op.traits.elementwise
        if is_same and len(varying) == 1 and uses[varying[0]] == 1 and node.outputs[0] in names:
            names[varying[0]] = names[node.outputs[0]]
        for formal, value in zip(node.op.inputs, node.inputs, strict=False):
            if value is not None and len(formal.name) > 2:
                names.setdefault(value, formal.name)
    return names
