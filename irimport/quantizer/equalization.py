"""Evening out the ranges of a tensor's channels, which must all share one scale.

The layers that give a channel are divided by a factor, and those that read it are multiplied by
it. Only ops that can carry a factor may lie between, so the model computes the same. A gated
activation can once it is taken apart: `x * gate(x)` becomes `x * gate(x * factor)`.
Where a tensor comes from floats or goes to them, a product there takes the factor.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value
from irimport.core.rebuild import Rebuilder
from irimport.ir import Array
from irimport.passes.definition import rebuild
from irimport.passes.pipeline import CLEANUP, simplify
from irimport.quantizer.bundles import GATED, Bundle, bundles_of
from irimport.quantizer.layers import Layer
from irimport.quantizer.placement import Placement, number_in, varying
from irimport.quantizer.samples import Samples
from irimport.targets.numpy.probe import Call, Probe

_STRENGTHS = (0.0, 0.25, 0.5, 0.625, 0.75, 0.875, 1.0)
"""The powers of a channel's range that are tried as its factor."""

_LEAST_SHARE = 1 / 16
"""A channel that is quiet on the samples may not be so on other inputs. None counts as having less
than this share of the whole range."""

_WORTH_SPLITTING = 1 / 8
"""Taking an activation apart costs time and a rounding, so it must leave less than this of the
noise."""

_WORTH_A_PRODUCT = 1 / 2

_ENOUGH, _DEVIATIONS = 1000, 3.3
"""So many normal numbers reach about so far from their mean."""

_HUGE = 1e12
"""The noise of greater numbers would overflow float32."""


class _Channels:
    """The greatest magnitude and the mean square of each channel of a tensor."""

    def __init__(self, axis: int) -> None:
        self._axis, self._count = axis, 0
        self._peaks: Any = 0.0
        self._sums: Any = 0.0
        self._squares: Any = 0.0

    def add(self, x: Array) -> None:
        rows = np.moveaxis(x, self._axis, 0).reshape(x.shape[self._axis], -1)
        self._peaks = np.maximum(self._peaks, np.abs(rows).max(1, initial=0))
        self._sums += rows.sum(1, np.float64)
        self._squares += np.einsum("ij,ij->i", rows, rows).astype(np.float64)
        self._count += rows.shape[1]

    @property
    def peaks(self) -> Array:
        """Those that are to be expected. A few elements seldom show them."""
        if not 0 < self._count < _ENOUGH:
            return np.asarray(self._peaks)
        means = self._sums / self._count
        with np.errstate(all="ignore"):
            deviations = np.sqrt(np.maximum(self.power - means**2, 0))
        return np.asarray(np.maximum(self._peaks, np.abs(means) + _DEVIATIONS * deviations))

    @property
    def power(self) -> Array:
        return np.asarray(self._squares / max(self._count, 1))


def equalized(model: CoreModel, placement: Placement, samples: Samples, bits: int) -> CoreModel:
    """`model` with the factors that promise the least noise, for activations of `bits`."""
    bundles = list(bundles_of(placement))
    seen = {
        value: _Channels(axis)
        for bundle in bundles
        for value, axis in bundle.axes.items()
        if value in placement.homes
    }

    def watch(call: Call) -> Sequence[Any]:
        node, results = call.node, call.results()
        if node in placement.nodes:
            entering = [(v, call[v]) for v in varying(node) if v.producer not in placement.nodes]
            for value, array in (*entering, *zip(node.outputs, results, strict=True)):
                if value in seen:
                    seen[value].add(array)
        return results

    probe = Probe(model.graph)
    samples.each(lambda inputs: seen and probe.run(inputs, watch))
    factors = {
        value: best.reshape(-1, *[1] * (value.rank - 1 - axis))
        for bundle in bundles
        if (best := _best_factors(bundle, seen, placement, bits)) is not None
        for value, axis in bundle.axes.items()
    }
    if not factors:
        return model
    return simplify(rebuild(model, functools.partial(_divided, factors, placement)), CLEANUP)


def _divided(
    factors: Mapping[Any, Array], placement: Placement, node: CoreNode, new: Rebuilder
) -> Value | Sequence[Value] | None:
    """`node` in a graph whose quantized tensors are divided by their `factors`."""
    is_quantized, operands = node in placement.nodes, list(new.operands(node))
    if factors.keys().isdisjoint((*node.inputs, *node.outputs)):
        return None
    for index, old in enumerate(node.inputs):
        if old in factors and old and is_quantized != (old.producer in placement.nodes):
            operands[index] *= ops.constant(1 / factors[old] if is_quantized else factors[old])
    given = factors.get(node.outputs[0]) if is_quantized else None
    if layer := placement.layers.get(node):
        parts, bias = layer.arrays()
        if layer.x in factors:
            parts = parts * factors[layer.x].reshape(layer.groups, 1, -1, 1)
        if given is not None:
            parts, bias = parts / given.reshape(layer.groups, -1, 1, 1), bias / given.reshape(-1)
        return layer.with_arrays(new, operands[0], parts, bias)
    carried = None if given is None else _carrying(node, operands, given)
    return carried or new.copy(node, operands)


def _carrying(node: CoreNode, operands: Sequence[Value], factors: Array) -> Value | None:
    """`node` for tensors that are divided by `factors`, unless it serves as it is."""
    x = operands[node.inputs.index(varying(node)[0])]
    if node.op is ops.silu:
        return x * ops.sigmoid(x * ops.constant(factors))
    if node.op is ops.hard_swish:
        return x * (ops.clip(x * ops.constant(factors / 6), -0.5, 0.5) + 0.5)
    if node.op in (ops.add, ops.sub) and len(varying(node)) == 1:
        numbers = map(number_in, node.inputs)
        y: Value = node.op(*(x if n is None else ops.constant(n / factors) for n in numbers))
        return y
    return None


def _best_factors(
    bundle: Bundle, seen: Mapping[Value, _Channels], placement: Placement, bits: int
) -> Array | None:
    peaks = collections.defaultdict[Value, Any](float)
    for value in bundle.axes.keys() & seen.keys():
        home = placement.homes[value]
        peaks[home] = np.maximum(peaks[home], seen[value].peaks)
    if not (
        (bundle.readers or bundle.exits) and all(0 < each.max() < _HUGE for each in peaks.values())
    ):
        return None
    shares = np.max([each / each.max() for each in peaks.values()], 0).astype(np.float64)
    shares = np.maximum(shares, _LEAST_SHARE)
    noise, trials = np.zeros(len(_STRENGTHS)), [shares**each for each in _STRENGTHS]
    for value in bundle.exits:
        steps = np.array([(peaks[placement.homes[value]] / f).max() ** 2 * (f @ f) for f in trials])
        noise += steps / steps[0]
    for layer in bundle.readers:
        reach, power = peaks[placement.homes[layer.x]], seen[layer.x].power
        noise += _noise(layer, reach, power, trials, bits)
    inner = (value.producer for value in bundle.axes.keys() - bundle.entries)
    bar = _WORTH_A_PRODUCT if bundle.entries or bundle.exits else 1
    bar = _WORTH_SPLITTING if any(node and node.op in GATED for node in inner) else bar
    if not noise.min() < noise[0] * bar:
        return None
    # A gate multiplies by the factors, so they must be numbers that a byte can hold.
    return np.float32(np.rint(trials[noise.argmin()] * 255) / 255)  # type: ignore[return-value]


def _noise(layer: Layer, peaks: Array, power: Array, trials: Sequence[Array], bits: int) -> Array:
    """For each of `trials`, the noise that rounding adds to `layer`, relative to the first."""
    parts, by_group = layer.arrays()[0], (layer.groups, 1, -1)
    squares, largest = np.einsum("goit,goit->goi", parts, parts), np.abs(parts).max(3)
    noise = []
    for factors in trials:
        step, scaled = (peaks / factors).max() / 2**bits, factors.reshape(by_group)
        weight_steps = (largest * scaled).max(2) / 127
        energy = (power.reshape(by_group) / scaled**2).sum(2) * parts.shape[3]
        noise.append(step**2 * (squares * scaled**2).sum() + (weight_steps**2 * energy).sum())
    return np.divide(noise, noise[0] or 1)
