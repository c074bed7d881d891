"""The choices that make a quantized model, and running it in floats while they are still open."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value
from irimport.ir import Array, DType
from irimport.quantizer.grids import Grid
from irimport.quantizer.placement import Placement, varying
from irimport.quantizer.weights import Int8Weight, rounded_weights
from irimport.targets.numpy.probe import Call

_MAX_BIAS = 2.0**29
"""In steps of the sums. The rest of int32 is left for the products, and for its correction."""


@attrs.frozen
class Scheme:
    """How a model is quantized. It may have no quantized activations at all.

    Attributes:
        weights: What has a `rounded` array, for each layer and table.
        shifts: What is added to the bias of each layer.
    """

    nodes: Collection[CoreNode]
    grids: Mapping[Value, Grid]
    weights: Mapping[CoreNode, Any]
    shifts: Mapping[CoreNode, Array] = attrs.Factory(dict)

    def operands(self, call: Call) -> dict[Value, Array]:
        """The rounded arrays of the node that is called, its weight aside."""
        quantized = varying(call.node) if call.node in self.nodes else ()
        return {v: self.grids[v].rounded(call[v]) for v in quantized if v in self.grids}

    def rounded(self, node: CoreNode, results: Sequence[Any]) -> Sequence[Any]:
        """The results of `node` as the next ones get them."""
        if node not in self.nodes:
            return results
        grids = map(self.grids.get, node.outputs)
        return [grid.rounded(y) if grid else y for grid, y in zip(grids, results, strict=True)]


def integer_scheme(
    model: CoreModel, placement: Placement, grids: Mapping[Value, Grid], exclude: Sequence[str]
) -> Scheme:
    """With int8 for the weights of the tables, and of the layers that compute in integers."""
    weights = {}
    for node, weight in rounded_weights(model, exclude, None).items():
        if layer := placement.layers.get(node):
            # A channel of tiny weights must not push its bias out of the integers.
            grid = grids[layer.x]
            room = _MAX_BIAS * (2**16 if grid.dtype is DType.INT16 else 1)
            least = np.abs(layer.arrays()[1]) / (grid.scale * room)
            is_fine = (least <= weight.scales.reshape(-1)).all()
            weights[node] = (
                weight if is_fine else Int8Weight.of(layer.weight, layer.weight_axis, least)
            )
        elif node.op is ops.gather:
            weights[node] = weight
    return Scheme(placement.nodes, grids, weights)
