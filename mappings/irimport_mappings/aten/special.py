"""Special functions, from the core's elementary ones. Each is accurate to a few roundings."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten.functions import of_floats

rules = RuleSet("pt2")

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
"""Those of even index, from 2 on."""


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    total = ops.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + float(coefficient)
    return total


@functools.cache
def _erfcx_coefficients(degree: int) -> Sequence[float]:
    """Of `erfcx(x) * (x + 3)` in `(x - 3) / (x + 3)`, which is smooth for all x from 0 on."""

    def scaled(t: float) -> float:
        x = 3 * (1 + t) / (1 - t)
        if x < 4:
            return math.erfc(x) * math.exp(x * x) * (x + 3)
        fraction = functools.reduce(lambda rest, n: x + n / 2 / rest, range(200, 0, -1), x)
        return (x + 3) / fraction / math.sqrt(math.pi)

    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(scaled), degree)
    return [*map(float, np.polynomial.chebyshev.cheb2poly(series))]


def _erfcx_of_magnitude(x: Value) -> Value:
    shifted = ops.absolute(x) + 3
    degree = 22 if x.dtype is DType.FLOAT64 else 10
    return _polynomial(1 - 6 / shifted, _erfcx_coefficients(degree)) / shifted


@ops.widened
def _erfcx(x: Value) -> Value:
    tail = _erfcx_of_magnitude(x)
    return ops.select(x < 0, 2 * ops.exp(x * x) - tail, tail)


@ops.widened
def _erfc(x: Value) -> Value:
    return ops.select(x < 0.5, 1 - ops.erf(x), _erfcx_of_magnitude(x) * ops.exp(-x * x))


def _inverse_erfc(tail: Value) -> Value:
    """For a `tail` up to 1. Newton's method on its logarithm converges from any start."""
    logarithm = ops.log(tail)
    x = ops.sqrt(-logarithm) * 0.8
    for _ in range(5 if tail.dtype is DType.FLOAT64 else 4):
        scaled = _erfcx_of_magnitude(x)
        x = ops.absolute(
            x + (ops.log(scaled) - x * x - logarithm) * scaled * (math.sqrt(math.pi) / 2)
        )
    return ops.select(ops.equal(tail, 0), math.inf, x)


@ops.widened
def _erfinv(y: Value) -> Value:
    """Near 0, a last step on `erf` itself restores the digits that `1 - y` has lost."""
    x = ops.sign(y) * _inverse_erfc(1 - ops.absolute(y))
    x = ops.select(ops.absolute(y) < 1e-3, y * (math.sqrt(math.pi) / 2), x)
    refined = x - (ops.erf(x) - y) * ops.exp(x * x) * (math.sqrt(math.pi) / 2)
    return ops.select(ops.absolute(y) < 0.5, refined, x)


@ops.widened
def _ndtri(p: Value) -> Value:
    return ops.sign(p - 0.5) * _inverse_erfc(2 * ops.minimum(p, 1 - p)) * math.sqrt(2)


def _shift(x: Value) -> int:
    """From this argument on, the asymptotic series below are as exact as the type of `x`."""
    return 8 if x.dtype is DType.FLOAT64 else 3


def _is_pole(x: Value) -> Value:
    return (x <= 0) & ops.equal(x, ops.floor(x))


@ops.widened
def _lgamma(x: Value) -> Value:
    """Stirling's series, after steps up from a small argument or the reflection of a negative."""
    y, shift = ops.select(x < 0, 1 - x, x), _shift(x)
    small = ops.minimum(y, shift)
    steps = functools.reduce(ops.mul, (small + n for n in range(shift)))
    z = ops.select(y < shift, y + shift, y)
    series = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI[: shift + 2], 1)]
    stirling = (z - 0.5) * (ops.log(z) - 1) + (math.log(2 * math.pi) - 1) / 2
    value = (
        stirling + _polynomial(1 / (z * z), series) / z - ops.select(y < shift, ops.log(steps), 0)
    )
    sine = ops.absolute(ops.sin((x - ops.round_even(x)) * math.pi))
    value = ops.select(x < 0, math.log(math.pi) - ops.log(sine) - value, value)
    value = ops.select(ops.equal(x, 1) | ops.equal(x, 2), 0, value)
    return ops.select(_is_pole(x), math.inf, value)


@ops.widened
def _digamma(x: Value) -> Value:
    y, shift = ops.select(x < 0, 1 - x, x), _shift(x) + 1
    z = y + shift
    series = [0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI[:shift], 1))]
    value = ops.log(z) - 0.5 / z - _polynomial(1 / (z * z), series)
    value = functools.reduce(ops.sub, (1 / (y + n) for n in range(shift)), value)
    reflected = value - math.pi / ops.tan((x - ops.round_even(x)) * math.pi)
    value = ops.select(x < 0, ops.select(_is_pole(x), math.nan, reflected), value)
    return ops.select(ops.equal(x, 0), -1 / x, value)


@ops.widened
def _scaled_bessel(x: Value, *, order: int) -> Value:
    """The modified function of the first kind, times `exp(-|x|)`: by one series or the other."""
    a = ops.absolute(x)
    limit, near_terms, far_terms = (20, 45, 22) if x.dtype is DType.FLOAT64 else (9, 18, 9)
    small, near = ops.minimum(a, limit), ops.constant(1, x.dtype)
    for n in range(near_terms, 0, -1):
        near = 1 + near * (small * small) / (4 * n * (n + order))
    ratios = (((2 * n - 1) ** 2 - 4 * order**2) / (8 * n) for n in range(1, far_terms))
    far = _polynomial(1 / a, np.cumprod([1, *ratios]).tolist()) / ops.sqrt(2 * math.pi * a)
    value = ops.select(a < limit, (near * small / 2 if order else near) * ops.exp(-small), far)
    return value * ops.sign(x) if order else value


@ops.widened
def _bessel(x: Value, *, order: int) -> Value:
    root = ops.exp(ops.absolute(x) / 2)
    return _scaled_bessel(x, order=order) * root * root


_FUNCTIONS = {
    "erfc special_erfc prims::erfc": _erfc,
    "special_erfcx prims::erfcx": _erfcx,
    "erfinv special_erfinv prims::erf_inv": _erfinv,
    "special_ndtri prims::ndtri": _ndtri,
    "lgamma special_gammaln prims::lgamma": _lgamma,
    "digamma special_digamma special_psi prims::digamma": _digamma,
    "i0 special_i0 special_modified_bessel_i0 prims::bessel_i0": lambda x: _bessel(x, order=0),
    "special_i1 special_modified_bessel_i1 prims::bessel_i1": lambda x: _bessel(x, order=1),
    "special_i0e prims::bessel_i0e": lambda x: _scaled_bessel(x, order=0),
    "special_i1e prims::bessel_i1e": lambda x: _scaled_bessel(x, order=1),
}
for _names, _function in _FUNCTIONS.items():
    of_floats(rules, _names, _function)
