"""How much a quantized model has lost, and where."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport.core.graph import CoreModel, CoreNode
from irimport.core.state import as_called
from irimport.ir.quotes import quoted
from irimport.quantizer.calibration import effect_of
from irimport.quantizer.layers import label_of, layer_of
from irimport.quantizer.noise import Noise
from irimport.quantizer.placement import Placement
from irimport.quantizer.samples import Samples
from irimport.quantizer.simulation import Scheme
from irimport.targets.numpy.probe import Call, Probe

_SHOWN = 5


@attrs.frozen
class QuantizationReport:
    """Signal-to-noise ratios in dB. `str` gives them in words.

    Attributes:
        outputs: That of each numeric output, beside the float model's. Empty without samples.
        layers: The scope or the name of each layer, with the ratio of its result where it alone
            is quantized, the worst first. Without samples it is the ratio of its weight.
        calibrated: The number of samples that the scales were chosen on.
        held_back: The number of others, on which the ratios are measured. With none, they are
            measured on those.
    """

    outputs: Mapping[str, float]
    layers: Sequence[tuple[str, float]]
    calibrated: int
    held_back: int

    def __str__(self) -> str:
        lines = []
        if self.outputs:
            count = f"{self.held_back} sample{'s' * (self.held_back > 1)}"
            where = f"{count} held back" if self.calibrated else count
            where = where if self.held_back else "the only sample, which it was calibrated on"
            lines.append(f"signal-to-noise ratio, on {where}:")
            lines += [f"  output {quoted(name)}: {dB:.1f} dB" for name, dB in self.outputs.items()]
        lines.append(f"the {'layers' if self.outputs else 'weights'} that lose the most:")
        lines += [f"  {quoted(name)}: {dB:.1f} dB" for name, dB in self.layers[:_SHOWN]]
        return "\n".join(lines)


def output_ratios(floats: CoreModel, result: CoreModel, samples: Samples) -> dict[str, float]:
    """The ratio of each numeric output of `result`, whose ends are those of `floats`."""
    names = [value.name for value in as_called(floats).outputs]
    noise = collections.defaultdict[str, Noise](Noise)
    probes = Probe(result.graph), Probe(floats.graph)

    def run(inputs: Sequence[Any]) -> None:
        for name, actual, expected in zip(names, *(p.run(inputs) for p in probes), strict=False):
            if isinstance(expected, np.ndarray) and expected.dtype != object:
                noise[name].add(actual, expected)

    samples.each(run)
    return {name: each.ratio for name, each in noise.items()}


def layer_ratios(
    floats: CoreModel, placement: Placement | None, scheme: Scheme, samples: Samples
) -> list[tuple[str, float]]:
    """The ratio of each layer, after its activation, on the float model's own operands."""
    noise, probe = collections.defaultdict[CoreNode, Noise](Noise), Probe(floats.graph)

    def watch(call: Call) -> Sequence[Any]:
        node, results = call.node, call.results()
        if node in scheme.weights and (layer := layer_of(node)):
            weight = {layer.weight: scheme.weights[node].rounded()}
            (y,) = scheme.rounded(node, call.results(scheme.operands(call) | weight))
            activation = placement.activation_of(layer.y) if placement else None
            effect = effect_of(activation)
            (y,) = scheme.rounded(activation, [effect(y)]) if activation else [y]
            noise[node].add(y, effect(results[0]))
        return results

    samples.each(lambda inputs: probe.run(inputs, watch))
    return _worst_first(noise)


def weight_ratios(scheme: Scheme) -> list[tuple[str, float]]:
    """The ratio of each layer's weight."""
    layers = filter(None, map(layer_of, scheme.weights))
    return _worst_first(
        {
            each.node: Noise().add(
                scheme.weights[each.node].rounded(), np.asarray(each.weight.constant)
            )
            for each in layers
        }
    )


def _worst_first(noise: Mapping[CoreNode, Noise]) -> list[tuple[str, float]]:
    return sorted(
        ((label_of(node), each.ratio) for node, each in noise.items()), key=lambda p: p[1]
    )
