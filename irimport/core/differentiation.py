"""Reverse-mode differentiation of a function that emits ops.

An op that has no derivative of its own is differentiated through its decomposition.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from irimport.core.builder import current_builder
from irimport.core.graph import CoreNode, Value
from irimport.core.op import CORE_OPS
from irimport.core.rebuild import Rebuilder
from irimport.ir import Dim, DType, TensorType
from irimport.ir.errors import UnsupportedError


@attrs.frozen
class Calculus:
    """What differentiation needs to know about the ops.

    Attributes:
        derivatives: By op name, each operand's share from the cotangent, the result, the operands
            and the parameters.
        summed_to: Adds a share up over the axes along which its operand was broadcast.
    """

    derivatives: Mapping[str, Callable[..., Sequence[Value | None]]]
    summed_to: Callable[[Value, Sequence[Dim]], Value]


def pull_back(
    calculus: Calculus,
    function: Callable[..., Sequence[Value]],
    xs: Sequence[Value],
    cotangents: Sequence[Value | None] | None,
) -> list[Value]:
    """The share of each of `xs` in `cotangents` of the results, which by default are ones."""
    builder = current_builder()
    # On stand-ins nothing is folded away, even where `xs` are constants or one and the same.
    graph = builder.trace(function, [x.type for x in xs])
    origin, forward = (builder.sources, builder.scope), Rebuilder(builder, None)
    ys = forward.inline(graph, xs)
    builder.sources, builder.scope = origin

    varying = set(graph.inputs)
    for node in graph.nodes:
        if not varying.isdisjoint(node.dependencies):
            varying.update(filter(_can_vary, node.outputs))
    totals: dict[Value, Value] = {}

    def add(old: Value, share: Value | None) -> None:
        if share is not None and old in varying:
            share = calculus.summed_to(share, forward[old].shape)
            totals[old] = totals[old] + share if old in totals else share

    seeds = cotangents or [_filled(y, 1) for y in ys]
    for output, seed in zip(graph.outputs, seeds, strict=True):
        add(output, seed)
    for node in reversed(graph.nodes):
        if any(output in totals for output in node.outputs):
            wanted = [i for i, operand in enumerate(node.inputs) if operand in varying]
            shares = _shares(calculus, node, forward, wanted, [totals.get(y) for y in node.outputs])
            for index, share in zip(wanted, shares, strict=True):
                add(node.inputs[index], share)  # type: ignore[arg-type]
    pairs = zip(graph.inputs, xs, strict=True)
    return [totals.get(old) or _filled(x, 0) for old, x in pairs]


def _can_vary(value: Value) -> bool:
    return not isinstance(value.type, TensorType) or not (
        value.dtype.is_integer or value.dtype is DType.BOOL
    )


def _shares(
    calculus: Calculus,
    node: CoreNode,
    forward: Rebuilder,
    wanted: Sequence[int],
    cotangents: Sequence[Value | None],
) -> Sequence[Value | None]:
    """What flows back through `node` to each of the operands at the positions `wanted`."""
    op, operands, params = node.op, forward.operands(node), forward.params(node)
    if op.full_name in calculus.derivatives:
        shares = calculus.derivatives[op.full_name](
            cotangents[0], forward[node.outputs[0]], *operands, **params
        )
        return [shares[index] for index in wanted]
    if op.decompose is None:
        raise UnsupportedError(f"there is no gradient through {op.full_name}")
    decompose = op.decompose

    def decomposed(*given: Value) -> Sequence[Value]:
        replaced = dict(zip(wanted, given, strict=True))
        parts = decompose(*(replaced.get(i, x) for i, x in enumerate(operands)), **params)
        pairs = zip(parts if op.signature.returns_tuple else [parts], node.outputs, strict=True)
        return [CORE_OPS["reshape"](part, shape=forward[old].shape) for part, old in pairs]

    return pull_back(calculus, decomposed, [operands[index] for index in wanted], cotangents)


def _filled(like: Value, number: int) -> Value:
    fill = current_builder().as_value(number, like.dtype)
    filled: Value = CORE_OPS["broadcast"](fill, shape=like.shape)
    return filled
