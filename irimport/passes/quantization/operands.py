"""Finding the quantized values that the operands of a float op stand for."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from irimport import ops
from irimport.core.builder import current_builder, stored_like
from irimport.core.graph import CoreNode, Value
from irimport.core.views import viewed
from irimport.ir import Array, Dim, DType, Tensor, TensorType
from irimport.ops.quantized.requantization import CODES, is_zero, sum_dtype
from irimport.passes.weights.computed import folded, folded_name

MAX_DEPTH = 32
"""How many ops may lie between a float op and the `dequantize` or the `quantize` beside it."""


class Codes(NamedTuple):
    """A tensor as the quantized ops take it."""

    codes: Value
    scale: Value
    zero: Value


def codes_behind(x: Value, axis: int | None = None, depth: int = MAX_DEPTH) -> Codes | None:
    """What `x` is dequantized from, with one scale, or with one for each place along `axis`."""
    node = x.producer
    if node is None or not depth or not x.has_rank:
        return None
    if node.op is ops.dequantize:
        codes, scale, zero = node.inputs
        assert codes is not None and scale is not None
        if codes.dtype not in CODES:
            return None
        scale, zero = _along(scale, x, axis), _along(zero or ops.constant(0, codes.dtype), x, axis)
        return None if scale is None or zero is None else Codes(codes, scale, zero)
    if not node.op.traits.view or x.binds or (viewed := node.inputs[0]) is None:
        return None
    axis = node.params["perm"][axis] if axis is not None and node.op is ops.transpose else None
    if (inner := codes_behind(viewed, axis, depth - 1)) is None:
        return None
    views = current_builder().apply(node.op, (inner.codes, *node.inputs[1:]), dict(node.params))
    return inner._replace(codes=views[node.outputs.index(x)])


def dequantizer_of(x: Value) -> CoreNode | None:
    """The `dequantize` that gives `x`, or what `x` is a view of."""
    node = viewed(x).producer
    return node if node is not None and node.op is ops.dequantize else None


def _along(parameter: Value, x: Value, axis: int | None) -> Value | None:
    """A scale or a zero point that broadcasts to `x`, as a scalar or as a vector along `axis`."""
    shape = (1,) * (x.rank - parameter.rank) + parameter.shape
    if parameter.size != 1 and (axis is None or shape[axis] != parameter.size):
        return None
    wanted, node = () if parameter.size == 1 else (parameter.size,), parameter.producer
    origin = (node.inputs[0] if node and node.op is ops.reshape else None) or parameter
    if origin.shape == wanted or origin.initializer is None:
        return ops.reshape(origin, shape=wanted)
    if not wanted:
        return ops.constant(origin.initializer.numpy().reshape(()))
    return folded(origin, np.ravel, TensorType(origin.dtype, wanted))


def number_as_codes(x: Value, dtype: DType) -> Codes | None:
    """A constant of one element as one step of its own size. Its `dequantize` was folded."""
    if x.known is None or x.known.size != 1 or x.is_weight or dtype.bits < 4:
        return None
    number = float(x.known.item())
    if not math.isfinite(number):
        return None
    code = ops.constant(np.full(x.known.shape, 1 + int(np.sign(number))), dtype)
    return Codes(code, ops.constant(abs(number) or 1, x.dtype), ops.constant(1, dtype))


def integer_bias(bias: Value, x: Codes, weight: Codes, y_scale: Value) -> Value | None:
    """`bias` in steps of the sums, if that moves no result by more than half a step."""
    scales = [each.constant for each in (x.scale, weight.scale, y_scale)]
    if scales[0] is None or scales[1] is None or scales[2] is None:
        return None
    step = scales[0].astype(np.float64) * scales[1].astype(np.float64)
    if (codes := _stored_in_steps(bias, step)) is not None:
        return codes
    if (reals := _elements(bias)) is None:
        return None
    dtype = sum_dtype(x.codes, weight.codes)
    with np.errstate(all="ignore"):
        steps = np.rint(reals / step)
        is_near = np.abs(steps * step - reals) <= scales[2].astype(np.float64) / 2
    if not (is_near & (np.abs(steps) < 2.0 ** (dtype.bits - 1))).all():
        return None
    name = folded_name(bias) if bias.name else ""
    return stored_like(bias, Tensor(steps.astype(dtype.numpy), name), name)


def _stored_in_steps(bias: Value, step: Array) -> Value | None:
    node = bias.producer
    if node is None or node.op is not ops.dequantize:
        return None
    codes, scale, zero = node.inputs
    assert codes is not None and scale is not None
    if codes.dtype is not DType.INT32 or codes.constant is None or scale.constant is None:
        return None
    is_alike = np.allclose(scale.constant.astype(np.float64), step, rtol=2**-22, atol=0)
    return codes if is_alike and is_zero(zero) else None


def may_overflow(x: Codes, weight: Codes, axis: int | None, depth: Dim) -> bool:
    """Whether sums of `depth` products could wrap around, as floats do not.

    The weight, whose channels lie along `axis`, is read only if its type leaves that open. A depth
    that is open may be anything below 2 ** 31.
    """
    room = 2.0 ** (sum_dtype(x.codes, weight.codes).bits - 1)
    reach, weight_reach = (2**each.codes.dtype.bits - 1 for each in (x, weight))
    if (depth if isinstance(depth, int) else 2**31) * reach * weight_reach < room:
        return False
    codes, zero = weight.codes.constant, weight.zero.constant
    if codes is None or zero is None:
        return True
    columns = codes[..., None] if axis is None else np.moveaxis(codes, axis, -1)
    sizes = np.abs(columns.astype(np.int32) - zero.astype(np.int32))
    return not np.all(sizes.sum(tuple(range(sizes.ndim - 1)), np.int64) * reach < room)


def _elements(x: Value) -> Array | None:
    """The elements of a constant, or of a dequantized one, as float64."""
    node, array = x.producer, x.constant
    if array is None and node is not None and node.op is ops.dequantize and node.op.compute:
        arrays = [None if operand is None else operand.constant for operand in node.inputs]
        if sum(each is None for each in arrays) == node.inputs.count(None):
            array = node.op.compute(*arrays)
    return None if array is None else array.astype(np.float64)
