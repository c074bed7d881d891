"""The logistic function and tanh as gemmlowp works them out in 16 bits, for integer LSTMs.

An error of a few steps here would grow from one time step to the next. Arrays hold int16 numbers
in int64. An argument has `whole` integer bits, and a result has none.
"""

import math
from typing import Any

import numpy as np

from irimport import Array
from irimport_mappings.tflite.tables import high_half, shifted

_ONE = 2**15 - 1


def _fixed(number: float, whole: int = 0) -> int:
    return round(math.ldexp(number, 15 - whole))


def _exp_of_negative(x: Array, whole: int) -> Any:
    """A Taylor series around -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 1 << (13 - whole)
    last = (x & (quarter - 1)) - quarter
    near = shifted(last, whole) + 2**12
    square = high_half(near, near)
    higher = high_half(
        shifted(high_half(square, square), -2) + high_half(square, near), _fixed(1 / 3)
    )
    centre = _fixed(math.exp(-1 / 8))
    y = np.minimum(centre + high_half(centre, near + shifted(higher + square, -1)), _ONE)
    for power in range(-2, min(whole, 5)):
        is_set = (last - x) & (1 << (15 - whole + power))
        y = np.where(is_set, high_half(y, _fixed(math.exp(-(2.0**power)))), y)
    if whole > 5:
        y = np.where(x < _fixed(-32, whole), 0, y)
    return np.where(x == 0, _ONE, y)


def _twice_inverse(x: Array) -> Any:
    """2 / (1 + x), with two integer bits, by three steps of Newton's method."""
    half = (x + _ONE + 1) >> 1
    y = _fixed(48 / 17, 2) + high_half(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        y = y + shifted(high_half(y, _fixed(1, 2) - high_half(half, y)), 2)
    return y


def logistic(x: Array, whole: int) -> Array:
    upper = shifted(_twice_inverse(_exp_of_negative(-np.abs(x), whole)), 1)
    return np.asarray(np.select([x > 0, x < 0], [upper, _ONE - upper], 2**14))


def tanh(x: Array, whole: int) -> Array:
    upper = shifted(_twice_inverse(_exp_of_negative(-np.abs(x), whole + 1)) - _fixed(1, 2), 2)
    return np.asarray(np.sign(x) * upper)
