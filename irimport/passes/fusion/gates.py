"""The activations of mobile vision models: hard sigmoid, hard swish, Mish, softsign and PReLU."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import Value
from irimport.passes.fusion.idioms import is_close
from irimport.passes.rewrite.expressions import Expression, call, number, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.products import product

X, SLOPE = var("x"), var("slope")


def _is_fixed_function(result: Value | None, x: Value) -> bool:
    """Whether floats lead from `x` to `result` by way of no weight, which fusing would lose."""
    if result is None or result is x:
        return x.dtype.is_float
    if result.producer is None:
        return not result.is_weight
    return all(_is_fixed_function(operand, x) for operand in result.producer.inputs)


def _clamped(operand: Expression, high: float) -> Expression:
    raised = call(ops.relu, operand) | call(ops.maximum, operand, 0.0)
    return (
        call(ops.clip, operand, 0.0, high)
        | call(ops.minimum, raised, high)
        | call(ops.clip, raised, None, high)
        | call(ops.maximum, call(ops.minimum, operand, high), 0.0)
    )


_RAMP = _clamped(call(ops.add, X, 3.0), 6.0)
_LINE = call(ops.add, call(ops.mul, X, number("factor")) | call(ops.div, X, number("over")), 0.5)


@rewrite(product(_RAMP, times="factor").named("y"))
def sixth_of_a_ramp(x: Value, y: Value, factor: float) -> Value | None:
    """`relu6(x + 3) / 6`."""
    fits = _is_fixed_function(y, x) and is_close(factor, 1 / 6, x.dtype)
    return ops.hard_sigmoid(x) if fits else None


@rewrite(_clamped(_LINE, 1.0).named("y"))
def hard_sigmoid(x: Value, y: Value, factor: float | None, over: float | None) -> Value | None:
    """`clip(alpha * x + 0.5, 0, 1)`."""
    alpha = 1 / over if over else factor
    return ops.hard_sigmoid(x, alpha=alpha) if alpha and _is_fixed_function(y, x) else None


@rewrite(
    product(_RAMP, X, times="factor").named("y")
    | call(ops.mul, call(ops.hard_sigmoid, X, alpha=var("factor")), X).named("y")
)
def hard_swish(x: Value, y: Value, factor: float) -> Value | None:
    """`x * relu6(x + 3) / 6`."""
    fits = _is_fixed_function(y, x) and is_close(factor, 1 / 6, x.dtype)
    return ops.hard_swish(x) if fits else None


@rewrite(call(ops.mul, call(ops.tanh, call(ops.softplus, X)), X))
def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    return ops.mish(x)


@rewrite(call(ops.div, X, call(ops.add, call(ops.absolute, X), 1.0)).named("y"))
def softsign(x: Value, y: Value) -> Value | None:
    """`x / (1 + absolute(x))`."""
    return ops.softsign(x) if _is_fixed_function(y, x) else None


_SLOPED = call(ops.mul, X, SLOPE)
_IS_LOW = (call(ops.less, X, 0.0) | call(ops.less_equal, X, 0.0)).named("part")
_IS_HIGH = (call(ops.less, 0.0, X) | call(ops.less_equal, 0.0, X)).named("part")
_BELOW = (call(ops.minimum, X, 0.0) | call(ops.clip, X, None, 0.0)).named("part")
_MIRRORED = call(ops.relu, call(ops.neg, X)).named("mirrored")


@rewrite(
    call(ops.select, _IS_LOW, _SLOPED, X)
    | call(ops.select, _IS_HIGH, X, _SLOPED)
    | call(ops.add, call(ops.relu, X), call(ops.mul, _BELOW | _MIRRORED, SLOPE))
    | call(ops.sub, call(ops.relu, X), call(ops.mul, _MIRRORED, SLOPE)).named("difference")
)
def prelu(
    x: Value, slope: Value, part: Value | None, mirrored: Value | None, difference: Value | None
) -> Value | None:
    """A choice by the sign of `x`, or the sum of its two parts as Keras has it."""
    if slope.initializer is None or not _is_fixed_function(part, x):
        return None
    slope = -slope if mirrored and not difference else slope
    if slope.initializer is not None and not slope.is_weight and slope.size == 1:
        return ops.leaky_relu(x, slope=float(slope.constant.item()))  # type: ignore[union-attr]
    return ops.prelu(x, slope)


PATTERNS = (sixth_of_a_ramp, hard_sigmoid, hard_swish, mish, softsign, prelu)
