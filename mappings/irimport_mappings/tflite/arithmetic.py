"""Elementwise operators of several tensors."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irimport import DType, NodeContext, RuleSet, Value, ops
from irimport_mappings.common.complex_numbers import complex_of, parts_of
from irimport_mappings.tflite import quantized_values
from irimport_mappings.tflite.fused import Activation, clamped, code_range

rules = RuleSet("tflite")

rules.map("ATAN2", to=ops.atan2)
rules.map("BITWISE_XOR", to=ops.bit_xor)
rules.map("FLOOR_MOD", to=ops.mod)
rules.map("LOGICAL_AND", to=ops.bit_and)
rules.map("LOGICAL_NOT", to=ops.bit_not)
rules.map("LOGICAL_OR", to=ops.bit_or)
rules.map("POW", to=ops.power)
# These compare and choose quantized values as they are: all their tensors have one scale.
rules.map("MAXIMUM", to=ops.maximum)
rules.map("MINIMUM", to=ops.minimum)
rules.map("SELECT_V2", to=ops.select)


def _sum(op_type: str, plain: Callable[..., Value], on_codes: Callable[..., Value]) -> None:
    @rules.lower(op_type)
    def sum_(
        x: Value,
        y: Value,
        *,
        node: NodeContext,
        fused_activation_function: Activation,
        pot_scale_int16: bool,
    ) -> Value:
        if not quantized_values.takes_codes(node):
            return clamped(plain(x, y), fused_activation_function)
        terms, result = (
            [quantized_values.coded(node, 0, x), quantized_values.coded(node, 1, y)],
            quantized_values.coded_result(node),
        )
        if pot_scale_int16 and x.dtype is DType.INT16 and _scales_are_powers_of_two(node):
            terms = [(ops.requantize(*term, *result, rounding="away"), *result) for term in terms]
        ends = code_range(node, fused_activation_function)
        return on_codes(*terms[0], *terms[1], *result, rounding="fixed32", **ends)


def _scales_are_powers_of_two(node: NodeContext) -> bool:
    """Then a kernel for int16 shifts each term to the result's scale, and rounds it there."""
    pairs = (
        quantized_values.input_scale(node, 0),
        quantized_values.input_scale(node, 1),
        quantized_values.output_scale(node),
    )
    return all(math.frexp(scale)[0] == 0.5 for scale, _ in pairs)


_sum("ADD", ops.add, ops.quantized_add)
_sum("SUB", ops.sub, ops.quantized_sub)


@rules.lower("MUL")
def mul(x: Value, y: Value, *, node: NodeContext, fused_activation_function: Activation) -> Value:
    if x.dtype is DType.COMPLEX64:
        (a, b), (c, d) = parts_of(x), parts_of(y)
        return complex_of(a * c - b * d, a * d + b * c)
    if not quantized_values.takes_codes(node):
        return clamped(x * y, fused_activation_function)
    ends = code_range(node, fused_activation_function)
    if x.dtype.bits > quantized_values.result_dtype(node).bits:
        # From 16 bits to 8, the kernel takes all numbers to span -1 to 1, whatever their scales.
        high = ops.shift_right(
            quantized_values.centred(node, 0, x) * quantized_values.centred(node, 1, y) + 2**14, 15
        )
        return quantized_values.rescaled_result(node, high, 2.0**-8, rounding="away", **ends)
    operands = (
        *quantized_values.coded(node, 0, x),
        *quantized_values.coded(node, 1, y),
        *quantized_values.coded_result(node),
    )
    product: Value = ops.quantized_mul(*operands, rounding="fixed32", **ends)
    return product


@rules.lower("DIV")
def div(x: Value, y: Value, *, node: NodeContext, fused_activation_function: Activation) -> Value:
    quotient = quantized_values.real(node, 0, x) / quantized_values.real(node, 1, y)
    return quantized_values.as_result(node, clamped(quotient, fused_activation_function))


@rules.lower("FLOOR_DIV")
def floor_div(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return ops.floor(x / y)
    quotient = x / y
    was_rounded_up = ~ops.equal(quotient * y, x) & ((x < 0) ^ (y < 0))
    return quotient - ops.cast(was_rounded_up, dtype=x.dtype)


@rules.lower("SQUARED_DIFFERENCE")
def squared_difference(x: Value, y: Value, *, node: NodeContext) -> Value:
    if not quantized_values.takes_codes(node):
        difference = x - y
        return difference * difference
    scales = [float(quantized_values.input_scale(node, index)[0]) for index in (0, 1)]
    headroom, common = 2**7 if x.dtype.bits == 8 else 1, 2 * max(scales)
    first, second = (
        quantized_values.rescaled(
            quantized_values.centred(node, index, v) * headroom, scales[index] / common
        )
        for index, v in enumerate((x, y))
    )
    difference = first - second
    multiplier = (common / headroom) ** 2 / float(quantized_values.output_scale(node)[0])
    return quantized_values.rescaled_result(node, difference * difference, multiplier)


@rules.lower("ADD_N")
def add_n(*terms: Value, node: NodeContext) -> Value:
    reals = [quantized_values.real(node, index, term) for index, term in enumerate(terms)]
    return quantized_values.as_result(node, functools.reduce(ops.add, reals))


def _in_256ths(node: NodeContext, index: int, x: Value) -> Value:
    def of(values: Value) -> Value:
        steps = quantized_values.centred(node, index, values)
        return quantized_values.rescaled(steps * 256, quantized_values.input_scale(node, index)[0])

    if x.dtype.bits != 8:
        return of(x)
    # The table is a constant. Negative values index it from its end.
    table = of(ops.constant(np.arange(256).astype(x.dtype.numpy)))
    return ops.gather(table, ops.cast(x, dtype=DType.INT32), axis=0)


def _comparison(op_type: str, compare: Callable[[Any, Any], Value]) -> None:
    @rules.lower(op_type)
    def comparison(x: Value, y: Value, *, node: NodeContext) -> Value:
        def comparable(index: int, v: Value) -> Value:
            """Kernels compare quantized values in steps of 1/256, whatever their scales."""
            if not quantized_values.takes_codes(node, index):
                return v
            return _in_256ths(node, index, v)

        return compare(comparable(0, x), comparable(1, y))


_comparison("EQUAL", ops.equal)
_comparison("NOT_EQUAL", lambda x, y: ~ops.equal(x, y))
_comparison("LESS", ops.less)
_comparison("LESS_EQUAL", ops.less_equal)
_comparison("GREATER", lambda x, y: x > y)
_comparison("GREATER_EQUAL", lambda x, y: x >= y)


@rules.lower("SELECT")
def select(condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions chooses whole rows."""
    if condition.rank == 1 < x.rank:
        condition = ops.reshape(condition, shape=[*condition.shape, *[1] * (x.rank - 1)])
    return ops.select(condition, x, y)


@rules.lower("RIGHT_SHIFT")
def right_shift(x: Value, y: Value) -> Value:
    return ops.shift_right(x, ops.clip(y, 0, x.dtype.bits - 1))


@rules.lower("BUCKETIZE")
def bucketize(x: Value, *, boundaries: Sequence[float] = ()) -> Value:
    dtype = DType.FLOAT64 if x.dtype is DType.FLOAT64 else DType.FLOAT32
    is_below = ops.unsqueeze(ops.cast(x, dtype=dtype), -1) < ops.constant(boundaries, dtype)
    return ops.reduce_sum(ops.cast(~is_below, dtype=DType.INT32), axes=[-1])
