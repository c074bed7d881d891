"""GELU, SiLU and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.passes.fusion.idioms import is_close, line_up, maybe_reshaped, reduced
from irimport.passes.rewrite.expressions import Expression, call, number, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.products import product

X = var("x")


@rewrite(call(ops.mul, X, call(ops.sigmoid, X)))
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return ops.silu(x)


def _gated(step: Expression) -> Expression:
    """`outer * x * (offset + height * step)`."""
    return product(call(ops.add, number("offset"), product(step, times="height")), X, times="outer")


_LINE = product(X, times="linear")
_CUBIC = product(call(ops.add, product(X, X, X, times="cubic"), _LINE), times="inner") | product(
    call(ops.add, product(X, X, times="cubic"), number("linear")), X, times="inner"
)


@rewrite(_gated(call(ops.erf, _LINE) | call(ops.tanh, _CUBIC)))
def gelu(
    x: Value,
    outer: float,
    offset: float,
    height: float,
    linear: float,
    inner: float | None,
    cubic: float | None,
) -> Value | None:
    """`x * (1 + erf(x / sqrt(2))) / 2`, or the same with the usual tanh in place of the erf."""
    if offset != height or outer * height != 0.5:
        return None
    if inner is None or cubic is None:
        return ops.gelu(x) if is_close(linear, math.sqrt(0.5), x.dtype) else None
    slope = math.sqrt(2 / math.pi)
    pairs = ((inner * linear, slope), (inner * cubic, slope * 0.044715))
    fits = all(is_close(found, exact, x.dtype) for found, exact in pairs)
    return ops.gelu(x, approximate=True) if fits else None


# Without the shift by the greatest element the exponentials overflow, which softmax never does.
_SHIFTED = call(ops.sub, X, maybe_reshaped(reduced(ops.reduce_max, X)).named("top"))
_TOTAL = maybe_reshaped(reduced(ops.reduce_sum, call(ops.exp, _SHIFTED)))


@rewrite(product(call(ops.exp, _SHIFTED), over=_TOTAL.named("total")))
def softmax(x: Value, axes: Sequence[int], top: Value, total: Value) -> Value | None:
    """`exp(x - max) / sum(exp(x - max))`."""
    fits = len(axes) == 1 and line_up(x, axes, top, total)
    return ops.softmax(x, axis=axes[0]) if fits else None


@rewrite(call(ops.sub, _SHIFTED, maybe_reshaped(call(ops.log, _TOTAL)).named("total")))
def log_softmax(x: Value, axes: Sequence[int], top: Value, total: Value) -> Value | None:
    """`x - max - log(sum(exp(x - max)))`."""
    fits = len(axes) == 1 and line_up(x, axes, top, total)
    return ops.log_softmax(x, axis=axes[0]) if fits else None


PATTERNS = (silu, gelu, softmax, log_softmax)
