"""Pooling over any number of spatial axes. It is done one axis after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, Numbers
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.casts import widened
from irimport.ops.math.reductions import reduce_max, reduce_sum
from irimport.ops.nn.channels import (
    as_channels_first,
    image_type,
    in_either_layout,
    without_channels_last,
)
from irimport.ops.nn.windows import padded, padded_array, slid, tap_positions, window_view
from irimport.ops.tensor.constants import full
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import narrow

__all__ = ["average_pool", "max_pool"]


def _least(dtype: DType) -> float:
    return -math.inf if dtype.is_float else dtype.finite_range[0]


def _pooled_array(
    combine: np.ufunc,
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    for axis, (size, stride, dilation) in enumerate(
        zip(window, strides, dilations, strict=True), 2
    ):
        view = window_view(x.swapaxes(axis, -1), [size], [stride], [dilation])
        taps = np.moveaxis(view, -2, 0).swapaxes(axis + 1, -1)
        if size > view.shape[-1] + 8 or size == 1:
            x = combine.reduce(taps, 0)
        else:  # NumPy is slow to reduce over a short axis.
            x = combine(taps[0], taps[1])
            for tap in taps[2:]:
                combine(x, tap, out=x)
    return x


def _pooled(
    reduce: Callable[..., Value],
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    for axis, (size, stride, dilation) in enumerate(
        zip(window, strides, dilations, strict=True), 2
    ):
        count = (x.shape[axis] - (size - 1) * dilation - 1 + stride) // stride
        if size == 1:
            x = narrow(x, axis, 0, count, stride)
        else:
            positions = tap_positions([x.shape[axis]], [size], [count], [stride], [dilation])
            x = reduce(gather(x, positions, axis=axis), axes=[axis])
    return x


@composite.having(selecting=True, variants=("channels_last",))
def max_pool(
    x: Numbers,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    channels_last: bool = False,
) -> TensorType:
    """The greatest element, or NaN, of each window over `x` [batch, channels, *spatial].

    Each spatial axis is first padded with `before` and `after` times -inf, or the least integer.
    With `channels_last`, `x` and the result are [batch, *spatial, channels].
    """
    x = as_channels_first(x, channels_last)
    counts = slid(x, window, strides, dilations, before, after)
    return image_type(x.dtype, (*x.shape[:2], *counts), channels_last)


@max_pool.kernel
@in_either_layout
@in_float32
def _(
    x: Array,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
) -> Array:
    x = padded_array(x, _least(DType.from_numpy(x.dtype)), before, after)
    return _pooled_array(np.maximum, x, window, strides, dilations)


@max_pool.decomposition
@without_channels_last(max_pool)
def _(
    x: Value,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
) -> Value:
    x = padded(x, _least(x.dtype), before, after)
    return _pooled(reduce_max, x, window, strides, dilations)


@composite.having(variants=("channels_last",))
def average_pool(
    x: Floats,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    count_padding: bool = False,
    channels_last: bool = False,
) -> TensorType:
    """The mean of each window over `x` [batch, channels, *spatial].

    The `before` and `after` elements of padding along each spatial axis are zeros with
    `count_padding`, and are left out of the mean without it. `channels_last` is as in `max_pool`.
    """
    x = as_channels_first(x, channels_last)
    counts = slid(x, window, strides, dilations, before, after)
    return image_type(x.dtype, (*x.shape[:2], *counts), channels_last)


@average_pool.kernel
@in_either_layout
@in_float32
def _(
    x: Array,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    count_padding: bool,
) -> Array:
    def sums(y: Array) -> Array:
        y = padded_array(y, None, before, after)
        return _pooled_array(np.add, y, window, strides, dilations)

    total = sums(x)
    is_full = count_padding or not any((*before, *after))
    total /= math.prod(window) if is_full else sums(np.ones((1, 1, *x.shape[2:]), x.dtype))
    return total


@average_pool.decomposition
@without_channels_last(average_pool)
@widened
def _(
    x: Value,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    count_padding: bool,
) -> Value:
    def sums(y: Value) -> Value:
        return _pooled(reduce_sum, padded(y, None, before, after), window, strides, dilations)

    if count_padding or all(amount == 0 for amount in (*before, *after)):
        return sums(x) / dims.product(window)
    return sums(x) / sums(full((1, 1, *x.shape[2:]), 1, x.dtype))
