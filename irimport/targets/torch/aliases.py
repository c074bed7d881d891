"""Copying the outputs that would share memory with an input, a weight or each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.core.op import Tier
from irimport.ir import TensorType
from irimport.modules.layer_ops import layer_op
from irimport.modules.modes import active_dropout
from irimport.targets.torch.mixed_precision import narrow, widen
from irimport.targets.torch.recorder import Traced, call

_MAY_RETURN_OPERAND = {ops.cast, ops.bitcast, ops.dropout, ops.einsum, ops.pad, ops.read_dims}
_MAY_RETURN_OPERAND |= {ops.stop_gradient, ops.dropout_training, active_dropout, widen, narrow}


def _may_be_view(node: CoreNode) -> bool:
    if node.op is ops.gather:
        return not any(indices and indices.has_rank and indices.rank for indices in node.inputs[1:])
    return node.op.traits.view or node.op in _MAY_RETURN_OPERAND


def _owner(value: Value | None) -> CoreNode | None:
    """The node whose new memory `value` lies in, each element apart; None if that is not sure."""
    while value is not None and (node := value.producer) is not None:
        is_foreign = node.op.tier is Tier.CUSTOM and node.op.domain not in (
            "torch",
            layer_op.domain,
        )
        has_containers = any(
            v and not isinstance(v.type, TensorType) for v in (*node.inputs, value)
        )
        if is_foreign or has_containers or node.subgraphs or node.op is ops.broadcast:
            return None
        if not _may_be_view(node):
            return node
        value = node.inputs[0]
    return None


def cloned(held: Any) -> Any:
    """A sequence or an optional with a copy of each tensor in it."""
    if isinstance(held, list):
        return [cloned(item) for item in held]
    return held.clone() if isinstance(held, torch.Tensor) else held


def owning_memory(outputs: Sequence[Value], proxies: Sequence[Traced]) -> list[Traced]:
    """The proxies of a model's `outputs`, with a copy of each that may share its memory."""
    taken: set[object] = set()
    results = []
    for value, proxy in zip(outputs, proxies, strict=True):
        node = _owner(value)
        # The results of one call lie apart, unless they are views of it.
        place = value if node is value.producer else node
        if node is None or place in taken or (place is node and not taken.isdisjoint(node.outputs)):
            proxy = proxy.clone() if isinstance(value.type, TensorType) else call(cloned, proxy)
        else:
            taken.update([place, *(node.outputs if place is node else ())])
        results.append(proxy)
    return results
