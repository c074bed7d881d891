"""Telling whether the core nodes of one source node would be written as more than one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.formats.onnx.export.model import writer_of
from irimport.formats.onnx.export.table import operand
from irimport.formats.onnx.export.writers.movement import beside, fixed_reshape
from irimport.formats.onnx.export.writers.slices import bounds_by_axis
from irimport.formats.onnx.export.writers.windows import padding
from irimport.ir import Dim, Expr
from irimport.passes.cleanup.indices import gathered_block, scattered_block


def grows(nodes: Sequence[CoreNode], operands: Sequence[Value | None], opset: int) -> bool:
    """Whether `nodes` are several, or need sizes that the source node was not given."""
    nodes = [node for node in nodes if node.op is not ops.from_dims]
    if len(nodes) != 1:
        # A slice takes the place of the nodes that compute its indices too.
        return bool(nodes) and not any(map(_is_slice, _last_lookup(nodes)))
    (node,) = nodes
    if writer_of(node, opset) is None:
        return True
    given = {
        dim for v in operands if v is not None and v.symbolic is not None for dim in v.symbolic.flat
    }
    if given and node.op is ops.reshape and operand(node).has_rank:
        given.update(operand(node).shape)
    return any(isinstance(dim, Expr) and dim not in given for dim in _computed_sizes(node))


def _last_lookup(nodes: Sequence[CoreNode]) -> Sequence[CoreNode]:
    """Those before it only work on its indices."""
    return [node for node in nodes if node.op in (ops.gather, ops.scatter)][-1:]


def _is_slice(node: CoreNode) -> bool:
    if node.op is ops.scatter:
        return scattered_block(operand(node), operand(node, 1)) is not None
    return gathered_block(operand(node), operand(node, 1), **node.params) is not None


def _computed_sizes(node: CoreNode) -> Iterator[Dim]:
    """The dimensions that writing `node` turns into tensors."""
    params = node.params
    if not node.symbols:
        return
    old = operand(node).shape if node.inputs and operand(node).has_rank else None
    if old is not None and node.op is ops.reshape:
        yield from () if fixed_reshape(old, params["shape"]) else params["shape"]
    elif old is not None and node.op is ops.broadcast:
        yield from map(beside, params["shape"][::-1], (*old[::-1], *[1] * len(params["shape"])))
    elif old is not None and node.op is ops.strided_slice:
        for bounds in bounds_by_axis(node).values():
            yield from bounds
    elif (
        old is not None
        and node.op is ops.conv
        and padding(old[2:], operand(node, 1).shape[2:], params)
    ):
        return
    else:
        for name in node.op.dim_parameters:
            yield from params[name] if isinstance(params[name], tuple) else [params[name]]
