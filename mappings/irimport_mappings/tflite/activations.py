"""Functions of one tensor. On integers, most are worked out on the numbers that those stand for."""

import math
from collections.abc import Callable

import numpy as np

from irimport import Array, DType, NodeContext, RuleSet, Value, ops
from irimport_mappings.tflite import quantized_values, tables
from irimport_mappings.tflite.fused import Activation, clamped, code_range, expect_none

rules = RuleSet("tflite")


def _applied(
    node: NodeContext,
    x: Value,
    function: Callable[[Value], Value],
    tabulated: Callable[[Array], Array] | None = None,
) -> Value:
    """`function` of floats or integers. For int16, kernels interpolate a table of `tabulated`."""
    if not (tabulated and quantized_values.takes_codes(node) and x.dtype is DType.INT16):
        return quantized_values.as_result(node, function(quantized_values.real(node, 0, x)))
    (x_scale, x_zero), (y_scale, _) = (
        quantized_values.input_scale(node),
        quantized_values.output_scale(node),
    )
    low, high = (float(x_scale) * (code - x_zero) for code in x.dtype.finite_range)
    to_steps = 65536 / (65535 * float(y_scale))
    steps = tables.interpolated(x, lambda v: tabulated(v) * to_steps, low, high)
    return ops.cast(steps, dtype=DType.INT16)


def _unary(
    op_type: str,
    function: Callable[[Value], Value],
    tabulated: Callable[[Array], Array] | None = None,
) -> None:
    @rules.lower(op_type)
    def unary(x: Value, *, node: NodeContext) -> Value:
        return _applied(node, x, function, tabulated)


_unary("CEIL", ops.ceil)
_unary("COS", ops.cos)
_unary("ELU", lambda x: ops.elu(x, alpha=1))
_unary("EXP", ops.exp, np.exp)
_unary("FLOOR", ops.floor)
_unary("LOG", ops.log, lambda v: np.log(np.maximum(v, 0)))
_unary("NEG", ops.neg)
_unary("ROUND", ops.round_even)
_unary("RSQRT", lambda x: 1 / ops.sqrt(x), lambda v: 1 / np.sqrt(np.maximum(v, 0)))
_unary("SIGN", lambda x: ops.cast(x > 0, dtype=x.dtype) - ops.cast(x < 0, dtype=x.dtype))
_unary("SIN", ops.sin)
_unary("SQRT", ops.sqrt)
_unary("SQUARE", lambda x: x * x)


@rules.lower("GELU")
def gelu(x: Value, *, node: NodeContext, approximate: bool) -> Value:
    def tabulated(v: Array) -> Array:
        cubic = math.sqrt(2 / math.pi) * (v + 0.044715 * v**3)
        gate = np.tanh(cubic) if approximate else np.vectorize(math.erf)(v / math.sqrt(2))
        return np.asarray(v * (1 + gate) / 2)

    return _applied(node, x, lambda y: ops.gelu(y, approximate=approximate), tabulated)


def _sigmoid(op_type: str, function: Callable[[Value], Value]) -> None:
    @rules.lower(op_type)
    def sigmoid(x: Value, *, node: NodeContext) -> Value:
        if x.dtype is DType.INT16:
            scale = float(quantized_values.input_scale(node)[0])
            return tables.sigmoid16(x, scale, is_tanh=function is ops.tanh)
        return _applied(node, x, function)


_sigmoid("LOGISTIC", ops.sigmoid)
_sigmoid("TANH", ops.tanh)


def _relu(op_type: str) -> None:
    @rules.lower(op_type)
    def relu(x: Value, *, node: NodeContext) -> Value:
        if not quantized_values.takes_codes(node):
            return clamped(x, op_type)
        ends = code_range(node, op_type)
        return ops.requantize(
            *quantized_values.coded(node, 0, x),
            *quantized_values.coded_result(node),
            rounding="fixed32",
            **ends,
        )


for _name in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"):
    _relu(_name)


@rules.lower("ABS")
def absolute(x: Value, *, node: NodeContext) -> Value:
    if not quantized_values.takes_codes(node):
        return ops.absolute(x)
    return quantized_values.rescaled_result(
        node, ops.absolute(quantized_values.centred(node, 0, x)), quantized_values.ratio(node)
    )


def _leaking(node: NodeContext, steps: Value, negative: Value, slope: float) -> Value:
    below = quantized_values.rescaled_result(node, negative, quantized_values.ratio(node) * slope)
    return ops.select(
        steps < 0,
        below,
        quantized_values.rescaled_result(node, steps, quantized_values.ratio(node)),
    )


@rules.lower("LEAKY_RELU")
def leaky_relu(x: Value, *, node: NodeContext, alpha: float) -> Value:
    if not quantized_values.takes_codes(node):
        return ops.leaky_relu(x, slope=alpha)
    steps = quantized_values.centred(node, 0, x)
    return _leaking(node, steps, steps, alpha)


@rules.lower("PRELU")
def prelu(x: Value, alpha: Value, *, node: NodeContext) -> Value:
    if not quantized_values.takes_codes(node):
        return ops.prelu(x, alpha)
    steps, slopes = quantized_values.centred(node, 0, x), quantized_values.centred(node, 1, alpha)
    return _leaking(node, steps, steps * slopes, float(quantized_values.input_scale(node, 1)[0]))


@rules.lower("HARD_SWISH")
def hard_swish(x: Value, *, node: NodeContext) -> Value:
    if not quantized_values.takes_codes(node) or x.dtype.bits != 8:
        return _applied(node, x, ops.hard_swish)
    (x_scale, x_zero), (y_scale, y_zero) = (
        quantized_values.input_scale(node),
        quantized_values.output_scale(node),
    )
    return tables.table_of(
        x.dtype, lambda q: tables.hard_swish8(q - x_zero, x_scale, y_scale) + y_zero, x.dtype
    )(x)


@rules.lower("SOFTMAX")
def softmax(x: Value, *, node: NodeContext, beta: float) -> Value:
    if x.dtype is DType.INT16:
        return tables.softmax16(x, float(quantized_values.input_scale(node)[0] * np.float32(beta)))
    return _applied(node, x, lambda y: ops.softmax(y if beta == 1 else y * beta, axis=-1))


@rules.lower("LOG_SOFTMAX")
def log_softmax(x: Value, *, node: NodeContext) -> Value:
    return _applied(node, x, lambda y: ops.log_softmax(y, axis=-1))


@rules.lower("L2_NORMALIZATION")
def l2_normalization(
    x: Value, *, node: NodeContext, fused_activation_function: Activation
) -> Value:
    def normalized(y: Value) -> Value:
        return y / ops.maximum(ops.sqrt(ops.reduce_sum(y * y, axes=[-1], keep=True)), 1e-6)

    expect_none(fused_activation_function)
    return _applied(node, x, normalized)


@rules.lower("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Value, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    size, first = 2 * radius + 1, ops.move_axis(x, -1, 1)
    y = ops.local_response_norm(first, size=size, alpha=alpha * size, beta=beta, bias=bias)
    return ops.move_axis(y, 1, -1)
