"""The functions of floats that TFLite lacks.

XNNPACK simplifies `(1 + x) - 1` to `x`, so none of these relies on how a step is rounded.
"""

from __future__ import annotations

import math

from irimport import ops
from irimport.core.graph import Value
from irimport.formats.tflite.export.table import is_float, lowers
from irimport.ir import DType
from irimport.ops.math.cumulative import running
from irimport.ops.math.transcendental import ERF_POLYNOMIAL
from irimport.passes.rewrite.expressions import scalar_of


@lowers(ops.power, when=is_float)
def _(x: Value, y: Value) -> Value:
    """Micro has no POW."""
    size = ops.exp(ops.log(ops.absolute(x)) * y)
    half = y * 0.5
    negative = ops.select(ops.equal(ops.floor(half), half), size, -size)
    negative = ops.select(ops.equal(ops.floor(y), y), negative, math.nan)
    return ops.select(ops.equal(y, 0), 1, ops.select(x < 0, negative, size))


@lowers(ops.erf)
def _(x: Value) -> Value:
    x = ops.clip(x, -4.5, 4.5)
    square = x * x
    total = square * ERF_POLYNOMIAL[0]
    for coefficient in ERF_POLYNOMIAL[1:-1]:
        total = (total + coefficient) * square
    return ops.tanh((total + ERF_POLYNOMIAL[-1]) * x)


def _near_zero(x: Value, factors: tuple[float, ...], otherwise: Value) -> Value:
    """`x` times a polynomial that starts with 1, where `otherwise` would lose digits."""
    total = x * factors[-1]
    for factor in reversed(factors[:-1]):
        total = (total + factor) * x
    return ops.select(ops.absolute(x) < 1 / 16, (total + 1) * x, otherwise)


@lowers(ops.expm1)
def _(x: Value) -> Value:
    power = ops.exp(x)
    far = ops.select(x < 32, power - 1, ops.select(ops.is_nan(x), x, power))
    return _near_zero(x, (1 / 2, 1 / 6, 1 / 24), far)


@lowers(ops.log1p)
def _(x: Value) -> Value:
    """XNNPACK's logarithm of infinity and of NaN is finite on some processors."""
    far = ops.select(x < math.inf, ops.log(x + 1), x)
    return _near_zero(x, (-1 / 2, 1 / 3, -1 / 4, 1 / 5), far)


@lowers(ops.softplus)
def _(x: Value) -> Value:
    """Below 1/256, two terms of the series of `log1p` are more exact than its sum with 1."""
    small = ops.exp(-ops.absolute(x))
    return ops.relu(x) + ops.select(small < 1 / 256, small * (small * -0.5 + 1), ops.log(small + 1))


@lowers(ops.mish)
def _(x: Value) -> Value:
    power = ops.exp(ops.minimum(x, 20))
    rise = power * (power + 2)
    return x * (rise / (rise + 2))


@lowers(ops.log_cumsum_exp)
def _(x: Value, *, axis: int) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        top = ops.select(ops.is_nan(a) | (b < a), a, b)
        total = top + ops.log1p(ops.exp(-ops.absolute(a - b)))
        return ops.select(ops.absolute(top) < math.inf, total, top)

    return running(x, log_add_exp, axis=axis)


@lowers(ops.count_steps)
def _(start: Value, limit: Value, delta: Value, *, dtype: DType) -> Value:
    """In place of float64 it counts in integers, of which `delta` is about 2 ** 30."""
    if scalar_of(start) == 0 and abs(math.frexp(scalar_of(delta) or 0)[0]) == 0.5:
        return ops.cast(ops.ceil(limit / delta), dtype=dtype)
    exponent = ops.floor(ops.log(ops.absolute(delta)) * (1 / math.log(2)))
    unit = ops.power(2, exponent - 30) * ops.sign(delta)
    ops.require(ops.absolute((limit - start) / delta) < 2**31, "the range is too long")
    first, last, step = (ops.cast(v / unit, dtype=DType.INT64) for v in (start, limit, delta))
    return ops.cast((last - first + step - 1) / step, dtype=dtype)
