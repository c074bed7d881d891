"""Evening out the ranges of a tensor's channels, which must all share one scale.

The layers that give a channel are divided by a factor, and those that read it are multiplied by
it. Only ops that can carry a factor may lie between, so the model computes the same. A gated
activation can once it is taken apart: `x * gate(x)` becomes `x * gate(x * factor)`.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreModel, CoreNode, Value
from irimport.core.rebuild import Rebuilder
from irimport.ir import Array, dims
from irimport.passes.definition import rebuild
from irimport.quantizer.layers import Layer
from irimport.quantizer.placement import Placement, number_in, varying
from irimport.quantizer.samples import Samples
from irimport.targets.numpy.probe import Call, Probe

_STRENGTHS = (0.0, 0.25, 0.5, 0.625, 0.75, 0.875, 1.0)
"""The powers of a channel's range that are tried as its factor."""

_LEAST_SHARE = 1 / 16
"""A channel that is quiet on the samples may not be so on other inputs. None counts as having less
than this share of the whole range."""

_GATED = (ops.hard_swish, ops.silu)

_WORTH_SPLITTING = 1 / 8
"""Taking an activation apart costs time and a rounding, so it must leave less than this of the
noise."""


@attrs.frozen(eq=False)
class _Bundle:
    """Tensors that carry the same channels, with the axis of those in each."""

    axes: dict[Value, int] = attrs.Factory(dict)
    givers: list[Layer] = attrs.Factory(list)
    readers: list[Layer] = attrs.Factory(list)


class _Channels:
    """The greatest magnitude and the mean square of each channel of a tensor."""

    def __init__(self, axis: int) -> None:
        self._axis, self._count = axis, 0
        self.peaks: Any = 0.0
        self._squares: Any = 0.0

    def add(self, x: Array) -> None:
        rows = np.moveaxis(x, self._axis, 0).reshape(x.shape[self._axis], -1)
        self.peaks = np.maximum(self.peaks, np.abs(rows).max(1, initial=0))
        self._squares += np.einsum("ij,ij->i", rows, rows).astype(np.float64)
        self._count += rows.shape[1]

    @property
    def power(self) -> Array:
        return np.asarray(self._squares / max(self._count, 1))


def equalized(model: CoreModel, placement: Placement, samples: Samples, bits: int) -> CoreModel:
    """`model` with the factors that promise the least noise, for activations of `bits`."""
    bundles = list(_bundles(placement))
    seen = {
        value: _Channels(axis)
        for bundle in bundles
        for value, axis in bundle.axes.items()
        if value in placement.homes
    }

    def watch(call: Call) -> Sequence[Any]:
        results = call.results()
        for value, array in zip(call.node.outputs, results, strict=True):
            if value in seen:
                seen[value].add(array)
        return results

    probe = Probe(model.graph)
    samples.each(lambda inputs: seen and probe.run(inputs, watch))
    giving: dict[CoreNode, Array] = {}
    reading: dict[CoreNode, Array] = {}
    carried: dict[CoreNode | None, Array] = {}
    for bundle in bundles:
        if (factors := _best_factors(bundle, seen, placement, bits)) is not None:
            giving.update((layer.node, factors) for layer in bundle.givers)
            reading.update((layer.node, factors) for layer in bundle.readers)
            for value, axis in bundle.axes.items():
                carried[value.producer] = factors.reshape(-1, *[1] * (value.rank - 1 - axis))

    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if node not in giving and node not in reading:
            return _carrying(node, new, carried[node]) if node in carried else None
        layer = placement.layers[node]
        parts, bias = layer.arrays()
        if node in reading:
            parts = parts * reading[node].reshape(layer.groups, 1, -1, 1)
        if node in giving:
            parts, bias = parts / giving[node].reshape(layer.groups, -1, 1, 1), bias / giving[node]
        return layer.with_arrays(new, new[layer.x], parts, bias)

    return rebuild(model, visit) if giving else model


def _carrying(node: CoreNode, new: Rebuilder, factors: Array) -> Value | None:
    """`node` for tensors that are divided by `factors`, unless it serves as it is."""
    x = new[varying(node)[0]]
    if node.op is ops.silu:
        return x * ops.sigmoid(x * ops.constant(factors))
    if node.op is ops.hard_swish:
        return x * (ops.clip(x * ops.constant(factors / 6), -0.5, 0.5) + 0.5)
    if node.op in (ops.add, ops.sub) and len(varying(node)) == 1:
        numbers = map(number_in, node.inputs)
        y: Value = node.op(*(x if n is None else ops.constant(n / factors) for n in numbers))
        return y
    return None


def _bundles(placement: Placement) -> Iterator[_Bundle]:
    taken: set[Value] = set()
    for layer in placement.layers.values():
        if layer.y not in taken:
            bundle = _Bundle()
            is_closed = _gather(bundle, layer.y, layer.axis, placement)
            taken.update(bundle.axes)
            layers = (*bundle.givers, *bundle.readers)
            if is_closed and all(len(placement.readers[each.weight]) == 1 for each in layers):
                yield bundle


def _gather(bundle: _Bundle, start: Value, start_axis: int, placement: Placement) -> bool:
    """Fill `bundle` from `start`, and tell whether only layers give and read its tensors."""
    pending, is_closed = [(start, start_axis)], True
    while pending:
        value, axis = pending.pop()
        if value in bundle.axes:
            is_closed &= bundle.axes[value] == axis
            continue
        bundle.axes[value] = axis
        for index, node in enumerate([value.producer, *placement.readers[value]]):
            if node and (layer := placement.layers.get(node)):
                (bundle.readers if index else bundle.givers).append(layer)
                is_closed &= layer.axis == axis
            elif node in placement.nodes and (linked := _linked(node, value, axis)):
                pending += linked
            else:
                is_closed = False
    return is_closed


def _linked(node: Any, value: Value, axis: int) -> list[tuple[Value, int]]:
    """The tensors of `node` with the channels along `axis` of `value`; none if it mixes them."""
    op, params, y, operands = node.op, node.params, node.outputs[0], varying(node)
    x = operands[0]
    if op is ops.transpose:
        inner = axis if value is x else params["perm"][axis]
        return [(x, inner), (y, params["perm"].index(inner))]
    if op is ops.reshape:
        other = y if value is x else x
        place = dims.product(value.shape[:axis]), value.shape[axis]
        places = [(dims.product(other.shape[:a]), n) for a, n in enumerate(other.shape)]
        return [(other, places.index(place))] if place in places else []
    if op is ops.mul:  # The factor goes through a gated tensor, and not through its gate.
        operands = [v for v in operands if v.type == y.type][:1]
        commutes = len(set(node.inputs)) == 2 and operands and value in (*operands, y)
    elif op in (ops.add, ops.sub):
        commutes = len(operands) == 2 or any(number_in(v) is not None for v in node.inputs)
    elif op in (ops.max_pool, ops.average_pool):
        commutes = axis == (x.rank - 1 if params["channels_last"] else 1)
    elif op in (ops.reduce_mean, ops.reduce_max) and x.rank != y.rank:
        kept = [a for a in range(x.rank) if a not in params["axes"]]
        inner = axis if value is x else kept[axis]
        return [(x, inner), (y, kept.index(inner))] if inner in kept else []
    elif op in (ops.reduce_mean, ops.reduce_max, ops.resize, ops.strided_slice):
        commutes = axis not in params["axes"]
    elif op is ops.pad:
        commutes = params["before"][axis] == params["after"][axis] == 0
    else:
        commutes = op in (ops.relu, ops.leaky_relu, ops.prelu, *_GATED) and len(operands) == 1
    alike = all(v.rank == value.rank and v.shape[axis] == value.shape[axis] for v in (*operands, y))
    return [(v, axis) for v in (*operands, y)] if commutes and alike else []


def _best_factors(
    bundle: _Bundle, seen: Mapping[Value, _Channels], placement: Placement, bits: int
) -> Array | None:
    peaks = collections.defaultdict[Value, Any](float)
    for value in bundle.axes.keys() & seen.keys():
        home = placement.homes[value]
        peaks[home] = np.maximum(peaks[home], seen[value].peaks)
    if not (bundle.readers and all(0 < each.max() < np.inf for each in peaks.values())):
        return None
    shares = np.max([each / each.max() for each in peaks.values()], 0).astype(np.float64)
    shares = np.maximum(shares, _LEAST_SHARE)
    noise = np.zeros(len(_STRENGTHS))
    for layer in bundle.readers:
        reach, power = peaks[placement.homes[layer.x]], seen[layer.x].power
        noise += _noise(layer, reach, power, [shares**each for each in _STRENGTHS], bits)
    is_gated = any(value.producer and value.producer.op in _GATED for value in bundle.axes)
    if not noise.min() < noise[0] * (_WORTH_SPLITTING if is_gated else 1):
        return None
    # A gate multiplies by the factors, so they must be numbers that a byte can hold.
    return np.float32(np.rint(shares ** _STRENGTHS[noise.argmin()] * 255) / 255)  # type: ignore[return-value]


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
