"""Functions of one element."""

import math
from collections.abc import Callable

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten import complex_numbers
from irimport_mappings.aten.arithmetic import hypot_of, truncated
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import Operand, countable, floats, is_complex
from irimport_mappings.common.complex_numbers import complex_of, parts_of

rules = RuleSet("pt2")


def of_floats(rules: RuleSet, names: str, function: Callable[[Value], Value]) -> None:
    """Add a function that takes integers as float32."""

    def rule(x: Value) -> Value:
        return function(*floats(x))

    rule.__name__ = names.split()[0]
    lower(rules, names)(rule)


def _rounding(names: str, function: Callable[[Value], Value]) -> None:
    def rule(x: Value) -> Value:
        return function(x) if x.dtype.is_float else x

    rule.__name__ = names.split()[0]
    lower(rules, names)(rule)


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "expm1", "log", "log1p", "sqrt", "erf"):
    of_floats(rules, f"{_name} prims::{_name}", getattr(ops, _name))
for _name in ("asin", "acos", "atan", "asinh", "acosh", "atanh"):
    of_floats(rules, f"{_name} arc{_name[1:]} prims::{_name}", getattr(ops, _name))
of_floats(
    rules, "exp prims::exp", lambda x: complex_numbers.exp(x) if is_complex(x.dtype) else ops.exp(x)
)
of_floats(rules, "exp2 prims::exp2", lambda x: ops.power(2, x))
of_floats(rules, "log2 prims::log2", lambda x: _logarithm(x, base=2))
of_floats(rules, "log10 prims::log10", lambda x: _logarithm(x, base=10))
of_floats(rules, "reciprocal prims::reciprocal", lambda x: 1 / x)
of_floats(rules, "rsqrt prims::rsqrt", lambda x: 1 / ops.sqrt(x))
of_floats(rules, "sigmoid special_expit", ops.sigmoid)
of_floats(rules, "deg2rad", lambda x: x * (math.pi / 180))
of_floats(rules, "rad2deg", lambda x: x * (180 / math.pi))
of_floats(rules, "frac", lambda x: x - truncated(x))
of_floats(
    rules, "sinc", lambda x: ops.select(ops.equal(x, 0), 1, ops.sin(x * math.pi) / (x * math.pi))
)
of_floats(rules, "prims::cbrt", lambda x: ops.sign(x) * ops.power(ops.absolute(x), 1 / 3))
_rounding("floor prims::floor", ops.floor)
_rounding("ceil prims::ceil", ops.ceil)
_rounding("round prims::round", ops.round_even)
_rounding("trunc fix prims::trunc", truncated)


@ops.widened
def _logarithm(x: Value, *, base: int) -> Value:
    """A power of the base gives a whole number exactly, since `floor` often follows."""
    estimate = ops.log(x) / math.log(base)
    whole = ops.round_even(estimate)
    return ops.select(ops.equal(ops.power(base, whole), x), whole, estimate)


@lower(rules, "round.decimals")
@ops.widened
def round_decimals(x: Value, *, decimals: int) -> Value:
    unit = 10.0 ** abs(decimals)
    return ops.round_even(x * unit) / unit if decimals >= 0 else ops.round_even(x / unit) * unit


@lower(rules, "abs absolute prims::abs")
def absolute(x: Value) -> Value:
    if is_complex(x.dtype):
        return hypot_of(*parts_of(x))
    return x if x.dtype is DType.BOOL else ops.absolute(x)


@lower(rules, "neg negative prims::neg")
def neg(x: Value) -> Value:
    return complex_of(*map(ops.neg, parts_of(x))) if is_complex(x.dtype) else -x


@lower(rules, "sign sgn prims::sign")
def sign(x: Value) -> Value:
    """That of NaN is 0."""
    if x.dtype.is_float:
        return ops.select(ops.is_nan(x), 0, ops.sign(x))
    return x if x.dtype is DType.BOOL else ops.sign(x)


@lower(rules, "signbit")
def signbit(x: Value) -> Value:
    """Dividing by it tells the sign of a zero."""
    return (x < 0) | (1 / x < 0) if x.dtype.is_float else countable(x) < 0


@lower(rules, "copysign.Tensor copysign.Scalar")
def copysign(x: Value, y: Operand) -> Value:
    magnitude, other = floats(x, y)
    return ops.select(signbit(other), -ops.absolute(magnitude), ops.absolute(magnitude))


@lower(rules, "logit special_logit")
def logit(x: Value, *, eps: float | None = None) -> Value:
    (x,) = floats(x)
    if eps is not None and eps >= 0:
        x = ops.select(x < eps, eps, ops.minimum(x, 1 - eps))
    return ops.log(x / (1 - x))


@lower(rules, "nan_to_num")
def nan_to_num(
    x: Value, *, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if not (x.dtype.is_float or is_complex(x.dtype)):
        return x
    finite = ops.select(ops.is_nan(x), nan or 0, x)
    least, most = x.dtype.finite_range
    finite = ops.select(ops.equal(x, math.inf), most if posinf is None else posinf, finite)
    return ops.select(ops.equal(x, -math.inf), least if neginf is None else neginf, finite)
