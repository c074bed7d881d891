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


def grows(nodes: Sequence[CoreNode], operands: Sequence[Value | None], opset: int) -> bool:
    """Whether `nodes` are several, or need sizes that the source node was not given."""
    nodes = [node for node in nodes if node.op is not ops.from_dims]
    if len(nodes) != 1:
        return bool(nodes)
    (node,) = nodes
    if writer_of(node, opset) is None:
        return True
    given = {
        dim for v in operands if v is not None and v.symbolic is not None for dim in v.symbolic.flat
    }
    if given and node.op is ops.reshape and operand(node).has_rank:
        given.update(operand(node).shape)
    return any(isinstance(dim, Expr) and dim not in given for dim in _computed_sizes(node))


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
