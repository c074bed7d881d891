"""Which nodes were layers in the first release of the tree, and what they held.

That release trained every float tensor but tables, and told nothing by a weight's name.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from typing import Any

from irimport import ops
from irimport.core.builder import stored
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_uses
from irimport.core.roles import read_as_tables
from irimport.ir import Provenance, Role
from irimport.modules.layers import NORMS, OWN_AFFINE, held_operands, own_affine, with_layer_ops
from irimport.modules.modes import active_batch_norm
from irimport.modules.weights import replaced
from irimport.passes.fusion.images import node_of
from irimport.passes.fusion.linear import BIASED, biased
from irimport.passes.rewrite.pattern import rewrite
from irimport.targets.torch.emulation import WORKING

_TABLE = re.compile(r"(.*[._/])?((cos|sin)_cached?(_\w+)?|inv_freq)")


def released_weights(graph: CoreGraph) -> Mapping[Value, Value]:
    """For each value that was a weight, the one that it was: equal ones were merged."""
    firsts: dict[int, Value] = {}
    uses = collections.Counter(all_uses(graph))
    for node in all_nodes(graph):  # In training mode, the running statistics were dropped.
        uses.subtract(
            node.inputs[3:] if node.op in (ops.batch_norm_training, active_batch_norm) else ()
        )
    weights = [
        value for value in graph.initializers if value.is_weight and value.shape and uses[value]
    ]
    for value in sorted(weights, key=lambda v: v.name != getattr(v.initializer, "name", "")):
        firsts.setdefault(id(value.initializer), value)
    return {value: firsts[id(value.initializer)] for value in weights}


def released_graph(graph: CoreGraph) -> CoreGraph:
    """`graph` with the weights of that release. The key of each is its name in the file."""
    merged = released_weights(graph)
    tables = {merged.get(value) for value in read_as_tables(graph)}
    own = {}
    for value in dict.fromkeys(merged.values()):
        role = Role.BUFFER if value in tables or _TABLE.fullmatch(value.name) else Role.PARAMETER
        own[value] = stored(value.initializer, value.name, Provenance(role, value.name))  # type: ignore[arg-type]
    numbers = (value for value in graph.initializers if value.is_weight and value not in merged)
    twins = {value: stored(value.initializer) for value in numbers}  # type: ignore[arg-type]
    graph = replaced(graph, twins | {value: own[first] for value, first in merged.items()})
    return with_layer_ops(graph, [rewrite(BIASED)(biased), _affine_of_groups])


@rewrite(OWN_AFFINE)
def _affine_of_groups(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    normalized: Value,
    factor: Value,
    shift: Value,
) -> Value | None:
    is_by_group = node_of(normalized).op is ops.group_norm
    return own_affine(x, scale, bias, normalized, factor, shift) if is_by_group else None


def released_layers(graph: CoreGraph) -> dict[CoreNode, Mapping[str, Value]]:
    """The layers of a `released_graph`, with their weights."""
    layers: dict[CoreNode, Mapping[str, Value]] = {}
    for node in all_nodes(graph):
        held = {} if node.op is ops.dropout_training else held_operands(node)
        if held and node.op is ops.conv_transpose and not _crops_itself(**node.params):
            held = {"weight": held["weight"]}  # The bias was added to what was left.
        if held is not None and _was_layer(node, held):
            layers[node] = held
    return layers


def _crops_itself(before: Any, after: Any, strides: Any, **_: Any) -> bool:
    rows = list(zip(before, after, strides, strict=True))
    is_fixed = all(isinstance(amount, int) for amount in (*before, *after))
    return is_fixed and all(low >= 0 and 0 <= low - high < stride for low, high, stride in rows)


def _was_layer(node: CoreNode, held: Mapping[str, Value]) -> bool:
    x, y = node.inputs[0], node.outputs[0]
    if x is None or not y.dtype.is_float or y.dtype in WORKING or not x.has_rank:
        return False
    for name, value in held.items():
        is_fixed = name.startswith("running") or node.op is ops.block_quantized_linear
        if not (value.initializer if is_fixed else value.role is Role.PARAMETER):
            return False
    if node.op in (ops.layer_norm, ops.rms_norm):
        shape = x.shape[node.params["axis"] :]
        return "weight" in held and all(value.shape == shape for value in held.values())
    if node.op in NORMS:
        channels, *image = x.shape[:0:-1] if node.params["channels_last"] else x.shape[1:]
        is_by_channel = len(held) == 2 and held["weight"].shape == (channels,)
        return is_by_channel and (set(image) > {1} or 1 not in image or channels != _groups(node))
    return y.dtype.bits > 16 or "kind" not in node.params


def _groups(norm: CoreNode) -> object:
    assert norm.inputs[1] is not None
    return norm.params.get("groups", norm.inputs[1].shape[0])
