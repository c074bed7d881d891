"""Functions that integer kernels look up in tables, or approximate in fixed point.

Their own error is more than a step, so the true function would not give their results.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from irimport import Array, DType, Value, ops
from irimport_mappings.tflite.quantized_values import nearest, rescaled

_INT16 = -(2**15), 2**15 - 1


def table_of(
    domain: DType, function: Callable[[Array], Array], dtype: DType
) -> Callable[[Value], Value]:
    """`function` as a look-up in a table of all the integers of `domain`. Its results saturate."""
    low, high = map(int, domain.finite_range)
    table = ops.constant(np.clip(function(np.arange(low, high + 1)), *dtype.finite_range), dtype)
    return lambda x: ops.gather(table, ops.cast(x, dtype=DType.INT32) - low, axis=0)


def _knots(function: Callable[[Array], Array], low: float, high: float, count: int) -> Array:
    """Whole values of `function`, each moved by half of the error in the middle of its segment."""
    with np.errstate(all="ignore"):
        values = np.nan_to_num(
            function(np.linspace(low, high, 2 * count + 1)), posinf=2.0**40, neginf=-(2.0**40)
        )
    knots, middles = nearest(values[::2]), nearest(values[1::2])
    knots[:-1] -= nearest((nearest((values[2::2] + knots[:-1]) / 2) - middles) / 2)
    return np.asarray(knots)


def interpolated(x: Value, function: Callable[[Array], Array], low: float, high: float) -> Value:
    """`function`, which gives int16 steps, in 512 segments. The int16 `x` spans `low` to `high`."""
    table = np.clip(_knots(function, low, high, 512), *_INT16).astype(np.int32)
    x = ops.cast(x, dtype=DType.INT32)
    segment = ops.shift_right(x, 7) + 256
    start, slope = (ops.gather(ops.constant(a), segment, axis=0) for a in (table, np.diff(table)))
    return start + ops.shift_right(slope * (x & 127) + 64, 7)


def softmax16(x: Value, scale: float) -> Value:
    """The softmax of int16 integers along their last axis, in steps of 2**-15."""
    wide = ops.cast(x, dtype=DType.INT32)
    below = wide - ops.reduce_max(wide, axes=[-1], keep=True)
    exponents = rescaled(below, scale / (10 / 65535), _INT16[1], DType.INT16)
    powers = interpolated(exponents, lambda v: np.exp(v) * 2**15, -10, 0)
    powers = ops.cast(powers, dtype=DType.INT64)
    total = ops.reduce_sum(powers, axes=[-1], keep=True)
    is_reached = ops.constant([2**power for power in range(1, 31)]) <= total
    logarithm = ops.reduce_sum(ops.cast(is_reached, dtype=DType.INT64), axes=[-1], keep=True)
    mantissa = ops.shift_right(ops.shift_left(total, 30 - logarithm) + 2**13, 14)
    inverse = interpolated(ops.clip(mantissa - 3 * 2**15, *_INT16), lambda v: 2**15 / (1 + v), 0, 1)
    scaled = powers * ops.cast(inverse, dtype=DType.INT64) + ops.shift_left(1, logarithm - 1)
    return ops.cast(ops.clip(ops.shift_right(scaled, logarithm), 0, _INT16[1]), dtype=DType.INT16)


def sigmoid16(x: Value, scale: float, *, is_tanh: bool) -> Value:
    """The logistic function of int16 integers, or tanh by way of it, in steps of 2**-15."""
    multiplier, shift = scale * 4096 * 3, 0
    while multiplier <= _INT16[1] / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    wide = ops.cast(x, dtype=DType.INT64)
    place = ops.shift_right(wide * int(multiplier) + (1 << shift >> 1), shift)
    bits = 8 if is_tanh else 9
    table = np.minimum(_knots(lambda v: 2**16 / (1 + np.exp(-v)), 0, 255 / 24, 255), 2**16 - 1)
    starts = [*table[:-1], 2**16 - 1 if is_tanh else 2**16 - 2]
    size = ops.absolute(place)
    segment = ops.minimum(ops.shift_right(size, bits), 255)
    start, slope = (
        ops.gather(ops.constant(a, DType.INT64), segment, axis=0)
        for a in (starts, [*np.diff(table), 0])
    )
    upper = ops.shift_left(start, bits) + slope * (size & (2**bits - 1))
    y = ops.select(place >= 0, upper, 2 ** (16 + bits) - 1 - upper)
    y = ops.shift_right(y + 2**7 - 2**23, 8) if is_tanh else ops.shift_right(y + 2**9, 10)
    return ops.cast(y, dtype=DType.INT16)


def high_half(a: Any, b: Any) -> Any:
    """The rounded product of two numbers of 15 fractional bits."""
    return np.minimum((a * b + 2**14) >> 15, _INT16[1])


def shifted(x: Any, bits: int) -> Any:
    """int16 times 2**bits. It saturates, or rounds with ties away from zero."""
    return np.clip(x << bits, *_INT16) if bits >= 0 else nearest(x * 2.0**bits).astype(np.int64)


def _short(multiplier: float) -> tuple[int, int]:
    fraction, exponent = math.frexp(multiplier)
    return min((int(nearest(fraction * 2**31)) + 2**15) >> 16, _INT16[1]), exponent


def hard_swish8(steps: Array, x_scale: np.float32, y_scale: np.float32) -> Array:
    """The hard swish of 8-bit integers less their zero point, in steps of the result."""
    fine, fine_scale = steps * 128, x_scale / np.float32(128)
    to_result, result_exponent = _short(float(fine_scale / y_scale))
    to_gate, gate_exponent = _short(float(fine_scale / np.float32(3 / 32768)))
    gate = high_half(shifted(fine, max(gate_exponent - 1, 0)), to_gate)
    gate = (shifted(gate, min(gate_exponent, 1)) + 2**15) >> 1
    product = np.trunc(gate * high_half(fine, to_result) / 2**15).astype(np.int64)
    result: Array = shifted(product, result_exponent)
    return result
