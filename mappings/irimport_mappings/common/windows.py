"""Sliding windows, as the core ops describe them."""

from collections.abc import Sequence
from typing import TypedDict

from irimport import Dim, Value, dims, ops


class Sliding(TypedDict):
    """The parameters that convolutions and pools share, each with an entry per spatial axis."""

    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]


def same_padding(size: Dim, span: Dim, stride: int) -> Dim:
    """The padding, at both ends together, that gives a window for each `stride` elements."""
    if span == 1:
        return 0
    total = (dims.ceil_div(size, stride) - 1) * stride + span - size
    return total if dims.at_most(stride, span) else dims.maximum(total, 0)


def ceil_padding(size: Dim, span: Dim, stride: int, before: Dim, after: Dim) -> Dim:
    """The padding at the end that admits a partial last window, but none that starts in it."""
    enough = dims.minimum(after + stride - 1, span - 1)
    unused = (before + size + enough - span) % stride
    if not isinstance(unused, int):
        return enough
    return dims.maximum(enough - unused, dims.minimum(after, enough))


def first_maxima(x: Value, y: Value, window: Sequence[int], how: Sliding) -> Value:
    """Where in its channel of `x` each maximum `y` first occurs, as [batch, channels, windows].

    For a window of padding alone, it is the number of elements in a channel.
    """
    lead, sizes = x.shape[:2], x.shape[2:]
    area = dims.product(sizes)
    taps = ops.unfold(x, window=window, **how)
    is_maximum = ops.equal(taps, ops.reshape(y, shape=(*lead, 1, taps.shape[3])))
    if x.dtype.is_float:
        is_maximum = is_maximum | ops.is_nan(taps)
    plane = ops.reshape(ops.iota(size=area), shape=(1, 1, *sizes))
    positions = ops.unfold(plane, area, window=window, **how)
    return ops.reduce_min(ops.select(is_maximum, positions, area), axes=[2])
