"""Convolution and its transpose, over any number of spatial axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.casts import widened
from irimport.ops.core.elementwise import in_float32
from irimport.ops.core.graph import Value
from irimport.ops.core.inference import FLOATS, NUMBERS, common_dtype, expect, same_dim
from irimport.ops.core.op import composite
from irimport.ops.windows import (
    check_windows,
    padded,
    padded_array,
    slid,
    window_counts,
    window_view,
)

__all__ = ["conv", "conv_transpose"]

_SCRATCH = 1 << 17
"""About how many elements of unfolded windows exist at a time: they should stay in the cache."""

_COLUMNS = 1024
"""But BLAS repacks the weight for each product, which has to be spread over this many windows."""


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
    return x if bias is None else x + ops.reshape(bias, shape=(x.shape[1], *[1] * (x.rank - 2)))


def _biased_array(result: Array, bias: Array | None) -> Array:
    if bias is not None:
        result += bias.reshape(result.shape[1], *[1] * (result.ndim - 2))
    return result


def _blocks(
    batch: int, groups: int, counts: Sequence[int], depth: int
) -> Iterator[tuple[slice, ...]]:
    """Slices of the batch, the groups and the first spatial axis, for windows of `depth` taps."""
    room, row = max(_SCRATCH // max(depth, 1), _COLUMNS), math.prod(counts[1:])
    if not row or not batch:
        return iter(())
    cuts = []
    room //= row
    for size in (counts[0], batch, groups):
        pieces = -(-size // max(room, 1))
        ends = [size * index // pieces for index in range(1, pieces + 1)]
        cuts.append(list(map(slice, [0, *ends], ends)))
        room //= max(size, 1)
    return itertools.product(cuts[1], cuts[2], cuts[0])


@composite
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int = 1,
) -> TensorType:
    """The cross-correlation of `x` [batch, in, *spatial] with `weight` [out, in / groups, *window].

    Each spatial axis is first padded with `before` and `after` zeros. Integers wrap around.
    """
    dtype = common_dtype(x, weight, bias, among=NUMBERS)
    _check_groups(x, weight, groups)
    same_dim(x.shape[1], weight.shape[1] * groups, "the input's and the weight's channels")
    counts = slid(x, weight.shape[2:], strides, dilations, before, after)
    return TensorType(dtype, (x.shape[0], _output_channels(weight.shape[0], bias), *counts))


def _exact_dtype(x: Array, weight: Array) -> Any:
    """For integers, a type that BLAS has and that holds every partial sum, if there is one."""
    bound = math.prod(weight.shape[1:])
    for array in (x, weight):
        bound *= max(int(array.max(initial=0)), -int(array.min(initial=0)))
    return np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else x.dtype


def _correlate(
    x: Array, weight: Array, strides: Sequence[int], dilations: Sequence[int], groups: int
) -> Array:
    """Unfold a block of windows at a time, and multiply it by the weight."""
    if groups == 1 and len(weight) > 1 and weight.strides[0] == 0:
        # One filter, broadcast. BLAS would copy it out, and round its edge rows unlike the rest.
        return _correlate(x, weight[:1], strides, dilations, groups).repeat(len(weight), 1)
    batch, (out, channels, *window), rank = len(x), weight.shape, x.ndim - 2
    windows = window_view(
        x.reshape(batch, groups, channels, *x.shape[2:]), window, strides, dilations
    )
    counts, depth = windows.shape[-rank:], channels * math.prod(window)
    matrices = weight.reshape(groups, out // groups, depth)
    row = math.prod(counts[1:])
    result = np.empty((batch, groups, out // groups, counts[0] * row), x.dtype)
    taps = (slice(None),) * (rank + 1)
    for items, group, rows in _blocks(batch, groups, counts, depth):
        block = windows[(items, group, *taps, rows)]
        target = result[items, group, :, rows.start * row : rows.stop * row]
        count, matrix_count, height, width = target.shape
        if count == 1 or width >= _COLUMNS // 4:
            np.matmul(
                matrices[group], _matrices(block, (count, matrix_count, depth, width)), target
            )
        else:  # Small images are multiplied side by side.
            block = np.moveaxis(block, 0, rank + 2)
            product = matrices[group] @ _matrices(block, (matrix_count, depth, count * width))
            target[...] = product.reshape(matrix_count, height, count, width).transpose(2, 0, 1, 3)
    return result.reshape(batch, out, *counts)


def _matrices(block: Array, shape: tuple[int, ...]) -> Array:
    """`block` in `shape`, copied unless BLAS can read it in place, as it can for one tap."""
    block = block.reshape(shape)
    in_rows = (
        block.strides[-1] == block.itemsize and block.strides[-2] >= shape[-1] * block.itemsize
    )
    return block if in_rows else np.ascontiguousarray(block)


@conv.kernel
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
    dtype = x.dtype
    if dtype.kind != "f":
        exact = _exact_dtype(x, weight)
        x, weight = x.astype(exact), weight.astype(exact)
    result = _correlate(padded_array(x, None, before, after), weight, strides, dilations, groups)
    if result.dtype != dtype:
        result = result.astype(np.int64).astype(dtype)
    return _biased_array(result, bias)


@conv.decomposition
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
    columns = ops.unfold(
        x, window=window, strides=strides, dilations=dilations, before=before, after=after
    )
    depth, split = dims.product(weight.shape[1:]), [groups] if groups > 1 else []
    columns = ops.reshape(columns, shape=(batch, *split, depth, dims.product(counts)))
    product = ops.reshape(weight, shape=(*split, out // groups, depth)) @ columns
    return _biased(ops.reshape(product, shape=(batch, out, *counts)), bias)


def _spread(
    sizes: Sequence[Any], window: Sequence[Any], strides: Sequence[int], dilations: Sequence[int]
) -> list[Any]:
    """The sizes that are covered by as many windows as `sizes` says."""
    rows = zip(sizes, window, strides, dilations, strict=True)
    return [(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in rows]


@composite
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int = 1,
) -> TensorType:
    """The transpose of `conv`, with `weight` [in, out / groups, *window].

    Each element of `x` adds a window to the result, from which `before` and `after` elements are
    then cropped. A negative amount extends it with zeros. The bias is added last.
    """
    dtype = common_dtype(x, weight, bias, among=FLOATS)
    _check_groups(x, weight, groups)
    same_dim(x.shape[1], weight.shape[0], "the input's and the weight's channels")
    check_windows(x.rank, weight.shape[2:], strides, dilations, before, after)
    whole = _spread(x.shape[2:], weight.shape[2:], strides, dilations)
    sizes = [size - low - high for size, low, high in zip(whole, before, after, strict=True)]
    return TensorType(dtype, (x.shape[0], _output_channels(weight.shape[1] * groups, bias), *sizes))


@conv_transpose.kernel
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
    whole, depth = _spread(sizes, window, strides, dilations), out * math.prod(window)
    x = x.reshape(batch, groups, channels // groups, *sizes)
    matrices = weight.reshape(groups, channels // groups, depth).transpose(0, 2, 1)
    result = np.zeros((batch, groups, out, *whole), x.dtype)
    windows = window_view(result, window, strides, dilations, writeable=True)
    for items, group, rows in _blocks(batch, groups, sizes, depth):
        block = x[items, group, :, rows]
        product = matrices[group] @ block.reshape(*block.shape[:3], math.prod(block.shape[3:]))
        product = product.reshape(*block.shape[:2], out, *window, *block.shape[3:])
        target = windows[(items, group, *[slice(None)] * (len(window) + 1), rows)]
        for tap in np.ndindex(*window):  # Windows overlap, but the places of one tap do not.
            target[:, :, :, *tap] += product[:, :, :, *tap]
    result = result.reshape(batch, groups * out, *whole)
    cropped = padded_array(result, None, [-n for n in before], [-n for n in after])
    return _biased_array(cropped, bias)


@conv_transpose.decomposition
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
    matrices = ops.reshape(weight, shape=(groups, channels // groups, out * taps))
    x = ops.reshape(x, shape=(batch, groups, channels // groups, count))
    product = ops.transpose(matrices, perm=(0, 2, 1)) @ x
    whole = ops.fold(
        ops.reshape(product, shape=(batch, groups * out, taps, count)),
        sizes=_spread(sizes, window, strides, dilations),
        window=window,
        strides=strides,
        dilations=dilations,
    )
    return _biased(padded(whole, None, [-n for n in before], [-n for n in after]), bias)
