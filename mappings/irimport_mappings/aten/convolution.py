"""Convolutions, and sliding blocks."""

from collections.abc import Sequence
from typing import Literal

from irimport import Dim, RuleSet, Value, dims, ops
from irimport_mappings.aten.axes import batched, per_axis, unbatched
from irimport_mappings.aten.family import lower
from irimport_mappings.common.windows import Sliding

rules = RuleSet("pt2")


def sliding(
    rank: int, stride: Sequence[int], padding: Sequence[Dim], dilation: Sequence[int]
) -> Sliding:
    """The core's parameters for PyTorch's."""
    amounts = per_axis(padding, rank)
    steps, gaps = per_axis(stride, rank), per_axis(dilation, rank)
    return Sliding(strides=steps, dilations=gaps, before=amounts, after=amounts)


@lower(rules, "convolution conv1d conv2d conv3d")
@lower(rules, "_convolution", ignore=["benchmark", "deterministic", "allow_tf32"])
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[Dim],
    dilation: Sequence[int],
    transposed: bool = False,
    output_padding: Sequence[Dim] = (0,),
    groups: int,
) -> Value:
    rank = weight.rank - 2
    how = sliding(rank, stride, padding, dilation)
    if transposed:
        pairs = zip(how["after"], per_axis(output_padding, rank), strict=True)
        how["after"] = [cropped - added for cropped, added in pairs]
    op = ops.conv_transpose if transposed else ops.conv
    return unbatched(op(batched(x, rank), weight, bias, groups=groups, **how), x)


@lower(rules, "conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[Dim],
    output_padding: Sequence[Dim],
    groups: int,
    dilation: Sequence[int],
) -> Value:
    return convolution(
        x,
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        transposed=True,
        output_padding=output_padding,
        groups=groups,
    )


@lower(rules, "conv1d.padding conv2d.padding conv3d.padding _convolution_mode")
def conv_with_mode(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    stride: Sequence[int],
    padding: Literal["valid", "same"],
    dilation: Sequence[int],
    groups: int,
) -> Value:
    how = sliding(weight.rank - 2, stride, [0], dilation)
    if padding == "same":
        totals = [gap * (n - 1) for n, gap in zip(weight.shape[2:], how["dilations"], strict=True)]
        how["before"], how["after"] = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return unbatched(ops.conv(batched(x, weight.rank - 2), weight, bias, groups=groups, **how), x)


@lower(rules, "im2col")
def im2col(
    x: Value,
    *,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    how = sliding(2, stride, padding, dilation)
    blocks = ops.unfold(batched(x, 2), window=per_axis(kernel_size, 2), **how)
    _, channels, taps, count = blocks.shape
    return ops.reshape(blocks, shape=[*x.shape[:-3], channels * taps, count])


def folded(blocks: Value, sizes: Sequence[Dim], window: Sequence[Dim], how: Sliding) -> Value:
    """The transpose of `ops.unfold`, over images of `sizes`."""
    before, after = how["before"], how["after"]
    padded = [sum(each) for each in zip(before, sizes, after, strict=True)]
    y = ops.fold(
        blocks, sizes=padded, window=window, strides=how["strides"], dilations=how["dilations"]
    )
    return ops.strided_slice(
        y, axes=range(2, y.rank), starts=before, sizes=sizes, steps=[1] * len(sizes)
    )


@lower(rules, "col2im")
def col2im(
    x: Value,
    *,
    output_size: Sequence[Dim],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    (batch, rows, count), window = batched(x, 1).shape, per_axis(kernel_size, 2)
    taps = dims.product(window)
    blocks = ops.reshape(x, shape=[batch, rows // taps, taps, count])
    y = folded(blocks, per_axis(output_size, 2), window, sliding(2, stride, padding, dilation))
    return y if x.rank == 3 else ops.squeeze(y, 0)
