"""Convolution in blocks that stay in the cache, with integers through BLAS where that is exact."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from irimport.core.elementwise import in_float32
from irimport.ir import Array
from irimport.ops.nn.channels import in_either_layout
from irimport.ops.nn.convolution import biased_array, covered_sizes
from irimport.ops.nn.windows import padded_array, window_view

_SCRATCH = 1 << 17
"""About how many elements of unfolded windows exist at a time: they should stay in the cache."""

_COLUMNS = 1024
"""But BLAS repacks the weight for each product, which has to be spread over this many windows."""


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


@in_either_layout
@in_float32
def conv(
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
    """`ops.conv`."""
    dtype = x.dtype
    if dtype.kind != "f":
        exact = _exact_dtype(x, weight)
        x, weight = x.astype(exact), weight.astype(exact)
    result = _correlate(padded_array(x, None, before, after), weight, strides, dilations, groups)
    if result.dtype != dtype:
        result = result.astype(np.int64).astype(dtype)
    return biased_array(result, bias)


@in_either_layout
@in_float32
def conv_transpose(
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
    """`ops.conv_transpose`."""
    batch, sizes, (channels, out, *window) = len(x), x.shape[2:], weight.shape
    whole, depth = covered_sizes(sizes, window, strides, dilations), out * math.prod(window)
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
    return biased_array(cropped, bias)
