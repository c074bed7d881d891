"""Putting back together the layers that exporters and rules take apart."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, Literal

from irimport import ops
from irimport.core.declaring import define
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import TensorType, Type
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.definition import Pass, with_graph
from irimport.passes.fusion.images import NORMALIZED, by_channel, node_of
from irimport.passes.rewrite.matching import call, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.rewriter import Rewriter
from irimport.targets.torch.kernels.recurrent import run_layer, runs_natively
from irimport.targets.torch.tracing import Operand, Traced


def is_all(value: Value | None, number: float) -> bool:
    """Whether `value` is made of a stored tensor that holds nothing but `number`."""
    while value is not None and (node := value.producer) and node.op.traits.view:
        value = node.inputs[0]
    stored = None if value is None else value.constant
    return stored is not None and bool((stored == number).all())


@rewrite(call(ops.add, call(ops.mul, NORMALIZED, var("factor")), var("shift")))
def _own_affine(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    normalized: Value,
    factor: Value,
    shift: Value,
) -> Value | None:
    """PyTorch exports GroupNorm with a 1 and a 0 for each group, and its own weights after it."""
    node = node_of(normalized)
    if node.op is not ops.group_norm or not (is_all(scale, 1) and is_all(bias, 0)):
        return None
    gain, offset = (by_channel(v, x, node.params["channels_last"]) for v in (factor, shift))
    return ops.group_norm(x, gain, offset, **node.params) if gain and offset else None


@define("torch")
def both_directions(
    x: Value, *operands: Value, cell: Literal["lstm", "gru", "tanh", "relu"]
) -> tuple[Type, ...]:
    """A recurrent layer and its reverse. The `operands` are those of each in turn.

    The results are the hidden states of every step for each, then the last states of each.
    """
    state = operands[2]
    every = TensorType(x.dtype, (x.shape[0], *state.shape))
    return every, every, *[state.type] * (4 if cell == "lstm" else 2)


def run_both_directions(x: Operand, *operands: Operand, cell: str) -> Sequence[Traced]:
    """The kernel of `both_directions`."""
    half = len(operands) // 2
    return run_layer(cell, x, [operands[:half], operands[half:]], reverse=False)


def _reverses(nodes: Sequence[CoreNode]) -> dict[CoreNode, CoreNode]:
    """For a layer that runs forward, the one that its source node runs backward beside it."""
    alike = collections.defaultdict(list)
    for node in nodes:
        if node.op in (ops.lstm, ops.gru, ops.rnn) and runs_natively(node):
            has_one_bias = (node.inputs[-2] is None) != (node.inputs[-3] is None)
            if node.sources and not has_one_bias:
                types = tuple(value and value.type for value in node.inputs)
                key = node.sources, node.op, node.params.get("activation"), node.inputs[0], types
                alike[key].append(node)
    pairs = (each for each in alike.values() if [n.params["reverse"] for n in each] == [0, 1])
    return {pair[0]: pair[1] for pair in pairs}


def _joined_directions(model: CoreModel) -> CoreModel:
    reverses = _reverses(all_nodes(model.graph))
    waiting: dict[CoreNode, Sequence[Value]] = {}

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value] | None:
        if node in waiting:
            return waiting.pop(node)
        if node not in reverses or reverses[node] not in new.graph.nodes:
            return None
        later = set(new.graph.nodes[new.graph.nodes.index(node) :])
        second = [_in_advance(v, later, new) for v in reverses[node].inputs[1:] if v is not None]
        if None in second:
            return None
        cell = node.params.get("activation", node.op.name)
        results = both_directions(*filter(None, new.operands(node)), *second, cell=cell)
        waiting[reverses[node]] = results[1::2]
        return results[::2]

    graph = remove_dead_code(rebuild(model.graph, visit)) if reverses else model.graph
    return with_graph(model, graph)


def _in_advance(value: Value, later: set[CoreNode], new: Rebuilder) -> Any:
    """The new `value` ahead of its node, if that and the `later` nodes behind it are views."""
    node = value.producer
    if node not in later:
        return new[value]
    if not node.op.traits.view or len(node.inputs) != 1 or node.inputs[0] is None:
        return None
    operand = _in_advance(node.inputs[0], later, new)
    return operand and new.copy(node, [operand])[node.outputs.index(value)]


def _restored(model: CoreModel) -> CoreModel:
    if any(node.op is ops.group_norm for node in all_nodes(model.graph)):
        model = with_graph(model, Rewriter(model.graph, [_own_affine]).rewritten())
    return _joined_directions(model)


RESTORE_LAYERS = Pass("restore_layers", _restored)
