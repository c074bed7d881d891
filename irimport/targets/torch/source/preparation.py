"""Taking out of a node what its layer of `torch.nn` cannot do, so that it can be that layer."""

from __future__ import annotations

from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Dim, TensorType
from irimport.targets.torch.kernels.strides import needs_standard_strides, with_standard_strides
from irimport.targets.torch.kernels.windows import padded, pads_itself
from irimport.targets.torch.target import TORCH, torch_op

_NORMS = (ops.group_norm, ops.instance_norm)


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


def for_layers(graph: CoreGraph) -> CoreGraph:
    """`graph` with nodes of their own for padding and for changes of layout."""
    nodes = all_nodes(graph)
    # Most kernels hand the order of their operands in memory on. A loop's state may have any.
    reordered = {value for node in nodes for each in node.subgraphs for value in each.inputs}
    for node in nodes:
        reorders = node.op in (ops.transpose, ops.einsum) or node.params.get("channels_last")
        if reorders or node.subgraphs or not reordered.isdisjoint(node.inputs):
            reordered.update(node.outputs)

    def is_guarded(node: CoreNode) -> bool:
        is_last = node.params.get("channels_last")
        return needs_standard_strides(node) and bool(is_last or node.inputs[0] in reordered)

    def is_padded(node: CoreNode) -> bool:
        window = (node.params.get(name) for name in ("dilations", "before", "after"))
        return node.op is ops.conv and not pads_itself(*node.inputs[:2], *window)  # type: ignore[arg-type]

    def is_moved(node: CoreNode) -> bool:
        return node.op in _NORMS and node.params["channels_last"]

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if node not in changed:
            return None
        (x, *weights), params = new.operands(node), new.params(node)
        if is_padded(node):
            x = zero_pad(x, before=params["before"], after=params["after"])
            params["before"] = params["after"] = [0] * (x.rank - 2)
        x = ops.move_axis(x, -1, 1) if is_moved(node) else x
        x = standard_strides(x) if is_guarded(node) else x
        y = node.op(x, *weights, **params | {"channels_last": False})
        return ops.move_axis(y, 1, -1) if is_moved(node) else y

    changed = {node for node in nodes if is_guarded(node) or is_padded(node) or is_moved(node)}
    return rebuild(graph, visit) if changed else graph
