"""Folding a number that a layer's data is multiplied by, or shifted by, into the layer."""

from __future__ import annotations

import math
from typing import Any

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value, all_nodes
from irimport.core.rebuild import Rebuilder
from irimport.formats.readers import readers
from irimport.ir import DType
from irimport.passes.definition import rebuild
from irimport.passes.rewrite.expressions import scalar_of

_MAX_FACTOR, _MAX_SHIFT = 2**10, 4
"""A larger shift is not folded: the products would be rounded before they cancel."""


def fold_input_factors(model: CoreModel) -> CoreModel:
    """`model` with those numbers applied to weights, which `fold_weights` is then to store."""
    read_by = readers(model.graph)

    def split(x: Value, op: Any) -> tuple[Value, float] | None:
        """The other operand and the number, if only one node reads `x`, and `op` gives it."""
        node: Any = x.producer
        if node is None or node.op is not op or len(read_by[x]) > 1:
            return None
        for other, constant in (node.inputs, node.inputs[::-1]):
            if (number := scalar_of(constant)) is not None and other.type == x.type:
                is_mild = 1 / _MAX_FACTOR < abs(number) < _MAX_FACTOR
                return (
                    (other, number)
                    if (is_mild if op is ops.mul else abs(number) < _MAX_SHIFT)
                    else None
                )
        return None

    def plan(node: Any) -> tuple[list[Value], float, float] | None:
        """The factors of the new data, and what the old was scaled and shifted by."""
        if node.op not in (ops.conv, ops.linear) or node.inputs[0].dtype is not DType.FLOAT32:
            return None
        x, weight, bias = node.inputs
        if weight.initializer is None or len(read_by[weight]) > 1 or (bias and bias.producer):
            return None
        is_padded = any(n != 0 for side in ("before", "after") for n in node.params.get(side, ()))
        x, shift = (not is_padded and split(x, ops.add)) or (x, 0)
        if scaled := split(x, ops.mul):
            return [scaled[0]], scaled[1], shift
        gated: Any = x.producer
        if gated and gated.op is ops.mul and len(read_by[x]) == 1:
            for data, gate in (gated.inputs, gated.inputs[::-1]):
                if scaled := split(gate, ops.mul):
                    return [data, scaled[0]], scaled[1], shift
        return ([x], 1, shift) if shift else None

    plans = {node: found for node in all_nodes(model.graph) if (found := plan(node))}

    def visit(node: CoreNode, new: Rebuilder) -> Any:
        if node not in plans:
            return None
        (factors, scale, shift), (_, weight, bias) = plans[node], new.operands(node)
        if shift:
            is_first = node.op is ops.conv or node.params["transposed"]
            sums = ops.reduce_sum(weight, axes=range(1, weight.rank) if is_first else [0]) * shift
            bias = sums if bias is None else bias + sums
        x = math.prod(map(new.__getitem__, factors[1:]), start=new[factors[0]])
        return new.copy(node, [x, weight if scale == 1 else weight * scale, bias])

    return rebuild(model, visit) if plans else model
