"""Elementwise exponentials, logarithms, roots and trigonometry."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.elementwise import Binary, Unary, elementwise, in_float32
from irimport.core.graph import Value
from irimport.core.op import Tier
from irimport.core.type_rules import FLOATS
from irimport.ir import Array
from irimport.ops.math.arithmetic import absolute, sign
from irimport.ops.math.casts import widened
from irimport.ops.math.logic import select

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]

# NumPy has no erf. For |x| <= 4, erf(x) = tanh(x * p(x * x)) within 1e-7 relative error, where p
# has these coefficients (a minimax fit, highest power first). Beyond 4, erf is 1 in float32.
ERF_POLYNOMIAL = (
    1.418952705e-07,
    -5.669051955e-06,
    8.763999186e-05,
    -6.197898312e-04,
    -1.918267162e-04,
    0.1027690547,
    1.128379274,
)
_exact_erf = np.frompyfunc(math.erf, 1, 1)


@in_float32
def erf_kernel(x: Array) -> Any:
    """The error function, to the precision of `x`."""
    if x.dtype != np.float32:
        return np.asarray(_exact_erf(x), x.dtype)
    x = np.clip(x, -4.5, 4.5)
    square = x * x
    total = square * ERF_POLYNOMIAL[0]
    for coefficient in ERF_POLYNOMIAL[1:-1]:
        total += coefficient
        total *= square
    total += ERF_POLYNOMIAL[-1]
    total *= x
    return np.tanh(total)


def _unary(tier: Tier, name: str, kernel: Callable[..., Any], doc: str) -> Unary:
    return elementwise(tier, f"{name}(x)", kernel, FLOATS, doc)


_P, _C = Tier.PRIMITIVE, Tier.COMPOSITE

exp: Unary = _unary(_P, "exp", np.exp, "e to the power x.")
expm1: Unary = _unary(_P, "expm1", np.expm1, "exp(x) - 1, accurate near 0.")
log: Unary = _unary(_P, "log", np.log, "The natural logarithm.")
log1p: Unary = _unary(_P, "log1p", np.log1p, "log(1 + x), accurate near 0.")
sqrt: Unary = _unary(_P, "sqrt", np.sqrt, "The square root.")
sin: Unary = _unary(_P, "sin", np.sin, "The sine.")
cos: Unary = _unary(_P, "cos", np.cos, "The cosine.")
tanh: Unary = _unary(_P, "tanh", np.tanh, "The hyperbolic tangent.")
erf: Unary = _unary(_P, "erf", erf_kernel, "The error function.")
atan2: Binary = elementwise(_P, "atan2(y, x)", np.arctan2, FLOATS, "The angle of the point (x, y).")

tan: Unary = _unary(_C, "tan", np.tan, "The tangent.")
asin: Unary = _unary(_C, "asin", np.arcsin, "The inverse sine.")
acos: Unary = _unary(_C, "acos", np.arccos, "The inverse cosine.")
atan: Unary = _unary(_C, "atan", np.arctan, "The inverse tangent.")
sinh: Unary = _unary(_C, "sinh", np.sinh, "The hyperbolic sine.")
cosh: Unary = _unary(_C, "cosh", np.cosh, "The hyperbolic cosine.")
asinh: Unary = _unary(_C, "asinh", np.arcsinh, "The inverse hyperbolic sine.")
acosh: Unary = _unary(_C, "acosh", np.arccosh, "The inverse hyperbolic cosine.")
atanh: Unary = _unary(_C, "atanh", np.arctanh, "The inverse hyperbolic tangent.")


@tan.decomposition
@widened
def _(x: Value) -> Value:
    return sin(x) / cos(x)


@asin.decomposition
@widened
def _(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@acos.decomposition
@widened
def _(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)


@atan.decomposition
def _(x: Value) -> Value:
    return atan2(x, 1)


@sinh.decomposition
@widened
def _(x: Value) -> Value:
    return tanh(x) * cosh(x)


@cosh.decomposition
@widened
def _(x: Value) -> Value:
    root = exp(absolute(x) * 0.5)  # exp(x) overflows a little before cosh(x) does.
    return root * 0.5 * root + 0.5 / root / root


_LARGE = 1e9
"""Beyond this, x * x + 1 is x * x in every float type, and may overflow."""


@asinh.decomposition
@widened
def _(x: Value) -> Value:
    size = absolute(x)
    near = log1p(size + size * size / (1 + sqrt(size * size + 1)))
    return sign(x) * select(size > _LARGE, log(size) + math.log(2), near)


@acosh.decomposition
@widened
def _(x: Value) -> Value:
    near = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return select(x > _LARGE, log(x) + math.log(2), near)


@atanh.decomposition
@widened
def _(x: Value) -> Value:
    return (log1p(x) - log1p(-x)) * 0.5
