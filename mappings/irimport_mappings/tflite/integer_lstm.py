"""LSTMs of 8-bit integers with a cell of 16 bits. Gates take 3 integer bits, and give none."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from irimport import Array, DType, NodeContext, UnsupportedError, Value, ops
from irimport_mappings.tflite import fixed_point, quantized_values
from irimport_mappings.tflite.lstm_weights import CELL, FORGET, INPUT, OUTPUT, Gate, Weight, Weights
from irimport_mappings.tflite.steps import over_time
from irimport_mappings.tflite.tables import table_of

_INT16 = -(2**15), 2**15 - 1
_GATE_BITS = 3
_GATE_SCALE = np.float32(2.0**-12)


def _curve(function: Callable[[Array, int], Array], whole: int) -> Callable[[Value], Value]:
    return table_of(DType.INT16, lambda x: function(x, whole), DType.INT32)


def _product(a: Value, b: Value, bits: int) -> Value:
    """`a * b / 2**bits`, with ties away from zero."""
    return quantized_values.rescaled(a * b, 2.0**-bits, rounding="away")


def _cell_bits(node: NodeContext, position: int) -> int:
    """How many integer bits the cell has."""
    whole = 15 + round(math.log2(quantized_values.input_scale(node, position)[0]))
    if not 0 <= whole <= 6:
        raise UnsupportedError(f"its cell has {whole} integer bits, and LiteRT takes 0 to 6")
    return whole


def _normalized(x: Value, scale: Value, bias: Value, multiplier: float) -> Value:
    """Layer normalization, which keeps the mean in 1024ths and the variance as a whole number."""
    x, count = ops.cast(x, dtype=DType.INT64), x.shape[1]
    mean = ops.reduce_sum(x, axes=[1], keep=True) * 1024 / count
    variance = (ops.reduce_sum(x * x, axes=[1], keep=True) * (2**20 // count) - mean * mean) / 2**20
    deviation = ops.sqrt(ops.cast(ops.maximum(variance, 1), dtype=DType.FLOAT32))
    steps = quantized_values.rounded(ops.cast(x * 1024 - mean, dtype=DType.FLOAT32) / deviation)
    y = ops.cast(steps, dtype=DType.INT64) * ops.cast(scale, dtype=DType.INT64) + ops.cast(
        bias, dtype=DType.INT64
    )
    return ops.clip(
        quantized_values.rescaled((y + ops.sign(y) * 512) / 1024, multiplier * 2**12), *_INT16
    )


def integer_lstm(
    node: NodeContext,
    x: Value,
    weights: Weights,
    state: Sequence[Value],
    cell_clip: float,
    projection_clip: float,
    *,
    time_major: bool,
) -> list[Value]:
    """The output of every step, the last output and the last cell."""
    inner = [text.split(",") for text in node.source.metadata.get("intermediates", "").split()]
    if len(inner) != 5 or x.dtype is not DType.INT8:
        raise UnsupportedError(
            "an integer LSTM must be int8 with a cell of 16 bits, and have 5 intermediates"
        )
    (x_scale, x_zero), (y_scale, y_zero) = (
        quantized_values.input_scale(node),
        quantized_values.input_scale(node, 18),
    )
    shown_scale, shown_zero, whole = np.float32(inner[4][0]), int(inner[4][1]), _cell_bits(node, 19)
    sigmoid, tanh = _curve(fixed_point.logistic, _GATE_BITS), _curve(fixed_point.tanh, _GATE_BITS)
    cell_tanh = _curve(fixed_point.tanh, whole) if whole != _GATE_BITS else tanh

    def scale_of(weight: Weight) -> np.float32:
        return quantized_values.input_scale(node, weight.position)[0]

    def sums(v: Value, zero: int, weight: Weight, bias: Value | None) -> Value:
        transposed = ops.transpose(weight.value, perm=[1, 0])
        total = ops.integer_matmul(v, transposed, ops.constant(zero, v.dtype))
        return total if bias is None else total + bias

    def opened(which: int, gate: Gate, given: Value, hidden: Value, cell: Value) -> Value:
        unit = np.float32(inner[which][0]) if gate.norm else _GATE_SCALE
        own = sums(given, x_zero, gate.input, None if gate.norm else gate.bias)
        terms = [
            (own, scale_of(gate.input) * x_scale),
            (sums(hidden, y_zero, gate.recurrence, None), scale_of(gate.recurrence) * y_scale),
        ]
        if gate.peephole:
            seen = cell * ops.cast(gate.peephole.value, dtype=DType.INT32)
            terms.append((seen, scale_of(gate.peephole) * np.float32(2.0 ** (whole - 15))))
        total = ops.constant(0, DType.INT32)
        for term, scale in terms:
            total = ops.clip(total + quantized_values.rescaled(term, scale / unit), *_INT16)
        if gate.norm and gate.bias:
            total = _normalized(total, gate.norm.value, gate.bias, float(scale_of(gate.norm)))
        return (tanh if which == CELL else sigmoid)(total)

    def step(given: Value, hidden: Value, stored: Value) -> list[Value]:
        gates = {
            k: functools.partial(opened, k, g, given, hidden) for k, g in weights.gates.items()
        }
        cell = ops.cast(stored, dtype=DType.INT32)
        kept = gates[FORGET](cell)
        admitted = gates[INPUT](cell) if INPUT in gates else _INT16[1] - kept
        cell = _product(kept, cell, 15) + _product(admitted, gates[CELL](cell), 15 + whole)
        limit = min(
            int(np.float32(cell_clip) / quantized_values.input_scale(node, 19)[0]), _INT16[1]
        )
        cell = ops.clip(cell, *((-limit, limit) if limit > 0 else _INT16))
        y = quantized_values.rescaled(
            gates[OUTPUT](cell) * cell_tanh(cell),
            np.float32(2.0**-30 / float(shown_scale)),
            shown_zero,
            x.dtype,
        )
        if projection := weights.projection:
            total = sums(y, shown_zero, projection, weights.projection_bias)
            y = quantized_values.rescaled(
                total, scale_of(projection) * shown_scale / y_scale, y_zero, x.dtype
            )
            limit = min(
                int(np.float32(projection_clip) / quantized_values.output_scale(node)[0]), 127
            )
            y = ops.clip(y, -limit, limit) if limit > 0 else y
        return [y, ops.cast(cell, dtype=DType.INT16)]

    return over_time(step, x, state, time_major=time_major)


def basic_gates(
    node: NodeContext, joined: Value, weight: Value, bias: Value, cell: Value
) -> tuple[Value, Value, Value]:
    """The output, the cell and the gates of the basic kernel, whose integers span -1 to 1."""
    whole, zero = _cell_bits(node, 4), ops.constant(128, DType.UINT8)
    sums = ops.integer_matmul(
        joined, ops.transpose(weight, perm=[1, 0]), zero, quantized_values.coded(node, 2, weight)[2]
    )
    # Unlike other kernels, this one rounds ties up in the shift too.
    multiplier = 4096 * float(quantized_values.input_scale(node, 3)[0])
    shift = max(-math.frexp(multiplier)[1], 0)
    raised = quantized_values.rescaled(sums + bias, multiplier * 2**shift) + (1 << shift >> 1)
    gates = ops.cast(ops.clip(ops.shift_right(raised, shift), *_INT16), dtype=DType.INT16)
    admitted, candidate, kept, shown = ops.pieces(gates, -1, [cell.shape[-1]] * 4)
    sigmoid, tanh = _curve(fixed_point.logistic, _GATE_BITS), _curve(fixed_point.tanh, _GATE_BITS)

    def times(a: Value, b: Value) -> Value:
        return ops.shift_right(a * b + 2**14, 15)

    added = quantized_values.rescaled(
        times(sigmoid(admitted), tanh(candidate)), 2.0**-whole, rounding="away"
    )
    cell = ops.clip(added + times(sigmoid(kept), ops.cast(cell, dtype=DType.INT32)), *_INT16)
    curved = tanh(
        quantized_values.rescaled(
            cell, 2.0 ** (whole - _GATE_BITS), 0, DType.INT16, rounding="away"
        )
    )
    y = quantized_values.rescaled(
        times(sigmoid(shown), curved), 2.0**-8, 128, DType.UINT8, rounding="away"
    )
    return y, ops.cast(cell, dtype=DType.INT16), gates
