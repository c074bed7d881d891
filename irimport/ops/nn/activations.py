"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import Unary, elementwise, in_float32
from irimport.core.graph import Value
from irimport.core.op import Tier
from irimport.core.signature import Axis
from irimport.core.type_rules import FLOATS, NUMBERS, Floats, Numbers, broadcast_type, common_dtype
from irimport.ir import Array, DType, TensorType
from irimport.ops.math.arithmetic import absolute, clip, minimum
from irimport.ops.math.casts import cast, widened
from irimport.ops.math.logic import equal, select
from irimport.ops.math.reductions import reduce_max, reduce_sum
from irimport.ops.math.transcendental import erf, erf_kernel, exp, expm1, log1p, tanh

__all__ = [
    "elu",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "log_softmax",
    "mish",
    "prelu",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
]


def _same_floats(x: Value) -> TensorType:
    common_dtype(x, among=FLOATS)
    return x.tensor_type


@in_float32
def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


_C = Tier.COMPOSITE

relu: Unary = elementwise(
    _C, "relu(x)", lambda x: np.maximum(x, 0), NUMBERS, "maximum(x, 0).", idempotent=True
)
sigmoid: Unary = elementwise(_C, "sigmoid(x)", _sigmoid, FLOATS, "1 / (1 + exp(-x)).")
silu: Unary = elementwise(_C, "silu(x)", lambda x: x * _sigmoid(x), FLOATS, "x * sigmoid(x).")
softplus: Unary = elementwise(
    _C, "softplus(x)", in_float32(lambda x: np.logaddexp(x, 0)), FLOATS, "log(1 + exp(x))."
)


@relu.decomposition
def _(x: Value) -> Value:
    return select(x < 0, 0, x)


@sigmoid.decomposition
@widened
def _(x: Value) -> Value:
    small = exp(select(x < 0, x, -x))  # Neither it nor its gradient can overflow.
    return select(x < 0, small, 1) / (1 + small)


@silu.decomposition
@widened
def _(x: Value) -> Value:
    return x * sigmoid(x)


@softplus.decomposition
@widened
def _(x: Value) -> Value:
    return relu(x) + log1p(exp(select(x < 0, x, -x)))


@composite.having(elementwise=True)
def leaky_relu(x: Floats, *, slope: float) -> TensorType:
    """`slope * x` where x is negative, and x elsewhere."""
    return _same_floats(x)


@leaky_relu.kernel
@in_float32
def _(x: Array, *, slope: float) -> Any:
    return np.maximum(x, x * slope) if 0 < slope <= 1 else np.where(x < 0, x * slope, x)


@leaky_relu.decomposition
@widened
def _(x: Value, *, slope: float) -> Value:
    return select(x < 0, x * slope, x)


@composite.having(elementwise=True)
def elu(x: Floats, *, alpha: float) -> TensorType:
    """`alpha * (exp(x) - 1)` where x is negative, and x elsewhere."""
    return _same_floats(x)


@elu.kernel
@in_float32
def _(x: Array, *, alpha: float) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


@elu.decomposition
@widened
def _(x: Value, *, alpha: float) -> Value:
    return select(x < 0, alpha * expm1(minimum(x, 0)), x)


@composite.having(elementwise=True, weights=("slope",))
def prelu(x: Numbers, slope: Numbers) -> TensorType:
    """`leaky_relu` with a tensor of slopes, which broadcasts."""
    return broadcast_type(common_dtype(x, slope), (x, slope))


prelu.kernel(lambda x, slope: np.where(x < 0, slope * x, x))
prelu.decomposition(lambda x, slope: select(x < 0, slope * x, x))


@composite.having(elementwise=True)
def hard_sigmoid(x: Floats, *, alpha: float = 1 / 6, beta: float = 0.5) -> TensorType:
    """`clip(alpha * x + beta, 0, 1)`."""
    return _same_floats(x)


hard_sigmoid.kernel(in_float32(lambda x, *, alpha, beta: np.clip(alpha * x + beta, 0, 1)))
hard_sigmoid.decomposition(widened(lambda x, *, alpha, beta: clip(alpha * x + beta, 0, 1)))


@composite.having(elementwise=True)
def hard_swish(x: Floats) -> TensorType:
    """`x * clip(x / 6 + 0.5, 0, 1)`."""
    return _same_floats(x)


hard_swish.kernel(in_float32(lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1)))
hard_swish.decomposition(widened(lambda x: x * hard_sigmoid(x)))


@composite.having(elementwise=True)
def mish(x: Floats) -> TensorType:
    """`x * tanh(softplus(x))`."""
    return _same_floats(x)


mish.kernel(in_float32(lambda x: x * np.tanh(np.logaddexp(x, 0))))
mish.decomposition(widened(lambda x: x * tanh(softplus(x))))


@composite.having(elementwise=True)
def softsign(x: Floats) -> TensorType:
    """`x / (1 + absolute(x))`."""
    return _same_floats(x)


softsign.kernel(in_float32(lambda x: x / (1 + np.abs(x))))
softsign.decomposition(widened(lambda x: x / (1 + absolute(x))))


_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


@composite.having(elementwise=True)
def gelu(x: Floats, *, approximate: bool = False) -> TensorType:
    """`x * (1 + erf(x / sqrt(2))) / 2`.

    If `approximate`, `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))` stands in for the erf.
    """
    return _same_floats(x)


@gelu.kernel
@in_float32
def _(x: Array, *, approximate: bool) -> Any:
    if approximate:
        gate = np.tanh((x * x * (_TANH_CUBIC * _TANH_SCALE) + _TANH_SCALE) * x)
    else:
        gate = erf_kernel(x * math.sqrt(0.5))
    gate += 1
    gate *= 0.5
    gate *= x
    return gate


@gelu.decomposition
@widened
def _(x: Value, *, approximate: bool) -> Value:
    if approximate:
        return (1 + tanh((x + x * x * x * _TANH_CUBIC) * _TANH_SCALE)) * 0.5 * x
    return (1 + erf(x * math.sqrt(0.5))) * 0.5 * x


@composite.having(axiswise=True)
def softmax(x: Floats, *, axis: Axis) -> TensorType:
    """`exp(x)` divided by its sum along `axis`. A row that is all -inf gives NaN."""
    return _same_floats(x)


# ONNX defines Softmax as Exp, ReduceSum and Div, each of which rounds to the operand's type, and in
# float16 that shows. Beyond its normal range nothing is rounded here, so that in a long row the
# small terms still count and the sum cannot overflow.
_NORMAL_FLOAT16 = 2.0**-14, 65504.0


@softmax.kernel
def softmax_kernel(x: Array, *, axis: int) -> Any:
    """The NumPy reference of `softmax`."""

    def rounded(wide: Array) -> Array:
        if x.dtype != np.float16:
            return wide
        return np.where(wide == wide.clip(*_NORMAL_FLOAT16), wide.astype(x.dtype), wide)

    wide = x.astype(DType.from_numpy(x.dtype).widened.numpy, copy=False)
    weights = wide - wide.max(axis, keepdims=True, initial=-np.inf)
    weights = rounded(np.exp(weights, out=weights))
    weights /= rounded(weights.sum(axis, keepdims=True))
    return weights


@softmax.decomposition
def _(x: Value, *, axis: int) -> Value:
    def rounded(wide: Value) -> Value:
        if x.dtype is not DType.FLOAT16:
            return wide
        narrowed = cast(cast(wide, dtype=x.dtype), dtype=wide.dtype)
        return select(equal(wide, clip(wide, *_NORMAL_FLOAT16)), narrowed, wide)

    wide = cast(x, dtype=x.dtype.widened)
    weights = rounded(exp(wide - reduce_max(wide, axes=[axis], keep=True)))
    total = rounded(reduce_sum(weights, axes=[axis], keep=True))
    return cast(weights / total, dtype=x.dtype)


@composite.having(axiswise=True)
def log_softmax(x: Floats, *, axis: Axis) -> TensorType:
    """The logarithm of `softmax`, accurate also where the probability is close to 1."""
    return _same_floats(x)


# The greatest elements each add exactly 1 to the sum. Leaving one of those out for log1p keeps
# the share of the others, however small it is.


@log_softmax.kernel
@in_float32
def _(x: Array, *, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    is_top = shifted == 0
    rest = np.where(is_top, 0, np.exp(shifted)).sum(axis, keepdims=True)
    return shifted - np.log1p(rest + (is_top.sum(axis, x.dtype, keepdims=True) - 1))


@log_softmax.decomposition
@widened
def _(x: Value, *, axis: int) -> Value:
    shifted = x - reduce_max(x, axes=[axis], keep=True)
    tops = cast(equal(shifted, 0), dtype=x.dtype)
    rest = reduce_sum(exp(shifted) - tops, axes=[axis], keep=True)
    return shifted - log1p(rest + (reduce_sum(tops, axes=[axis], keep=True) - 1))
