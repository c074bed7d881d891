"""Rounding a weight so that its errors cancel on the inputs that its layer really gets.

Columns are rounded one after another. Each error is made up for by the columns that are left, as
far as their inputs vary together with its own. This is the method of Optimal Brain Quantization.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.ir import Array, Tensor
from irimport.ops.nn.windows import padded_array, window_view
from irimport.quantizer.layers import Layer
from irimport.quantizer.placement import Placement
from irimport.quantizer.samples import Samples
from irimport.quantizer.simulation import Scheme
from irimport.quantizer.weights import Int8Weight
from irimport.targets.numpy.probe import Call, Probe

_BLOCK = 288
"""Only so many neighbouring columns make up for each other, so the work grows linearly."""

_ROWS = 512
"""So many of a layer's positions are drawn from each sample."""

_DAMPING = 0.01


class _Covariance:
    """That of the inputs which meet the columns of a weight, as [groups, blocks, size, size]."""

    def __init__(self, layer: Layer) -> None:
        self._layer, self._rng = layer, np.random.default_rng(0)
        self._count = 0
        self._sums: Any = 0.0
        self._products: Any = 0.0
        self._origin: Array | None = None  # Near the mean, so that float32 keeps the variance.

    def add(self, call: Call) -> None:
        rows = _in_blocks(self._rows(call))
        if rows.size:
            self._origin = rows.mean(2, keepdims=True) if self._origin is None else self._origin
            rows -= self._origin
            self._count += rows.shape[2]
            self._sums += rows.sum(2, keepdims=True)
            self._products += rows.swapaxes(2, 3) @ rows

    def _rows(self, call: Call) -> Array:
        """Some of what the weight is multiplied by, as [groups, positions, depth]."""
        layer, params = self._layer, call.params
        x = np.moveaxis(call[layer.x], layer.axis, 0)
        if not layer.is_product:
            window: Any = layer.weight.shape[2:]
            padded = padded_array(x, None, params["before"], params["after"])
            views = window_view(padded, window, params["strides"], params["dilations"])
            x = np.moveaxis(views, 1, 1 + len(window))
        lead = 1 if layer.is_product else layer.weight.rank - 1
        x = x if x.ndim > lead else x[..., None]
        count = int(np.prod(x.shape[lead:]))
        chosen = self._rng.choice(count, min(count, _ROWS), replace=False)
        columns: Array = x[..., *np.unravel_index(chosen, x.shape[lead:])]
        depth = int(np.prod(x.shape[:lead])) // layer.groups
        return columns.reshape(layer.groups, depth, len(chosen)).swapaxes(1, 2)

    def damped(self) -> Array | None:
        """The fewer positions were seen, the less their correlations are believed."""
        if not self._count:
            return None
        means = self._sums.astype(np.float64) / self._count
        matrix: Array = self._products / self._count - means.swapaxes(2, 3) @ means
        size = matrix.shape[-1]
        variances = np.abs(np.einsum("gbii->gbi", matrix))
        floor = (_DAMPING + size / self._count) * variances.mean(2, keepdims=True)
        return matrix + np.eye(size) * np.where(floor > 0, floor, 1)[..., None]


def _in_blocks(matrices: Array) -> Array:
    """A copy of [groups, rows, depth] as [groups, blocks, rows, size], filled up with zeros."""
    groups, rows, depth = matrices.shape
    blocks = -(-depth // _BLOCK)
    size = -(-depth // blocks)
    filled = np.pad(matrices, [(0, 0), (0, 0), (0, blocks * size - depth)])
    return np.ascontiguousarray(filled.reshape(groups, rows, blocks, size).swapaxes(1, 2))


def compensated(probe: Probe, placement: Placement, scheme: Scheme, samples: Samples) -> Scheme:
    """`scheme` with other integers in each weight that only one layer reads. The scales stay."""
    seen = {
        node: _Covariance(layer)
        for node, layer in placement.layers.items()
        if node.op is not ops.conv_transpose and len(placement.readers[layer.weight]) == 1
    }

    def watch(call: Call) -> Sequence[Any]:
        if call.node in seen:
            seen[call.node].add(call)
        return call.results()

    samples.each(lambda inputs: probe.run(inputs, watch))
    weights: dict[CoreNode, Any] = dict(scheme.weights)
    for node, covariance in seen.items():
        if (matrix := covariance.damped()) is not None:
            weights[node] = _rounded(placement.layers[node], weights[node], matrix)
    return attrs.evolve(scheme, weights=weights)


def _rounded(layer: Layer, weight: Int8Weight, covariance: Array) -> Int8Weight:
    parts = layer.split(np.asarray(layer.weight.constant) / weight.scales)
    groups, outputs, depth = *parts.shape[:2], parts[0, 0].size
    # Row i of this triangle tells how much of each earlier error column i takes on.
    lower = np.linalg.cholesky(np.linalg.inv(covariance))
    shares = (lower / np.einsum("gbii->gbi", lower)[..., None, :]).astype(np.float32)
    columns = _in_blocks(parts.reshape(groups, outputs, depth)).swapaxes(2, 3).copy()
    errors = np.zeros_like(columns)
    for index in range(columns.shape[2]):
        made_up = shares[:, :, index : index + 1, :index] @ errors[:, :, :index]
        wanted = columns[:, :, index] - made_up[:, :, 0]
        columns[:, :, index] = np.clip(np.rint(wanted), -127, 127)
        errors[:, :, index] = wanted - columns[:, :, index]
    rows = columns.reshape(groups, -1, outputs)[:, :depth].swapaxes(1, 2)
    integers = layer.joined(rows.reshape(parts.shape)).astype(np.int8, order="C")
    return attrs.evolve(weight, integers=Tensor(integers))
