"""Taking out of a node what its layer of `torch.nn` cannot do, so that it can be that layer."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Dim, DType, TensorType
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.targets.torch.kernels.attention import nan_where_masked, plus_rows
from irimport.targets.torch.kernels.strides import needs_standard_strides, with_standard_strides
from irimport.targets.torch.kernels.windows import padded, pads_itself
from irimport.targets.torch.mixed_precision import narrow, rotary_table, wide_matmul, widen
from irimport.targets.torch.target import TORCH, torch_op

_NORMS = (ops.group_norm, ops.instance_norm)
_HANDING_ON = (
    *_NORMS,
    ops.batch_norm,
    ops.conv,
    ops.conv_transpose,
    ops.concat,
    ops.dropout,
    ops.resize,
    ops.stop_gradient,
)
"""The results of these lie in standard order if their operands do."""


@torch_op
def zero_pad(x: Value, *, before: Sequence[Dim], after: Sequence[Dim]) -> TensorType:
    """`x` with zeros around its spatial axes. A negative amount cuts."""
    sizes = map(sum, zip(x.shape[2:], before, after, strict=True))
    return TensorType(x.dtype, (*x.shape[:2], *sizes))


@torch_op
def standard_strides(x: Value) -> TensorType:
    """The images `x`, with their channels first in memory too."""
    return x.tensor_type


TORCH.implement(zero_pad, lambda x, before, after: padded(x, before, after))
TORCH.implement(standard_strides, lambda x: with_standard_strides(x, x.value))


KIN: Mapping[AnyOp, AnyOp] = {
    **dict.fromkeys([standard_strides, widen, narrow, rotary_table, plus_rows], ops.identity),
    wide_matmul: ops.matmul,
    **dict.fromkeys([zero_pad, nan_where_masked], ops.pad),
}
"""For an op of the torch targets, a core op whose sizes depend on each other in the same way."""


def _guarded_values(nodes: Sequence[CoreNode]) -> set[Value | None]:
    """The images that are put in standard order, so that none in another reaches a guarded node.

    Most kernels hand the order of their operands in memory on. A loop's state may have any.
    """
    starts: set[Value | None] = {v for node in nodes for sub in node.subgraphs for v in sub.inputs}
    reordered = set(starts)
    for node in nodes:
        reorders = node.op in (ops.transpose, ops.einsum) or node.params.get("channels_last")
        if reorders or node.subgraphs or not reordered.isdisjoint(node.inputs):
            reordered.update(node.outputs)
            hands_on = node.op.traits.elementwise or node.op in _HANDING_ON
            ends = (v for v in (*node.inputs, *node.outputs) if v and v in reordered)
            is_handed_on = hands_on and len({v.has_rank and v.rank for v in ends}) == 1
            starts.update(node.outputs if reorders or not is_handed_on else ())
    guarded = (n for n in nodes if needs_standard_strides(n) and not n.params["channels_last"])
    pending = [node.inputs[0] for node in guarded]
    found: set[Value | None] = set()
    while pending:
        if (value := pending.pop()) in reordered and value:
            reordered.remove(value)
            if value in starts:
                found.add(value)
            elif value.producer:
                pending += value.producer.inputs
    return found


def _magnitude(value: Value | None, depth: int = 16) -> float:
    """A bound on the elements of `value`, if they are stored numbers or sums of such."""
    if value is not None and value.initializer is not None and value.dtype.is_float:
        return float(np.abs(value.initializer.numpy()).max(initial=0))
    node = value and value.producer
    if not node or not depth:
        return math.inf
    if node.op.traits.view or node.op in (ops.gather, widen):
        return _magnitude(node.inputs[0], depth - 1)
    if node.op not in (ops.select, ops.add, ops.sub):
        return math.inf
    first, second = (_magnitude(each, depth - 1) for each in node.inputs[-2:])
    bound = np.maximum(first, second) if node.op is ops.select else first + second
    return float(bound) if bound <= DType.FLOAT32.finite_range[1] else math.inf


def _without_spare_nans(graph: CoreGraph) -> CoreGraph:
    """A mask that is finite, as a learned bias is, hides no row from attention."""
    masks = (node for node in all_nodes(graph) if node.op is nan_where_masked)
    spare = {node.outputs[0] for node in masks if _magnitude(node.inputs[0]) < math.inf}

    def visit(node: CoreNode, new: Rebuilder) -> Any:
        return new.operands(node)[0] if node.op is plus_rows and node.inputs[1] in spare else None

    return remove_dead_code(rebuild(graph, visit)) if spare else graph


def for_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` with nodes of their own for padding and for changes of layout."""
    nodes = all_nodes(graph := _without_spare_nans(graph))
    images = _guarded_values(nodes)

    def is_guarded(node: CoreNode) -> bool:
        return needs_standard_strides(node) and node.params["channels_last"]

    def is_padded(node: CoreNode) -> bool:
        window = (node.params.get(name) for name in ("dilations", "before", "after"))
        return node.op is ops.conv and not pads_itself(*node.inputs[:2], *window)  # type: ignore[arg-type]

    def is_moved(node: CoreNode) -> bool:
        return node.op in _NORMS and node.params["channels_last"]

    def visit(node: CoreNode, new: Rebuilder) -> Sequence[Value]:
        # The state of a loop has no node of its own to follow.
        olds = zip(node.inputs, new.operands(node), strict=True)
        operands = [standard_strides(x) if v in images and not x.producer else x for v, x in olds]
        results = [layer(node, new, *operands)] if node in changed else new.copy(node, operands)
        pairs = zip(node.outputs, results, strict=True)
        return [standard_strides(y) if old in images else y for old, y in pairs]

    def layer(node: CoreNode, new: Rebuilder, x: Value, *weights: Value) -> Any:
        params = new.params(node)
        if is_padded(node):
            x = zero_pad(x, before=params["before"], after=params["after"])
            params["before"] = params["after"] = [0] * (x.rank - 2)
        x = ops.move_axis(x, -1, 1) if is_moved(node) else x
        x = standard_strides(x) if is_guarded(node) else x
        y = node.op(x, *weights, **params | {"channels_last": False})
        return ops.move_axis(y, 1, -1) if is_moved(node) else y

    changed = {node for node in nodes if is_guarded(node) or is_padded(node) or is_moved(node)}
    return rebuild(graph, visit) if changed or images else graph
