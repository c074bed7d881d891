"""Normalizing each image by itself, in groups of channels. All compute in float32 at least."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import FLOATS, Floats, common_dtype, expect, same_dim
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.math.arithmetic import power
from irimport.ops.math.casts import widened
from irimport.ops.nn.channels import image_shape, in_either_layout
from irimport.ops.nn.normalization import layer_norm
from irimport.ops.nn.pooling import average_pool
from irimport.ops.tensor.movement import broadcast, reshape

__all__ = ["group_norm", "instance_norm", "local_response_norm"]


def _channels(x: Value, channels_last: bool, *vectors: Value | None, groups: int = -1) -> Dim:
    common_dtype(x, *vectors, among=FLOATS)
    expect(x.rank >= 2, f"{x.type} has no channels")
    channels = image_shape(x, channels_last)[1]
    for vector in filter(None, vectors):
        expect(vector.rank == 1, "the scale and the bias must be vectors")
        if vector.shape[0] != groups:
            same_dim(vector.shape[0], channels, "the numbers of channels")
    return channels


def for_each_channel(vector: Value, channels: Dim) -> Value:
    """A scale or a bias of `group_norm`, with an element for each channel."""
    count = vector.shape[0]
    if count == channels:
        return vector
    runs = broadcast(reshape(vector, shape=(count, 1)), shape=(count, channels // count))
    return reshape(runs, shape=[channels])


def _by_channel(x: Value, scale: Value | None, bias: Value | None) -> Value:
    shape = (x.shape[1], *[1] * (x.rank - 2))
    x = x if scale is None else x * reshape(scale, shape=shape)
    return x if bias is None else x + reshape(bias, shape=shape)


def _in_groups(
    x: Array, scale: Array | None, bias: Array | None, *, groups: int, epsilon: float
) -> Any:
    count = x.shape[1] // max(groups, 1) * math.prod(x.shape[2:])
    rows = np.ascontiguousarray(x).reshape(x.shape[0], groups, count)
    centred = rows - rows.sum(2, keepdims=True) / count
    centred /= np.sqrt((centred * centred).sum(2, keepdims=True) / count + epsilon)
    for vector, apply in ((scale, np.multiply), (bias, np.add)):
        if vector is not None:
            length = groups if len(vector) == groups else x.shape[1]
            runs = centred.reshape(x.shape[0], length, groups * count // max(length, 1))
            apply(runs, vector.reshape(length, 1), out=runs)
    return centred.reshape(x.shape)


@composite.having(weights=("scale", "bias"), variants=("channels_last",))
def group_norm(
    x: Floats,
    scale: Floats | None = None,
    bias: Floats | None = None,
    *,
    groups: int,
    epsilon: float,
    channels_last: bool = False,
) -> TensorType:
    """`layer_norm` over each of `groups` equal runs of an image's channels, with all their pixels.

    The scale and the bias have an element for each channel, or one for each group.
    """
    channels = _channels(x, channels_last, scale, bias, groups=groups)
    fits = groups > 0 and not dims.differ(channels % groups, 0)
    expect(fits, f"the {groups} groups must divide the {channels} channels")
    return x.tensor_type


group_norm.kernel(in_either_layout(in_float32(_in_groups)))


@group_norm.decomposition
@in_either_layout
@widened
def _(x: Value, scale: Value | None, bias: Value | None, *, groups: int, epsilon: float) -> Value:
    grouped = reshape(x, shape=(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    normalized = reshape(layer_norm(grouped, axis=2, epsilon=epsilon), shape=x.shape)
    return _by_channel(normalized, *(v and for_each_channel(v, x.shape[1]) for v in (scale, bias)))


@composite.having(weights=("scale", "bias"), variants=("channels_last",))
def instance_norm(
    x: Floats,
    scale: Floats | None = None,
    bias: Floats | None = None,
    *,
    epsilon: float,
    channels_last: bool = False,
) -> TensorType:
    """`group_norm` with a group for each channel."""
    expect(x.rank >= 3, f"{x.type} has no pixels")
    _channels(x, channels_last, scale, bias)
    return x.tensor_type


@instance_norm.kernel
@in_either_layout
@in_float32
def _(x: Array, scale: Array | None, bias: Array | None, *, epsilon: float) -> Any:
    return _in_groups(x, scale, bias, groups=x.shape[1], epsilon=epsilon)


@instance_norm.decomposition
@in_either_layout
@widened
def _(x: Value, scale: Value | None, bias: Value | None, *, epsilon: float) -> Value:
    return _by_channel(layer_norm(x, axis=2, epsilon=epsilon), scale, bias)


@composite.having(variants=("channels_last",))
def local_response_norm(
    x: Floats, *, size: int, alpha: float, beta: float, bias: float, channels_last: bool = False
) -> TensorType:
    """`x / (bias + alpha * sum(x * x) / size) ** beta`, with the sum over `size` channels.

    They reach from `(size - 1) // 2` before each channel to `size // 2` after it.
    """
    expect(size > 0, f"the size is {size}")
    _channels(x, channels_last)
    return x.tensor_type


@local_response_norm.kernel
@in_either_layout
@in_float32
def _(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    squares, total, channels = x * x, np.zeros_like(x), x.shape[1]
    for shift in range(-min((size - 1) // 2, channels), min(size // 2, channels) + 1):
        low, high = max(-shift, 0), channels - max(shift, 0)
        total[:, low:high] += squares[:, low + shift : high + shift]
    return x / (total * (alpha / size) + bias) ** beta


@local_response_norm.decomposition
@in_either_layout
@widened
def _(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    squares = reshape(x * x, shape=(x.shape[0], 1, x.shape[1], dims.product(x.shape[2:])))
    mean = average_pool(
        squares,
        window=(size, 1),
        strides=(1, 1),
        dilations=(1, 1),
        before=((size - 1) // 2, 0),
        after=(size // 2, 0),
        count_padding=True,
    )
    return x / power(reshape(mean, shape=x.shape) * alpha + bias, beta)
