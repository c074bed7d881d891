"""The backward operators of Core ATen. Each is the transpose of its forward operator."""

from collections.abc import Sequence

from irimport import Dim, DType, NodeContext, RuleSet, Value, dims, ops
from irimport_mappings.aten.axes import along, batched, flat, per_axis, unbatched
from irimport_mappings.aten.convolution import folded, sliding
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.pooling import (
    adaptive_windows,
    avg_pool,
    pooling,
    scattered_planes,
    window_sums,
)

rules = RuleSet("pt2")


@lower(rules, "convolution_backward", ignore=["bias_sizes", "output_mask", "output_padding"])
def convolution_backward(
    gradient: Value,
    x: Value,
    weight: Value,
    *,
    stride: Sequence[int],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    transposed: bool,
    groups: int,
) -> list[Value]:
    how = sliding(x.rank - 2, stride, padding, dilation)
    wide, narrow = (gradient, x) if transposed else (x, gradient)
    # What the last window reaches beyond `wide`, or leaves of it.
    rows = zip(
        wide.shape[2:],
        narrow.shape[2:],
        weight.shape[2:],
        how["strides"],
        how["dilations"],
        how["before"],
        strict=True,
    )
    how["after"] = [(m - 1) * s + (k - 1) * d + 1 - low - n for n, m, k, s, d, low in rows]
    if transposed:
        wide = ops.pad(wide, before=[0, 0, *how["before"]], after=[0, 0, *how["after"]])
        how = sliding(x.rank - 2, stride, [0], dilation)
        of_input = ops.conv(wide, weight, groups=groups, **how)
    else:
        of_input = ops.conv_transpose(narrow, weight, groups=groups, **how)
        how["after"] = [dims.maximum(each, 0) for each in how["after"]]
    blocks = ops.unfold(wide, window=weight.shape[2:], **how)
    batch, count = blocks.shape[0], blocks.shape[3]
    left = ops.reshape(narrow, shape=[batch, groups, weight.shape[0] // groups, count])
    right = ops.reshape(blocks, shape=[batch, groups, dims.product(weight.shape[1:]), count])
    of_weight = ops.reshape(ops.einsum(left, right, equation="ngow,ngiw->goi"), shape=weight.shape)
    return [of_input, of_weight, ops.reduce_sum(gradient, axes=[0, *range(2, x.rank)])]


def _normalization_backward(
    gradient: Value, normalized: Value, rstd: Value, axes: Sequence[int]
) -> Value:
    def mean(v: Value) -> Value:
        return ops.reduce_mean(v, axes=axes, keep=True)

    return (gradient - mean(gradient) - normalized * mean(gradient * normalized)) * rstd


@lower(rules, "native_layer_norm_backward", ignore=["bias", "output_mask"])
def layer_norm_backward(
    gradient: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None = None,
    *,
    normalized_shape: Sequence[Dim],
) -> list[Value]:
    axis, normalized = x.rank - len(normalized_shape), (x - mean) * rstd
    scaled = gradient * weight if weight else gradient
    sums = (ops.reduce_sum(each, axes=range(axis)) for each in (gradient * normalized, gradient))
    return [_normalization_backward(scaled, normalized, rstd, range(axis, x.rank)), *sums]


@lower(rules, "native_group_norm_backward", ignore=["N", "C", "HxW", "output_mask"])
def group_norm_backward(
    gradient: Value, x: Value, mean: Value, rstd: Value, weight: Value | None = None, *, group: int
) -> list[Value]:
    def grouped(v: Value) -> Value:
        return ops.reshape(v, shape=[x.shape[0], group, dims.product(v.shape[1:]) // group])

    normalized = (grouped(x) - grouped(mean)) * grouped(rstd)
    scaled = grouped(gradient * along(weight, 1, x.rank) if weight else gradient)
    of_input = _normalization_backward(scaled, normalized, grouped(rstd), [2])
    terms = gradient * ops.reshape(normalized, shape=x.shape), gradient
    sums = (ops.reduce_sum(each, axes=[0, *range(2, x.rank)]) for each in terms)
    return [ops.reshape(of_input, shape=x.shape), *sums]


@rules.lower("aten::embedding_dense_backward")
def embedding_backward(
    gradient: Value, indices: Value, *, num_weights: Dim, padding_idx: Dim, scale_grad_by_freq: bool
) -> Value:
    indices, width = flat(indices), gradient.shape[-1]
    rows = ops.reshape(gradient, shape=[indices.size, width])
    rows = ops.select(ops.unsqueeze(ops.equal(indices, padding_idx), 1), 0, rows)
    total = ops.scatter_add(ops.full([num_weights, width], 0, rows.dtype), indices, rows)
    if not scale_grad_by_freq:
        return total
    ones = ops.full([indices.size, 1], 1, DType.INT64)
    counts = ops.scatter_add(ops.full([num_weights, 1], 0, DType.INT64), indices, ones)
    return total / ops.cast(ops.maximum(counts, 1), dtype=rows.dtype)


_WINDOW = ["kernel_size", "stride", "padding", "dilation", "ceil_mode"]


@lower(rules, "max_pool2d_with_indices_backward", ignore=_WINDOW)
def max_pool_backward(gradient: Value, x: Value, indices: Value) -> Value:
    return scattered_planes(gradient, indices, x.shape[-2:], adds=True)


@lower(rules, "avg_pool2d_backward")
def avg_pool_backward(
    gradient: Value,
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
    """The mean of ones, over their sum, is the share of each element in a window."""
    sizes, window = x.shape[-2:], per_axis(kernel_size, 2)
    how, ones = (
        pooling(sizes, window, stride, padding, [1], ceil_mode),
        ops.full([1, 1, *sizes], 1, x.dtype),
    )
    means = avg_pool(
        ones,
        node=node,
        kernel_size=window,
        stride=stride,
        padding=padding,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        divisor_override=divisor_override,
    )
    shares = batched(gradient, 2) * (means / window_sums(ones, window, how))
    lead, count = shares.shape[:2], dims.product(shares.shape[2:])
    taps = ops.broadcast(
        ops.reshape(shares, shape=[*lead, 1, count]), shape=[*lead, dims.product(window), count]
    )
    return unbatched(folded(taps, sizes, window, how), x)


@lower(rules, "_adaptive_avg_pool2d_backward")
def adaptive_avg_pool_backward(gradient: Value, x: Value) -> Value:
    for axis in (-2, -1):
        places, _ = adaptive_windows(x.shape[axis], gradient.shape[axis])
        matches = ops.equal(ops.unsqueeze(places, 2), ops.iota(size=x.shape[axis]))
        members = ops.cast(ops.reduce_max(matches, axes=[1]), dtype=x.dtype)
        shares = members / ops.reduce_sum(members, axes=[1], keep=True)
        gradient = ops.move_axis(ops.move_axis(gradient, axis, -1) @ shares, -1, axis)
    return gradient
