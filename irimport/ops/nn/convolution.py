"""Convolution and its transpose, over any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import (
    Floats,
    Numbers,
    common_dtype,
    expect,
    same_dim,
)
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.math.casts import widened
from irimport.ops.nn.channels import (
    as_channels_first,
    image_type,
    in_either_layout,
    without_channels_last,
)
from irimport.ops.nn.windows import (
    check_windows,
    fold,
    padded,
    padded_array,
    slid,
    unfold,
    window_counts,
    window_view,
)
from irimport.ops.tensor.movement import reshape, transpose

__all__ = ["conv", "conv_transpose"]


def _check_groups(x: Value, weight: Value, groups: int) -> None:
    expect(weight.rank == x.rank > 2, f"the weight {weight.type} does not suit {x.type}")
    divides = groups > 0 and not dims.differ(weight.shape[0] % groups, 0)
    expect(divides, f"the weight {weight.type} cannot be split into {groups} groups")


def _output_channels(channels: Dim, bias: Value | None) -> Dim:
    if bias is not None:
        expect(bias.rank == 1, "the bias must be a vector")
        same_dim(bias.shape[0], channels, "the sizes of the bias and the output channels")
    return channels


def _biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + reshape(bias, shape=(x.shape[1], *[1] * (x.rank - 2)))


def biased_array(result: Array, bias: Array | None) -> Array:
    """`result`, with `bias` added to its channels in place."""
    if bias is not None:
        result += bias.reshape(result.shape[1], *[1] * (result.ndim - 2))
    return result


@composite.having(weights=("weight", "bias"), variants=("channels_last",))
def conv(
    x: Numbers,
    weight: Numbers,
    bias: Numbers | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """The cross-correlation of `x` [batch, in, *spatial] with `weight` [out, in / groups, *window].

    Each spatial axis is first padded with `before` and `after` zeros. Integers wrap around.
    With `channels_last`, `x` and the result are [batch, *spatial, channels]; the weight is as ever.
    """
    x = as_channels_first(x, channels_last)
    dtype = common_dtype(x, weight, bias)
    _check_groups(x, weight, groups)
    same_dim(x.shape[1], weight.shape[1] * groups, "the input's and the weight's channels")
    counts = slid(x, weight.shape[2:], strides, dilations, before, after)
    channels = _output_channels(weight.shape[0], bias)
    return image_type(dtype, (x.shape[0], channels, *counts), channels_last)


@conv.kernel
@in_either_layout
@in_float32
def _(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    groups: int,
) -> Array:
    batch, (out, channels, *window) = len(x), weight.shape
    windows = window_view(padded_array(x, None, before, after), window, strides, dilations)
    counts, depth = windows.shape[-len(window) :], channels * math.prod(window)
    columns = windows.reshape(batch, groups, depth, math.prod(counts))
    product = weight.reshape(groups, out // groups, depth) @ columns
    return biased_array(product.reshape(batch, out, *counts), bias)


@conv.decomposition
@without_channels_last(conv)
@widened
def _(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int,
) -> Value:
    batch, out, window = x.shape[0], weight.shape[0], weight.shape[2:]
    counts = window_counts(x.shape[2:], window, strides, dilations, before, after)
    columns = unfold(
        x, window=window, strides=strides, dilations=dilations, before=before, after=after
    )
    depth, split = dims.product(weight.shape[1:]), [groups] if groups > 1 else []
    columns = reshape(columns, shape=(batch, *split, depth, dims.product(counts)))
    product = reshape(weight, shape=(*split, out // groups, depth)) @ columns
    return _biased(reshape(product, shape=(batch, out, *counts)), bias)


def covered_sizes(
    sizes: Sequence[Any], window: Sequence[Any], strides: Sequence[int], dilations: Sequence[int]
) -> list[Any]:
    """The sizes that are covered by as many windows as `sizes` says."""
    rows = zip(sizes, window, strides, dilations, strict=True)
    return [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in rows]


@composite.having(weights=("weight", "bias"), variants=("channels_last",))
def conv_transpose(
    x: Floats,
    weight: Floats,
    bias: Floats | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """The transpose of `conv`, with `weight` [in, out / groups, *window].

    Each element of `x` adds a window to the result, from which `before` and `after` elements are
    then cropped. A negative amount extends it with zeros. The bias is added last.
    """
    x = as_channels_first(x, channels_last)
    dtype = common_dtype(x, weight, bias)
    _check_groups(x, weight, groups)
    same_dim(x.shape[1], weight.shape[0], "the input's and the weight's channels")
    check_windows(x.rank, weight.shape[2:], strides, dilations, before, after)
    whole = covered_sizes(x.shape[2:], weight.shape[2:], strides, dilations)
    sizes = [size - low - high for size, low, high in zip(whole, before, after, strict=True)]
    channels = _output_channels(weight.shape[1] * groups, bias)
    return image_type(dtype, (x.shape[0], channels, *sizes), channels_last)


@conv_transpose.kernel
@in_either_layout
@in_float32
def _(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[int],
    after: Sequence[int],
    groups: int,
) -> Array:
    batch, sizes, (channels, out, *window) = len(x), x.shape[2:], weight.shape
    whole, depth = covered_sizes(sizes, window, strides, dilations), out * math.prod(window)
    x = x.reshape(batch, groups, channels // groups, math.prod(sizes))
    product = weight.reshape(groups, channels // groups, depth).transpose(0, 2, 1) @ x
    product = product.reshape(batch, groups * out, *window, *sizes)
    result = np.zeros((batch, groups * out, *whole), x.dtype)
    windows = window_view(result, window, strides, dilations, writeable=True)
    for tap in np.ndindex(*window):  # Windows overlap, but the places of one tap do not.
        windows[:, :, *tap] += product[:, :, *tap]
    cropped = padded_array(result, None, [-n for n in before], [-n for n in after])
    return biased_array(cropped, bias)


@conv_transpose.decomposition
@without_channels_last(conv_transpose)
@widened
def _(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int,
) -> Value:
    # A `conv` over an input with zeros in between would make NaN of an infinite weight.
    batch, sizes, (channels, out, *window) = x.shape[0], x.shape[2:], weight.shape
    taps, count = dims.product(window), dims.product(sizes)
    matrices = reshape(weight, shape=(groups, channels // groups, out * taps))
    x = reshape(x, shape=(batch, groups, channels // groups, count))
    product = transpose(matrices, perm=(0, 2, 1)) @ x
    whole = fold(
        reshape(product, shape=(batch, groups * out, taps, count)),
        sizes=covered_sizes(sizes, window, strides, dilations),
        window=window,
        strides=strides,
        dilations=dilations,
    )
    return _biased(padded(whole, None, [-n for n in before], [-n for n in after]), bias)
