"""Pooling."""

import math
from collections.abc import Sequence

from irimport import Dim, NodeContext, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.aten.axes import batched, flat, per_axis, unbatched
from irimport_mappings.aten.convolution import sliding
from irimport_mappings.aten.family import lower
from irimport_mappings.common.windows import Sliding, ceil_padding, first_maxima

rules = RuleSet("pt2")


def spatial_rank(node: NodeContext) -> int:
    """The number in the operator's name."""
    return int(next(filter(str.isdigit, node.source.op_type)))


def pooling(
    sizes: Sequence[Dim],
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Sliding:
    """The core's parameters. The stride is the window's size by default."""
    how = sliding(len(sizes), stride or window, padding, dilation)
    if ceil_mode:
        rows = zip(sizes, window, how["dilations"], how["strides"], how["before"], strict=True)
        how["after"] = [
            ceil_padding(n, (k - 1) * gap + 1, s, pad, pad) for n, k, gap, s, pad in rows
        ]
    return how


@lower(rules, "max_pool1d max_pool2d max_pool3d")
@lower(rules, "max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(
    x: Value,
    *,
    node: NodeContext,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> list[Value]:
    rank = spatial_rank(node)
    images, window = batched(x, rank), per_axis(kernel_size, rank)
    how = pooling(images.shape[2:], window, stride, padding, dilation, ceil_mode)
    y = ops.max_pool(images, window=window, **how)
    if not node.wants(1):
        return [unbatched(y, x)]
    places = first_maxima(images, y, window, how)
    return [unbatched(y, x), unbatched(ops.reshape(places, shape=y.shape), x)]


def window_sums(x: Value, window: Sequence[int], how: Sliding) -> Value:
    """The sum of each window."""
    return ops.average_pool(x, window=window, count_padding=True, **how) * math.prod(window)


@lower(rules, "avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(
    x: Value,
    *,
    node: NodeContext,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Value:
    rank = spatial_rank(node)
    images, window = batched(x, rank), per_axis(kernel_size, rank)
    how = pooling(images.shape[2:], window, stride, padding, [1], ceil_mode)
    if not x.dtype.is_float:
        raise UnsupportedError(
            f"the mean of {x.dtype} is not imported. Convert it to a float first"
        )
    if divisor_override:
        return unbatched(window_sums(images, window, how) / divisor_override, x)
    before, after = how["before"], how["after"]
    if count_include_pad and tuple(after) != tuple(before):
        # What `ceil_mode` lets hang over the stated padding does not count.
        images = ops.pad(images, before=[0, 0, *before], after=[0, 0, *before])
        how["after"] = [dims.maximum(b - a, 0) for a, b in zip(before, after, strict=True)]
        how["before"], count_include_pad = [0] * rank, False
    y = ops.average_pool(images, window=window, count_padding=count_include_pad, **how)
    return unbatched(y, x)


def adaptive_windows(size: Dim, count: Dim) -> tuple[Value, Value]:
    """The positions [count, widest] in each window of an axis, and which of them are its own."""
    here = ops.iota(size=count)
    starts, ends = here * size / count, (here * size + (size + count - 1)) / count
    widest = dims.ceil_div(size, count) + int(size % count != 0)
    places, ends = ops.unsqueeze(starts, 1) + ops.iota(size=widest), ops.unsqueeze(ends, 1)
    return ops.minimum(places, ends - 1), places < ends


def _even_windows(sizes: Sequence[Dim], counts: Sequence[Dim]) -> list[int] | None:
    """The size of the windows, if all are alike and do not overlap."""
    widths = [
        size // count
        for size, count in zip(sizes, counts, strict=True)
        if count != 0 and size % count == 0
    ]
    found = [width for width in widths if isinstance(width, int)]
    return found if len(found) == len(sizes) else None


@lower(rules, "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d")
@lower(rules, "_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_avg_pool(x: Value, *, node: NodeContext, output_size: Sequence[Dim]) -> Value:
    rank = spatial_rank(node)
    counts, axes = per_axis(output_size, rank), range(x.rank - rank, x.rank)
    if all(count == 1 for count in counts):
        return ops.reduce_mean(x, axes=axes, keep=True)
    if window := _even_windows(x.shape[-rank:], counts):
        how = sliding(rank, window, [0], [1])
        return unbatched(ops.average_pool(batched(x, rank), window=window, **how), x)
    for axis, count in zip(axes, counts, strict=True):
        if count != x.shape[axis]:
            places, is_own = adaptive_windows(x.shape[axis], count)
            taps = ops.gather(ops.move_axis(x, axis, -1), places, axis=-1)
            widths = ops.reduce_sum(ops.cast(is_own, dtype=x.dtype), axes=[1])
            means = ops.reduce_sum(
                ops.select(is_own, taps, 0) / ops.unsqueeze(widths, 1), axes=[-1]
            )
            x = ops.move_axis(means, -1, axis)
    return x


@lower(rules, "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(x: Value, *, node: NodeContext, output_size: Sequence[int]) -> list[Value]:
    rank = spatial_rank(node)
    counts, sizes = per_axis(output_size, rank), x.shape[-rank:]
    if not node.wants(1) and all(count == 1 for count in counts):
        return [ops.reduce_max(x, axes=range(-rank, 0), keep=True)]
    if not node.wants(1) and (window := _even_windows(sizes, counts)):
        how = sliding(rank, window, [0], [1])
        return [unbatched(ops.max_pool(batched(x, rank), window=window, **how), x)]
    found = ops.broadcast(
        ops.reshape(ops.iota(size=dims.product(sizes)), shape=sizes), shape=x.shape
    )
    for axis in range(x.rank - 1, x.rank - rank - 1, -1):  # So the first in row-major order wins.
        places, _ = adaptive_windows(x.shape[axis], counts[axis - x.rank])
        taps, origins = (ops.gather(each, places, axis=axis) for each in (x, found))
        best = ops.argmax(taps, axis=axis + 1, keep=True)
        x = ops.reduce_max(taps, axes=[axis + 1])
        found = ops.squeeze(ops.gather_along(origins, best, axis=axis + 1), axis + 1)
    return [x, found]


def scattered_planes(values: Value, places: Value, sizes: Sequence[Dim], *, adds: bool) -> Value:
    """Zeros of `sizes` for each channel, with `values` at the flat `places` in it."""
    lead, area = values.shape[: -len(sizes)], dims.product(sizes)
    starts = ops.reshape(ops.iota(size=dims.product(lead)) * area, shape=[*lead, *[1] * len(sizes)])
    rows = flat(starts + ops.gather(ops.iota(size=area), places, axis=0))
    zeros = ops.full([dims.product(lead) * area], 0, values.dtype)
    written = (ops.scatter_add if adds else ops.scatter)(zeros, rows, flat(values))
    return ops.reshape(written, shape=[*lead, *sizes])


@lower(rules, "max_unpool2d max_unpool3d", ignore=["stride", "padding"])
def max_unpool(x: Value, indices: Value, *, output_size: Sequence[Dim]) -> Value:
    return scattered_planes(x, indices, output_size, adds=False)
