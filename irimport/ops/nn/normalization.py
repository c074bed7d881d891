"""Normalization layers. All of them compute in float32 at least."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.signature import Axis
from irimport.core.type_rules import (
    FLOATS,
    Floats,
    common_dtype,
    expect,
    expect_broadcasts_to,
    same_dim,
)
from irimport.ir import Array, TensorType
from irimport.ops.math.casts import widened
from irimport.ops.math.reductions import reduce_mean
from irimport.ops.math.transcendental import sqrt
from irimport.ops.nn.channels import in_either_layout
from irimport.ops.tensor.movement import unsqueeze

__all__ = ["batch_norm", "batch_norm_training", "layer_norm", "rms_norm"]


def _normalized(x: Value, axis: int, *affine: Value | None) -> TensorType:
    common_dtype(x, *affine, among=FLOATS)
    for operand in affine:
        expect_broadcasts_to(operand, x.shape[axis:], "scale or bias")
    return x.tensor_type


def _trailing_mean(x: Array, axis: int) -> Any:
    return x.sum(tuple(range(axis, x.ndim)), keepdims=True) / math.prod(x.shape[axis:])


@composite.having(weights=("scale",))
def rms_norm(x: Floats, scale: Floats | None = None, *, axis: Axis, epsilon: float) -> TensorType:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, over all axes from `axis` on."""
    return _normalized(x, axis, scale)


@rms_norm.kernel
@in_float32
def _rms_norm(x: Array, scale: Array | None, *, axis: int, epsilon: float) -> Any:
    result = x / np.sqrt(_trailing_mean(x * x, axis) + epsilon)
    if scale is not None:
        result *= scale
    return result


@rms_norm.decomposition
@widened
def _(x: Value, scale: Value | None, *, axis: int, epsilon: float) -> Value:
    result = x / sqrt(reduce_mean(x * x, axes=range(axis, x.rank), keep=True) + epsilon)
    return result if scale is None else result * scale


@composite.having(weights=("scale", "bias"))
def layer_norm(
    x: Floats,
    scale: Floats | None = None,
    bias: Floats | None = None,
    *,
    axis: Axis,
    epsilon: float,
) -> TensorType:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, over all axes from `axis` on."""
    return _normalized(x, axis, scale, bias)


@layer_norm.kernel
@in_float32
def _(x: Array, scale: Array | None, bias: Array | None, *, axis: int, epsilon: float) -> Any:
    result = _rms_norm(x - _trailing_mean(x, axis), scale, axis=axis, epsilon=epsilon)
    if bias is not None:
        result += bias
    return result


@layer_norm.decomposition
@widened
def _(x: Value, scale: Value | None, bias: Value | None, *, axis: int, epsilon: float) -> Value:
    centred = x - reduce_mean(x, axes=range(axis, x.rank), keep=True)
    result = rms_norm(centred, scale, axis=axis, epsilon=epsilon)
    return result if bias is None else result + bias


@composite.having(
    weights=("scale", "bias"),
    statistics=("mean", "variance"),
    training=("momentum",),
    variants=("channels_last",),
    buffers=("mean", "variance"),
)
def batch_norm(
    x: Floats,
    scale: Floats,
    bias: Floats,
    mean: Floats,
    variance: Floats,
    *,
    epsilon: float,
    momentum: float = 0.9,
    channels_last: bool = False,
) -> TensorType:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with given vectors along axis 1.

    With `channels_last` they lie along the last axis. In training, running statistics keep the
    share `momentum` of their old values at each step.
    """
    return _batch_type(x, (scale, bias, mean, variance), -1 if channels_last else 1)


def _batch_type(x: Value, vectors: Sequence[Value], axis: int) -> TensorType:
    common_dtype(x, *vectors)
    for vector in vectors:
        expect(x.rank >= 2 and vector.rank == 1, "needs a batch of channels, and four vectors")
        same_dim(vector.shape[0], x.shape[axis], "the numbers of channels")
    return x.tensor_type


@batch_norm.kernel
@in_either_layout
@in_float32
def _(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float = 0.9,
) -> Any:
    per_channel = (x.shape[1],) + (1,) * (x.ndim - 2)
    result = x - mean.reshape(per_channel)
    result *= (scale / np.sqrt(variance + epsilon)).reshape(per_channel)
    result += bias.reshape(per_channel)
    return result


@batch_norm.decomposition
@widened
def _(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float = 0.9,
    channels_last: bool = False,
) -> Value:
    mean, factor, bias = (
        unsqueeze(vector, *range(1, 1 if channels_last else x.rank - 1))
        for vector in (mean, scale / sqrt(variance + epsilon), bias)
    )
    return (x - mean) * factor + bias


@composite.having(
    weights=("scale", "bias"),
    statistics=("mean", "variance"),
    training=("momentum",),
    buffers=("mean", "variance"),
)
def batch_norm_training(
    x: Floats,
    scale: Floats,
    bias: Floats,
    mean: Floats,
    variance: Floats,
    *,
    epsilon: float,
    momentum: float = 0.9,
) -> TensorType:
    """`batch_norm` as it is in training: by the mean and the variance of the batch itself.

    The running `mean` and `variance` have no part in the result.
    """
    return _batch_type(x, (scale, bias, mean, variance), 1)


@batch_norm_training.kernel
@in_float32
def _(x: Array, scale: Array, bias: Array, *_: Array, epsilon: float, momentum: float = 0.9) -> Any:
    axes, per_channel = (0, *range(2, x.ndim)), (x.shape[1],) + (1,) * (x.ndim - 2)
    count = math.prod(x.shape[axis] for axis in axes)
    centred = x - x.sum(axes, keepdims=True) / count
    variance = np.square(centred).sum(axes, keepdims=True) / count
    factor = scale.reshape(per_channel) / np.sqrt(variance + epsilon)
    return centred * factor + bias.reshape(per_channel)


@batch_norm_training.decomposition
@widened
def _(x: Value, scale: Value, bias: Value, *_: Value, epsilon: float, momentum: float) -> Value:
    axes = [0, *range(2, x.rank)]
    mean = reduce_mean(x, axes=axes)
    centred = x - unsqueeze(mean, *range(1, x.rank - 1))
    variance = reduce_mean(centred * centred, axes=axes)
    return batch_norm(x, scale, bias, mean, variance, epsilon=epsilon, momentum=momentum)
