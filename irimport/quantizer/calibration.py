"""Choosing the grid of each tensor: the one that gives the least squared error on the samples."""

from __future__ import annotations

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Array, DType
from irimport.ir.errors import InputError, RunError
from irimport.ir.quotes import quoted
from irimport.passes.quantization.integers import clipping
from irimport.quantizer.grids import Grid
from irimport.quantizer.layers import label_of
from irimport.quantizer.placement import FIXED_RANGES, Placement, number_in, varying
from irimport.quantizer.samples import Samples
from irimport.targets.numpy.probe import Call, Probe
from irimport.targets.walker import STRUCTURAL

_HEADROOM = {DType.INT8: 1.1, DType.INT16: 2.0}
"""Unseen inputs reach further than the samples, and clipping costs far more than a coarser step."""

_FRACTIONS = np.geomspace(1 / 256, 1, 192)
"""The parts of each end of the range that are tried."""


class Histogram:
    """How often the numbers of a float32 tensor occur. A bin is what shares the first 16 bits.

    So it needs no range in advance, and is accurate to 1 part in 128 at any magnitude.
    """

    def __init__(self) -> None:
        self._bins = np.zeros(0, np.intp)
        self._counts = np.zeros(0, np.int64)

    def add(self, x: Array) -> None:
        """Count the elements of `x`. Raises `ValueError` if one is not finite."""
        bits = np.ravel(x, "K").view(np.uint32) >> 16
        counts = np.bincount(bits, minlength=1 << 16)
        if counts.reshape(2, -1)[:, 0x7F80:].any():
            raise ValueError("is not finite")
        counts[self._bins] += self._counts
        self._bins = np.flatnonzero(counts)
        self._counts = counts[self._bins]

    def points(self) -> tuple[Array, Array]:
        """The middle of each bin but those of 0, which any grid holds; and their counts."""
        kept = self._bins % (1 << 15) > 0
        middles = (self._bins[kept].astype(np.uint32) << 16 | 1 << 15).view(np.float32)
        return middles.astype(np.float64), self._counts[kept]


def calibrate(
    probe: Probe, placement: Placement, samples: Samples, dtype: DType
) -> dict[Value, Grid]:
    """The grid of each quantized tensor."""
    histograms = _histograms(probe, placement, samples)
    members = collections.defaultdict(list)
    for value, home in placement.homes.items():
        members[home].append(value)
    grids: dict[Value, Grid] = {}
    for home, values in members.items():
        grid = _given_grid(home, placement, grids, dtype)
        grid = grid or _best_grid(histograms[home], home, values, placement, dtype)
        grids.update(dict.fromkeys(values, grid))
    return grids


def _histograms(probe: Probe, placement: Placement, samples: Samples) -> Mapping[Value, Histogram]:
    histograms = {home: Histogram() for home in placement.homes.values()}
    reached: set[CoreNode] = set()

    def note(values: Sequence[Value], arrays: Sequence[Any], where: Callable[[], str]) -> None:
        for value, array in zip(values, arrays, strict=True):
            if value in histograms:
                try:
                    histograms[value].add(array)
                except ValueError as error:
                    raise RunError(f"{where()} {error}, so it cannot be quantized") from None

    def watch(call: Call) -> Sequence[Any]:
        node, results = call.node, call.results()
        if node in placement.nodes:
            reached.add(node)
            entering = [v for v in varying(node) if not v.producer or v.producer.op in STRUCTURAL]
            arrays = [call[v] for v in entering]
            note(entering, arrays, lambda: f"an operand of {quoted(label_of(node))}")
        note(node.outputs, results, lambda: f"the result of {quoted(label_of(node))}")
        return results

    def run(inputs: Sequence[Any]) -> None:
        note(probe.graph.inputs, inputs, lambda: "an input")
        note(probe.graph.outputs, probe.run(inputs, watch), lambda: "an output")

    samples.each(run)
    for node in placement.layers:
        if node not in reached:
            raise InputError(
                f"no sample reaches the layer {quoted(label_of(node))}, which lies in a branch "
                "or a loop. Add samples that do, exclude it, or fix the input that decides"
            )
    return histograms


def _given_grid(
    home: Value, placement: Placement, grids: Mapping[Value, Grid], dtype: DType
) -> Grid | None:
    """One that follows from the op that gives `home`."""
    node = home.producer
    if node is None or node not in placement.nodes:
        return None
    least, most = map(int, dtype.finite_range)
    if node.op in FIXED_RANGES:
        is_unsigned = dtype is DType.INT8 and FIXED_RANGES[node.op] == 0
        return Grid(1 / 256, least, dtype) if is_unsigned else Grid(-1 / least, 0, dtype)
    if node.op is ops.add and dtype is DType.INT8 and len(operands := varying(node)) == 1:
        # Adding a number only moves the zero point, and rounds nothing a second time.
        number = number_in(node.inputs[node.inputs[0] is operands[0]])
        if number is not None and (before := grids.get(operands[0])):
            zero = before.zero - round(number / before.scale)
            return Grid(before.scale, zero, dtype) if least <= zero <= most else None
    return None


def _best_grid(
    histogram: Histogram, home: Value, members: Sequence[Value], placement: Placement, dtype: DType
) -> Grid:
    points, counts = histogram.points()
    if not points.size:
        return Grid.spanning(0, 0, dtype)
    _, floor, ceiling = (home.producer and clipping(home.producer)) or (home, -np.inf, np.inf)
    points = np.clip(points * _HEADROOM[dtype], floor, ceiling)
    effect = effect_of(placement.activation_of(home))
    exact, nudge = effect(points), 1e-3 * np.abs(points).max()
    slopes = (effect(points + nudge) - effect(points - nudge)) / (2 * nudge)

    def clipping_errors(ends: Array, side: Any) -> Array:
        is_cut = side(points, ends[:, None])
        errors: Array = (is_cut * (effect(ends)[:, None] - exact) ** 2) @ counts
        return errors

    lows, highs = min(points.min(), 0) * _FRACTIONS, max(points.max(), 0) * _FRACTIONS
    if any(_ranks_elements(value, placement) for value in members):
        highs = highs[-1:]
    if dtype is DType.INT16:
        steps = np.maximum(-lows[:, None], highs) / dtype.finite_range[1]
    else:
        steps = (highs - lows[:, None]) / (2**dtype.bits - 1)
    errors = steps**2 / 12 * (slopes**2 @ counts)
    errors += clipping_errors(lows, np.less)[:, None] + clipping_errors(highs, np.greater)
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Grid.spanning(float(lows[low]), float(highs[high]), dtype)


def effect_of(node: CoreNode | None) -> Callable[[Array], Array]:
    """What an activation makes of its operand. An error that it hides does not count."""
    if node is None or node.op.compute is None:
        return lambda x: x
    if clipped := clipping(node):
        return lambda x: np.clip(x, clipped[1], clipped[2])
    compute = node.op.compute

    def effect(x: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(compute(x, **node.params))

    return effect


def _ranks_elements(value: Value, placement: Placement) -> bool:
    """Whether the few greatest elements decide the model's answer, as a classifier's logits do."""
    pending = [value]
    while pending:
        for node in placement.readers[pending.pop()]:
            if node is None or node.op in (ops.softmax, ops.log_softmax, ops.argmax, ops.top_k):
                return True
            pending += node.outputs if node.op.traits.view else ()
    return False
