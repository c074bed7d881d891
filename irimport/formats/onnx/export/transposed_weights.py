"""Storing a linear layer's weight as MatMul reads it, so that no Transpose is written for it."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np

from irimport import ops
from irimport.core.builder import stored_like
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, all_uses
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import TensorType
from irimport.passes.weights.computed import computed

GEMM_OF_ANY_RANK = 29
"""From this opset on, Gemm takes more than a matrix, and transposes the weight itself."""


def with_matmul_weights(graph: CoreGraph, opset: int) -> CoreGraph:
    """A weight that anything else reads too, as an embedding reads a tied one, stays as it is."""
    layers = {node: node.inputs[1] for node in all_nodes(graph) if _needs_transpose(node)}
    if not layers or opset >= GEMM_OF_ANY_RANK:
        return graph
    uses, counts = collections.Counter(all_uses(graph)), collections.Counter(layers.values())
    turned = {w: _transposed(w) for w in counts if w and w.is_weight and counts[w] == uses[w]}

    def visit(node: CoreNode, new: Rebuilder) -> Value | Sequence[Value] | None:
        if (weight := layers.get(node)) not in turned:
            return None
        x, _, bias = new.operands(node)
        return ops.linear(x, turned[weight], bias)

    return rebuild(graph, visit) if turned else graph


def _needs_transpose(node: CoreNode) -> bool:
    x = node.inputs[0] if node.op is ops.linear and node.params["transposed"] else None
    return x is not None and x.has_rank and x.rank != 2


def _transposed(weight: Value) -> Value:
    name, type_ = f"{weight.name}_transposed", TensorType(weight.dtype, weight.shape[::-1])
    return stored_like(weight, computed(np.transpose, [weight.initializer], type_, name), name)
