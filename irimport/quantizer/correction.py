"""Taking the mean error of each channel out of a layer's bias.

Rounded weights and activations err more in one direction than in the other. Each layer makes up
for that in its own weight, and in what lies between it and the layers before it. It leaves their
noise alone: a network may damp that by its means, and restoring those lets it grow.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport.core.graph import CoreNode
from irimport.ir import Array
from irimport.quantizer.placement import Placement
from irimport.quantizer.samples import Samples
from irimport.quantizer.simulation import Scheme
from irimport.targets.numpy.probe import Call, Probe


def bias_shifts(
    probe: Probe, placement: Placement, scheme: Scheme, samples: Samples
) -> dict[CoreNode, Array]:
    """What to add to the bias of each layer, so that its channels keep their means."""
    layers = placement.layers
    rounded = functools.cache(lambda weight: weight.rounded())
    exact = collections.defaultdict[CoreNode, collections.deque[Array]](collections.deque)
    errors: dict[CoreNode, Any] = dict.fromkeys(layers, 0.0)
    counts = collections.Counter[CoreNode]()

    def in_floats(call: Call) -> Sequence[Any]:
        results = call.results()
        if call.node in layers:
            exact[call.node].append(results[0])
        return results

    def quantized(call: Call) -> Sequence[Any]:
        node, operands = call.node, scheme.operands(call)
        if (layer := layers.get(node)) is None:
            return scheme.rounded(node, call.results(operands))
        (y,) = call.results(operands | {layer.weight: rounded(scheme.weights[node])})
        # A loop or a branch may go another way than it did in floats.
        if exact[node] and (wanted := exact[node].popleft()).shape == y.shape:
            others = tuple(axis for axis in range(y.ndim) if axis != layer.axis)
            errors[node] += (wanted - y).sum(others, np.float64)
            counts[node] += y.size // y.shape[layer.axis]
            y = wanted
        return scheme.rounded(node, [y])

    def run(inputs: Sequence[Any]) -> None:
        exact.clear()
        probe.run(inputs, in_floats)
        probe.run(inputs, quantized)

    samples.each(run)
    return {node: errors[node] / count for node, count in counts.items() if count}
