"""Transposing and reshaping a weight where it is stored, ahead of the ops that widen it.

A float16 or quantized weight stays one, so a view that came after its cast could never be folded.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Dim

_MAX_DEPTH = 4
"""Weights are widened by a few ops, and this keeps the work at each view constant."""


def hoist_views(graph: CoreGraph) -> CoreGraph:
    """`graph` with each such view moved up to the weight. Dead code is left."""
    uses = collections.Counter(all_uses(graph))
    views: set[CoreNode | None] = set()
    for node in all_nodes(graph):
        if node.op in (ops.transpose, ops.reshape) and not node.symbols:
            x = node.inputs[0]
            if x and uses[x] == 1 and (x.producer in views or _is_widened(x)):
                views.add(node)

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if node not in views:
            return None
        (x,) = new.operands(node)
        if node.op is ops.transpose:
            return at_weights(x, lambda each: permuted(each, node.params["perm"]))
        if not _has_one_shape(x):
            return None
        return at_weights(x, lambda each: ops.reshape(each, shape=node.params["shape"]))

    return rebuild(graph, visit) if views else graph


def at_weights(x: Value, view: Callable[[Value], Value]) -> Value:
    """`view(x)`. If `x` is an elementwise function of weights, they get the view in its place."""
    node = x.producer
    if node is None or not _is_widened(x):
        return view(x)
    operands = [at_weights(v, view) if v and v.rank else v for v in node.inputs]
    result: Value = node.op(*operands, **node.params)
    return result


def permuted(x: Value, perm: Sequence[int]) -> Value:
    """`x` transposed as an operand that broadcasts to the rank of `perm`.

    Where only axes of size 1 move it is a reshape, and where broadcasting does the same, nothing.
    """
    whole = (1,) * (len(perm) - x.rank) + x.shape
    if not is_reshape(whole, perm):
        return ops.transpose(ops.reshape(x, shape=whole), perm=perm)
    shape = tuple(whole[axis] for axis in perm)
    return x if shape == whole else ops.reshape(x, shape=shape)


def is_reshape(shape: Sequence[Dim], perm: Sequence[int]) -> bool:
    """Whether a transpose by `perm` leaves the elements of a tensor of `shape` in their order."""
    moving = [axis for axis in perm if shape[axis] != 1]
    return moving == sorted(moving)


def _is_widened(x: Value, depth: int = _MAX_DEPTH) -> bool:
    """Whether an elementwise op makes `x` of weights, of views of them, or of more such values."""
    node = x.producer
    if node is None or not depth or not node.op.traits.elementwise or not node.op.pure:
        return False
    operands = filter(None, node.inputs)
    return len(node.outputs) == 1 and all(
        _is_view(v) or _is_widened(v, depth - 1) for v in operands
    )


def _is_view(x: Value) -> bool:
    """Whether `x` is stored, or is one view of what is."""
    node = x.producer
    origin = node.inputs[0] if node and node.op.traits.view and not node.symbols else x
    return x.known is not None or (origin is not None and origin.initializer is not None)


def _has_one_shape(x: Value) -> bool:
    """Whether the values that `at_weights` would reach are scalars, or have the shape of `x`."""
    if x.producer is None or not _is_widened(x):
        return True
    operands = [value for value in x.producer.inputs if value and value.rank]
    return bool(operands) and all(v.shape == x.shape and _has_one_shape(v) for v in operands)
