"""A recurrent layer with all its directions, as frameworks have it."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.core.views import holds_only, viewed
from irimport.ir import TensorType, Type
from irimport.modules.layer_ops import layer_op
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite

_GATES = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "tanh": (0,), "relu": (0,)}
"""The core op's gates in the order that the layer has them."""


@layer_op
def recurrent(
    x: Value,
    hidden: Value | None,  # noqa: ARG001
    cell: Value | None,  # noqa: ARG001
    *weights: Value,
    kind: Literal["lstm", "gru", "tanh", "relu"],
    directions: int,
) -> tuple[Type, ...]:
    """A layer over `x` [steps, batch, features], from a state [directions, batch, size] or zeros.

    Each direction has its matrices for the input and the state, then both biases or neither. The
    gates are input, forget, cell, output, or reset, update, new. The results are the states of
    all steps with the directions side by side, then the last `hidden` and `cell`.
    """
    (steps, batch, _), size = x.shape, weights[1].shape[1]
    last = TensorType(x.dtype, (directions, batch, size))
    return TensorType(x.dtype, (steps, batch, directions * size)), *[last] * (1 + (kind == "lstm"))


@recurrent.decomposition
def _(
    x: Value, hidden: Value | None, cell: Value | None, *weights: Value, kind: Any, directions: int
) -> tuple[Value, ...]:
    order = [_GATES[kind].index(gate) for gate in range(len(_GATES[kind]))]
    op: Any = {"lstm": ops.lstm, "gru": ops.gru}.get(kind, ops.rnn)
    options = {"activation": kind} if op is ops.rnn else {}
    zeros = ops.full((x.shape[1], weights[1].shape[1]), 0, x.dtype)
    count, results = len(weights) // directions, []
    for way in range(directions):
        own = [_reordered(each, order) for each in weights[way * count :][:count]]
        given = (hidden, cell)[: 1 + (kind == "lstm")]
        state = [_direction(part, way) if part else zeros for part in given]
        results.append(op(x, *own[:2], *state, *own[2:], reverse=way == 1, **options))
    every, *last = zip(*results, strict=True)
    return ops.concat(*every, axis=2), *(ops.stack(parts, 0) for parts in last)


def weight_names(node: CoreNode) -> list[str]:
    """What checkpoints call the weights of a `recurrent` node."""
    ways = ["", "_reverse"][: node.params["directions"]]
    kinds = ["weight", "bias"][: len(node.inputs[3:]) // (2 * len(ways))]
    return [f"{kind}_{part}_l0{way}" for way in ways for kind in kinds for part in ("ih", "hh")]


def _direction(state: Value, way: int) -> Value:
    return ops.gather(state, ops.constant(way), axis=0)


def _reordered(stacked: Value, order: Sequence[int]) -> Value:
    size = stacked.shape[0] // len(order)
    return ops.concat(*(ops.narrow(stacked, 0, gate * size, size) for gate in order), axis=0)


def with_recurrent_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` with a `recurrent` for each layer that runs forward, and its reverse if any."""
    groups = _directions(all_nodes(graph))
    waiting: dict[CoreNode, Sequence[Value]] = {}

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node in waiting or node not in groups:
            return waiting.pop(node, None)
        later = set(new.graph.nodes[new.graph.nodes.index(node) :])
        operands = [[v and _in_advance(v, later, new) for v in n.inputs] for n in groups[node]]
        if not later.issuperset(groups[node]) or any(False in each for each in operands):
            return None
        kind = node.params.get("activation", node.op.name)
        waiting.update(zip(groups[node], _layer(kind, operands), strict=True))
        return waiting.pop(node)

    return rebuild(graph, visit) if groups else graph


def _directions(nodes: Sequence[CoreNode]) -> Mapping[CoreNode, Sequence[CoreNode]]:
    """For each node that runs forward: itself, and any that its source node runs backward."""
    alike = collections.defaultdict(list)
    for node in nodes:
        if node.op in (ops.lstm, ops.gru, ops.rnn) and node.inputs[-1] is None:
            types = tuple(value and value.type for value in node.inputs)
            source = node.sources or node
            alike[source, node.op, node.params.get("activation"), node.inputs[0], types].append(
                node
            )
    groups: dict[CoreNode, Sequence[CoreNode]] = {}
    for found in alike.values():
        is_pair = [node.params["reverse"] for node in found] == [False, True]
        groups |= {n: found if is_pair else [n] for n in found if not n.params["reverse"]}
    return groups


def _in_advance(value: Value, later: set[CoreNode], new: Rebuilder) -> Any:
    """The new `value` ahead of its node, if the `later` nodes behind it are views; else False."""
    node = value.producer
    if node not in later:
        return new[value]
    if not node.op.traits.view or len(node.inputs) != 1 or node.inputs[0] is None:
        return False
    operand = _in_advance(node.inputs[0], later, new)
    return operand and new.copy(node, [operand])[node.outputs.index(value)]


def _layer(kind: Any, directions: Sequence[Sequence[Any]]) -> list[list[Value]]:
    """The results of each core node, from the operands of each."""
    count, weights = 1 + (kind == "lstm"), []
    for _, weight, recurrence, *rest, _ in directions:
        biases = rest[count:]
        zeros = ops.full(weight.shape[:1], 0, weight.dtype)
        own = [weight, recurrence, *(bias or zeros for bias in biases if any(biases))]
        weights += [_reordered(each, _GATES[kind]) for each in own]
    parts = [[operands[3 + index] for operands in directions] for index in range(count)]
    starts_at_zero = all(holds_only(part, 0) for each in parts for part in each)
    hidden, cell, *_ = [*(None if starts_at_zero else _stacked(each) for each in parts), None]
    x, ways = directions[0][0], len(directions)
    every, *last = recurrent(x, hidden, cell, *weights, kind=kind, directions=ways)
    halves = ops.pieces(every, 2, [last[0].shape[2]] * ways)
    return [[halves[way], *(_direction(part, way) for part in last)] for way in range(ways)]


def _stacked(parts: Sequence[Value]) -> Value:
    """`parts` along a new first axis: the value that they were cut from, if there is one."""
    whole = viewed(parts[0])
    if whole.has_rank and whole.shape == (len(parts), *parts[0].shape):
        cuts = [part.producer and part.producer.inputs[0] for part in parts]
        if all(cut and _is_row(cut, whole, row) for row, cut in enumerate(cuts)):
            return whole
    return ops.stack(parts, 0)


def _is_row(cut: Value, whole: Value, row: int) -> bool:
    node = cut.producer
    if node is None or node.op is not ops.strided_slice or node.inputs[0] is not whole:
        return False
    return (node.params["axes"], node.params["starts"], node.params["sizes"]) == (
        (0,),
        (row,),
        (1,),
    )


_ALONG_NEW_AXIS = (call(ops.reshape, var(name), shape=var()) for name in ("first", "second"))


@rewrite(
    call(ops.transpose, call(ops.concat, *_ALONG_NEW_AXIS, axis=1), perm=(0, 2, 1, 3)).named("both")
)
def side_by_side(first: Value, second: Value, both: Value) -> Value | None:
    """The directions, stacked as ONNX has them and put side by side again."""
    node = first.producer
    if node is None or node.op is not ops.split or tuple(node.outputs) != (first, second):
        return None
    if node.params["axis"] != 2 or first.shape != (*both.shape[:2], both.shape[3]):
        return None
    return node.inputs[0] and ops.reshape(node.inputs[0], shape=both.shape)
