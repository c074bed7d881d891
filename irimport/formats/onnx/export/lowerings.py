"""Core ops in terms of other core ops, where the opset has no operator for them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.formats import lowerings as shared
from irimport.formats.onnx.export.table import lowers, operand
from irimport.ir import DType, dims
from irimport.ops.nn.channel_normalization import for_each_channel
from irimport.ops.tensor.scatter import combined_rows

# The composites are written as PyTorch exports them, which is what runtimes know how to fuse.


@lowers(ops.layer_norm)
@ops.widened
def _(x: Value, scale: Value | None, bias: Value | None, *, axis: int, epsilon: float) -> Value:
    centred = x - ops.reduce_mean(x, axes=range(axis, x.rank), keep=True)
    y = _rms_norm(centred, scale, axis=axis, epsilon=epsilon)
    return y if bias is None else y + bias


@lowers(ops.rms_norm)
@ops.widened
def _rms_norm(x: Value, scale: Value | None, *, axis: int, epsilon: float) -> Value:
    squares = ops.reduce_mean(ops.power(x, 2), axes=range(axis, x.rank), keep=True)
    y = x / ops.sqrt(squares + epsilon)
    return y if scale is None else y * scale


@lowers(ops.gelu)
def _(x: Value, *, approximate: bool) -> Value:
    if approximate:
        curve = ops.tanh((x + ops.power(x, 3) * 0.044715) * math.sqrt(2 / math.pi))
        return (x * 0.5) * (curve + 1)
    # Halving last could overflow in 16 bits.
    curve = ops.erf(x / math.sqrt(2)) + 1
    return x * curve * 0.5 if x.dtype.bits > 16 else (x * 0.5) * curve


@lowers(ops.silu)
def _(x: Value) -> Value:
    return x * ops.sigmoid(x)


@lowers(ops.hard_swish)
def _(x: Value) -> Value:
    return x * ops.hard_sigmoid(x)


def _has_fixed_channels(node: CoreNode, _: int) -> bool:
    x = operand(node)
    return isinstance(x.shape[1], int) and x.dtype is not DType.FLOAT64


@lowers(ops.group_norm, when=_has_fixed_channels)
def _(x: Value, scale: Value | None, bias: Value | None, *, groups: int, epsilon: float) -> Value:
    batch, channels, *sizes = x.shape
    runs = ops.reshape(x, shape=(batch, groups, channels // groups * dims.product(sizes)))
    if all(v is None or v.shape == (groups,) for v in (scale, bias)):
        return ops.reshape(ops.instance_norm(runs, scale, bias, epsilon=epsilon), shape=x.shape)
    y = ops.reshape(ops.instance_norm(runs, epsilon=epsilon), shape=x.shape)
    scale, bias = (v and for_each_channel(v, channels) for v in (scale, bias))
    y = y if scale is None else y * ops.unsqueeze(scale, *range(1, x.rank - 1))
    return y if bias is None else y + ops.unsqueeze(bias, *range(1, x.rank - 1))


@lowers(ops.attention)
@ops.widened
def _(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
) -> Value:
    """All that concerns the mask is worked out apart from the scores, so that layers share it."""
    scores = (query @ ops.move_axis(key, -1, -2)) * scale
    zero = ops.constant(0, scores.dtype)
    if mask is not None and mask.dtype is DType.BOOL:
        mask = ops.select(mask, zero, -math.inf)
    if causal:
        rows, columns = (ops.iota(size=size) for size in scores.shape[-2:])
        mask = ops.select(ops.unsqueeze(rows, 1) < columns, -math.inf, mask or zero)
    weights = ops.softmax(scores if mask is None else scores + mask, axis=-1)
    if zero_masked_rows and mask is not None:
        top = ops.reduce_max(mask, axes=[-1], keep=True) if mask.rank else mask
        weights = ops.select(ops.equal(top, -math.inf), 0, weights)
    return weights @ value


lowers(ops.expm1)(shared.expm1)
lowers(ops.log1p)(shared.log1p)
lowers(ops.bit_not)(shared.bit_not)
lowers(ops.argsort, when=lambda node, _: operand(node).dtype is not DType.STRING)(shared.argsort)


@lowers(ops.atan2)
@ops.widened
def _(y: Value, x: Value) -> Value:
    def is_negative(z: Value) -> Value:
        return (z < 0) | (1 / z < 0)  # Of a zero only the reciprocal shows the sign.

    up, across = ops.absolute(y), ops.absolute(x)
    slope = ops.select(ops.equal(up, across), ops.sign(up), up / across)
    angle = ops.select(is_negative(x), math.pi - ops.atan(slope), ops.atan(slope))
    return angle * ops.select(is_negative(y), ops.constant(-1, y.dtype), 1)


@lowers(ops.equal)
def _(x: Value, y: Value) -> Value:
    """Before opset 19 strings are compared by their places among the constant ones."""
    texts, other = (y.constant, x) if y.constant is not None else (x.constant, y)
    assert texts is not None
    keys, places = np.unique(texts, return_inverse=True)
    return ops.equal(
        ops.look_up(other, keys=keys.tolist()),
        ops.constant(places.reshape(texts.shape), DType.INT64),
    )


@lowers(ops.less_equal, when=lambda node, _: not operand(node).dtype.is_float)
def _(x: Value, y: Value) -> Value:
    return ~(y < x)


@lowers(ops.scatter_add)
def _(x: Value, indices: Value, updates: Value) -> Value:
    return combined_rows(x, indices, updates, ops.add)


@lowers(ops.bit_xor)
def _(x: Value, y: Value) -> Value:
    return (x - (x & y)) + (y - (x & y))


@lowers(ops.bit_and)
def _(x: Value, y: Value) -> Value:
    """A mask of the lowest bits is a remainder. Otherwise the bits are taken one by one."""
    mask = None if y.known is None or y.known.size != 1 else int(y.known.item())
    if mask is not None and 0 < mask < x.dtype.finite_range[1] and not mask & (mask + 1):
        return ops.mod(x, y + 1)
    wide_x, wide_y = (ops.cast(z, dtype=DType.UINT64) for z in (x, y))
    total = ops.constant(0, DType.UINT64)
    for bit in range(x.dtype.bits):
        total = total + ops.mod(wide_x / 2**bit, 2) * ops.mod(wide_y / 2**bit, 2) * 2**bit
    return ops.cast(total, dtype=x.dtype)


def _shifted(x: Value, y: Value, by: Callable[[Value, Value], Value]) -> Value:
    """`by(x, 2**y)` in 64 unsigned bits, or 0 if `y` is not below the width."""
    powers = ops.constant([2**bit for bit in range(x.dtype.bits)], DType.UINT64)
    amount = ops.cast(y, dtype=DType.INT64)
    is_inside = (amount >= 0) & (amount < x.dtype.bits)
    power = ops.gather(powers, ops.select(is_inside, amount, 0), axis=0)
    shifted = ops.cast(by(ops.cast(x, dtype=DType.UINT64), power), dtype=x.dtype)
    return ops.select(is_inside, shifted, 0)


@lowers(ops.shift_left)
def _(x: Value, y: Value) -> Value:
    return _shifted(x, y, ops.mul)


@lowers(ops.shift_right)
def _(x: Value, y: Value) -> Value:
    if x.dtype.is_unsigned:
        return _shifted(x, y, ops.div)
    shifted = _shifted(ops.select(x < 0, -1 - x, x), y, ops.div)
    return ops.select(x < 0, -1 - shifted, shifted)
