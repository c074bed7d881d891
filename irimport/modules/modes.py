"""The layers of a model that was exported in training mode, which come in that mode."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Role, TensorType
from irimport.modules.layer_ops import layer_op


@layer_op
def active_dropout(x: Value, *, ratio: float) -> TensorType:  # noqa: ARG001
    """`dropout` in a layer that is in training mode until it is told otherwise."""
    return x.tensor_type


@active_dropout.decomposition
def _(x: Value, *, ratio: float) -> Value:
    return ops.dropout_training(x, ratio=ratio)[0]


@layer_op
def active_batch_norm(x: Value, *vectors: Value, epsilon: float, momentum: float) -> TensorType:  # noqa: ARG001
    """`batch_norm` in a layer that is in training mode until it is told otherwise."""
    return x.tensor_type


@active_batch_norm.decomposition
def _(x: Value, *vectors: Value, epsilon: float, momentum: float) -> Value:
    return ops.batch_norm_training(x, *vectors, epsilon=epsilon, momentum=momentum)


ACTIVE = (active_dropout, active_batch_norm)


def with_active_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` with one of `ACTIVE` for each node that is as in training by its layer's mode.

    Where nothing tells of an export in training mode, dropout is part of what the model computes,
    as in sampling, and is always on.
    """
    nodes = all_nodes(graph)
    norms = [node for node in nodes if node.op is ops.batch_norm_training]
    drops = [node for node in nodes if node.op is ops.dropout_training]
    if not (norms or drops):
        return graph
    uses = collections.Counter(all_uses(graph))
    uses.subtract(value for node in norms for value in node.inputs[3:])
    scopes = collections.Counter(node.scope for node in nodes)
    is_training = bool(norms) or any(node.scope and scopes[node.scope] == 1 for node in drops)
    active = {node for node in drops if is_training and not uses[node.outputs[1]]} | {
        node
        for node in norms
        if all(v and v.role is Role.BUFFER and not uses[v] for v in node.inputs[3:])
    }

    def visit(node: CoreNode, new: Rebuilder) -> Value | Sequence[Value] | None:
        if node not in active:
            return None
        if node.op is ops.batch_norm_training:
            return active_batch_norm(*new.operands(node), **node.params)
        y = active_dropout(*new.operands(node), **node.params)
        return y, y  # Nothing reads the mask.

    return rebuild(graph, visit) if active else graph
