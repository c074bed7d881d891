"""Recurrent layers with all their directions, as frameworks have it."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.core.views import holds_only
from irimport.ir import TensorType, Type
from irimport.modules.layer_ops import layer_op
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite

_GATES = {"lstm": (0, 2, 3, 1), "gru": (1, 0, 2), "tanh": (0,), "relu": (0,)}
"""The core op's gates in the order that the layer has them."""
_MAX_ROWS = 256


@layer_op
def recurrent(
    x: Value,
    hidden: Value | None,  # noqa: ARG001
    cell: Value | None,  # noqa: ARG001
    *weights: Value,
    kind: Literal["lstm", "gru", "tanh", "relu"],
    directions: int,
    layers: int = 1,
    batch_first: bool = False,
    dropout: float = 0.0,  # noqa: ARG001
) -> tuple[Type, ...]:
    """A stack of layers over `x` [steps, batch, features], or [batch, steps, features].

    It starts from a state [layers * directions, batch, size], or from zeros. Each direction of each
    layer has its matrices for the input and the state, then both biases or neither. The gates are
    input, forget, cell, output, or reset, update, new. The results are the last layer's states of
    all steps with the directions side by side, then the last `hidden` and `cell`. Training drops
    the share `dropout` of what one layer hands to the next.
    """
    size = weights[1].shape[1]
    every = TensorType(x.dtype, (*x.shape[:2], directions * size))
    last = TensorType(x.dtype, (layers * directions, x.shape[0 if batch_first else 1], size))
    return every, *[last] * (1 + (kind == "lstm"))


@recurrent.decomposition
def _(x: Value, *operands: Any, kind: Any, directions: int, **stack: Any) -> tuple[Value, ...]:
    order = [_GATES[kind].index(gate) for gate in range(len(_GATES[kind]))]
    op: Any = {"lstm": ops.lstm, "gru": ops.gru}.get(kind, ops.rnn)
    options = {"activation": kind} if op is ops.rnn else {}
    given, weights = operands[: 1 + (kind == "lstm")], operands[2:]
    x = ops.move_axis(x, 0, 1) if stack["batch_first"] else x
    zeros = ops.full((x.shape[1], weights[1].shape[1]), 0, x.dtype)
    count, results = len(weights) // (stack["layers"] * directions), list[Sequence[Value]]()
    for layer in range(stack["layers"]):
        x = ops.dropout(x, ratio=stack["dropout"]) if layer and stack["dropout"] else x
        for way in range(directions):
            own = [_reordered(each, order) for each in weights[len(results) * count :][:count]]
            state = [_direction(part, len(results)) if part else zeros for part in given]
            results.append(op(x, *own[:2], *state, *own[2:], reverse=way == 1, **options))
        x = ops.concat(*(each[0] for each in results[-directions:]), axis=2)
    _, *last = zip(*results, strict=True)
    x = ops.move_axis(x, 0, 1) if stack["batch_first"] else x
    return x, *(ops.stack(parts, 0) for parts in last)


def weight_names(node: CoreNode) -> list[str]:
    """What checkpoints call the weights of a `recurrent` node."""
    ways = ["", "_reverse"][: node.params["directions"]]
    ends = [f"l{layer}{way}" for layer in range(node.params["layers"]) for way in ways]
    kinds = ["weight", "bias"][: len(node.inputs[3:]) // (2 * len(ends))]
    return [f"{kind}_{part}_{end}" for end in ends for kind in kinds for part in ("ih", "hh")]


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
        operands = [[v and in_advance(v, later, new) for v in n.inputs] for n in groups[node]]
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


def in_advance(value: Value, later: set[CoreNode], new: Rebuilder, depth: int = 12) -> Any:
    """The new `value` ahead of its node, if the `later` nodes behind it only move; else False."""
    node = value.producer
    if node not in later:
        return new[value]
    if not (node.op.traits.view or node.op in (ops.concat, ops.gather)) or not depth:
        return False
    operands = [each and in_advance(each, later, new, depth - 1) for each in node.inputs]
    return all(operands) and new.copy(node, operands)[node.outputs.index(value)]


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
    hidden, cell, *_ = [*(None if starts_at_zero else ops.stack(each, 0) for each in parts), None]
    x, ways = directions[0][0], len(directions)
    every, *last = recurrent(x, hidden, cell, *weights, kind=kind, directions=ways)
    halves = ops.pieces(every, 2, [last[0].shape[2]] * ways)
    return [[halves[way], *(_direction(part, way) for part in last)] for way in range(ways)]


def rejoined(graph: CoreGraph) -> CoreGraph:
    """`graph` with a state in place of its own rows, where those are stacked again in order."""

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        result = node.outputs[0] if node.op in (ops.concat, ops.reshape) else None
        if result is None or not (rows := _rows(result)):
            return None
        whole = rows[0][0]
        is_whole = whole is not result and whole.type == result.type
        return new[whole] if is_whole and rows == [(whole, i) for i in range(len(rows))] else None

    return rebuild(graph, visit)


def _rows(value: Value | None, depth: int = 8) -> list[tuple[Value, int]]:
    """Where each [batch, size] of a state is from. A matrix counts as a state of one row."""
    if value is None or not value.has_rank or value.rank not in (2, 3):
        return []
    count, node = value.shape[0] if value.rank == 3 else 1, value.producer
    if not isinstance(count, int) or count > _MAX_ROWS:
        return []
    rows: list[tuple[Value, int]] = []
    x = node.inputs[0] if node and node.inputs else None
    if node and x and depth and x.has_rank and x.shape[-2:] == value.shape[-2:]:
        if node.op is ops.concat and node.params["axis"] == 0:
            rows = [row for part in node.inputs for row in _rows(part, depth - 1)]
        elif node.op is ops.reshape:
            rows = _rows(x, depth - 1)
        elif x.rank == 3 and (start := _first_row(node, value)) is not None:
            rows = _rows(x, depth - 1)[start:][:count]
    return rows if len(rows) == count else [(value, row) for row in range(count)]


def _first_row(node: CoreNode, value: Value) -> int | None:
    """Where `value` begins, if `node` takes consecutive rows."""
    params, index = node.params, node.inputs[-1]
    if node.op is ops.strided_slice and (params["axes"], params["steps"]) == ((0,), (1,)):
        return start if isinstance(start := params["starts"][0], int) else None
    if node.op is ops.split and params["axis"] == 0:
        return sum(each.shape[0] for each in node.outputs[: node.outputs.index(value)])  # type: ignore[return-value]
    if node.op is ops.gather and params["axis"] == 0 and index and index.known is not None:
        return None if index.rank else int(index.known)
    return None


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
