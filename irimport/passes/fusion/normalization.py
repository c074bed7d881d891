"""Layer normalization and RMS normalization."""

from __future__ import annotations

from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import dims
from irimport.passes.fusion.idioms import as_trailing, is_close, line_up, maybe_reshaped, reduced
from irimport.passes.rewrite.expressions import Expression, call, number, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.products import product

X, SCALE, BIAS = var("x"), var("scale"), var("bias")
_SUM = reduced(ops.reduce_sum, X, var("keep"))


@rewrite(call(ops.mul, _SUM, number("factor")) | call(ops.div, _SUM, number("divisor")))
def mean(
    x: Value, axes: Sequence[int], keep: bool, factor: float | None, divisor: float | None
) -> Value | None:
    """A sum divided by the number of its terms."""
    count = dims.product(x.shape[axis] for axis in axes)
    if not (x.dtype.is_float and isinstance(count, int) and count > 0):
        return None
    fits = divisor == count or (factor is not None and is_close(factor, 1 / count, x.dtype))
    return ops.reduce_mean(x, axes=axes, keep=keep) if fits else None


def _squared(base: Expression) -> Expression:
    return call(ops.power, base, 2) | call(ops.mul, base, base)


def _padded(mean_square: Expression) -> Expression:
    return call(ops.add, maybe_reshaped(mean_square), number("epsilon")).named("spread")


def _divided_by_root(numerator: Expression, padded: Expression) -> Expression:
    """The quotient, with a scale if that is multiplied in before the end."""
    root, inverse = call(ops.sqrt, padded), call(ops.power, padded, -0.5)
    return (
        product(numerator, over=root)
        | product(inverse, numerator)
        | product(numerator, SCALE, over=root)
        | product(inverse, numerator, SCALE)
    )


_MEAN = maybe_reshaped(reduced(ops.reduce_mean, X)).named("centre")
_CENTRED = call(ops.sub, X, _MEAN)
_FROM_MOMENTS = call(
    ops.sub,
    reduced(ops.reduce_mean, product(X, X), var("keep")),
    _squared(reduced(ops.reduce_mean, X, var("keep"))),
)
_PADDED_VARIANCE = _padded(
    reduced(ops.reduce_mean, product(_CENTRED, _CENTRED))
    | _FROM_MOMENTS
    | call(ops.maximum, _FROM_MOMENTS, 0.0)  # Rounding alone can make it negative.
)

# TensorFlow's form: x * gain + (bias - mean * gain).
_INVERSE_DEVIATION = call(ops.div, 1, call(ops.sqrt, _PADDED_VARIANCE))
_GAIN = (call(ops.mul, _INVERSE_DEVIATION, SCALE) | _INVERSE_DEVIATION).named("gain")
_AS_GAIN_AND_OFFSET = call(
    ops.add, call(ops.sub, BIAS, call(ops.mul, _MEAN, var("gain"))), call(ops.mul, X, _GAIN)
)


@rewrite(_divided_by_root(_CENTRED, _PADDED_VARIANCE) | _AS_GAIN_AND_OFFSET)
def layer_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    axes: Sequence[int],
    epsilon: float,
    centre: Value,
    spread: Value,
) -> Value | None:
    """`(x - mean) / sqrt(variance + epsilon)`."""
    if not line_up(x, axes, centre, spread):
        return None
    result = _normalized(ops.layer_norm, x, scale, axes, epsilon)
    return result if bias is None else result + bias


@rewrite(_divided_by_root(X, _padded(reduced(ops.reduce_mean, product(X, X)))))
def rms_norm(
    x: Value, scale: Value | None, axes: Sequence[int], epsilon: float, spread: Value
) -> Value | None:
    """`x / sqrt(mean(x * x) + epsilon)`."""
    return _normalized(ops.rms_norm, x, scale, axes, epsilon) if line_up(x, axes, spread) else None


def _normalized(
    op: AnyOp, x: Value, scale: Value | None, axes: Sequence[int], epsilon: float
) -> Value:
    """The ops work on the last axes, so others are moved there and back."""
    perm = sorted(range(x.rank), key=lambda axis: axis in axes)
    result = op(ops.transpose(x, perm=perm), axis=x.rank - len(axes), epsilon=epsilon)
    result = ops.transpose(result, perm=[perm.index(axis) for axis in range(x.rank)])
    return result if scale is None else result * scale


def _norm(op: AnyOp, *operands: Expression) -> Expression:
    return call(op, X, *operands, axis=var("axis"), epsilon=var("epsilon"))


@rewrite(call(ops.mul, _norm(ops.layer_norm).named("centred") | _norm(ops.rms_norm), SCALE))
def with_scale(
    x: Value, scale: Value, axis: int, epsilon: float, centred: Value | None
) -> Value | None:
    """A normalization that has no scale yet, times one."""
    fitted = as_trailing(scale, x.shape[axis:])
    op: AnyOp = ops.layer_norm if centred else ops.rms_norm
    return fitted and op(x, fitted, axis=axis, epsilon=epsilon)


@rewrite(call(ops.add, _norm(ops.layer_norm, SCALE), BIAS))
def with_bias(
    x: Value, scale: Value | None, bias: Value, axis: int, epsilon: float
) -> Value | None:
    """A layer normalization that has no bias yet, plus one."""
    fitted = as_trailing(bias, x.shape[axis:])
    return fitted and ops.layer_norm(x, scale, fitted, axis=axis, epsilon=epsilon)


PATTERNS = (mean, layer_norm, rms_norm, with_scale, with_bias)
