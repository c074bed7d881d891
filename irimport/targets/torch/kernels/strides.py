"""Keeping tensors whose channels lie last in memory from the kernels that crash on them."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import dims
from irimport.ops.nn.channels import image_shape
from irimport.targets.torch.recorder import Traced

_CHANNEL_BLOCK = 16
"""The most channels that oneDNN's float32 convolutions take at once, which is with AVX-512."""


def needs_standard_strides(node: CoreNode) -> bool:
    """Whether the CPU's backward pass of `node` may crash on such images.

    That of a group normalization does if only the scale has a gradient. That of a strided 1x1
    convolution gathers the pixels in a buffer, which is too small below one block of channels.
    """
    if node.op not in (ops.group_norm, ops.instance_norm, ops.conv, ops.conv_transpose):
        return False
    x, weight, bias = node.inputs
    if x is None or x.rank not in (4, 5):  # PyTorch has no second layout for the other ranks.
        return False
    if "strides" not in node.params or weight is None:
        return bool(weight or bias)
    _, channels, *window = weight.shape
    is_pointwise = not any(dims.at_most(2, size) for size in window)
    is_strided = max(node.params["strides"]) > 1
    return is_pointwise and is_strided and not dims.at_most(_CHANNEL_BLOCK, channels)


def with_standard_strides(images: Traced, x: Value, channels_last: bool = False) -> Traced:
    """`images`, which are `x` as [batch, channels, ...], copied unless they lie so in memory."""
    _, channels, *spatial = image_shape(x, channels_last)
    if dims.at_most(2, channels) and any(dims.at_most(2, size) for size in spatial):
        return images.contiguous()
    # One channel or one pixel is contiguous either way, and PyTorch would still go by its strides.
    return images.flatten().view_as(images)
