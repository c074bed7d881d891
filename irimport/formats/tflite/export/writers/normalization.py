"""Normalization layers, which TFLite lacks, in few operators and without transposes."""

from __future__ import annotations

from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.formats.tflite.export.table import lowers
from irimport.ir import dims
from irimport.ops.nn.channel_normalization import for_each_channel


def _normalized(x: Value, axes: Sequence[int], epsilon: float, *, is_centred: bool) -> Value:
    x = x if is_centred else x - ops.reduce_mean(x, axes=axes, keep=True)
    return x * (1 / ops.sqrt(ops.reduce_mean(x * x, axes=axes, keep=True) + epsilon))


def _affine(
    x: Value, scale: Value | None = None, bias: Value | None = None, trailing: int = 0
) -> Value:
    x = x if scale is None else x * ops.unsqueeze(scale, *range(1, 1 + trailing))
    return x if bias is None else x + ops.unsqueeze(bias, *range(1, 1 + trailing))


@lowers(ops.layer_norm)
def _(x: Value, scale: Value | None, bias: Value | None, *, axis: int, epsilon: float) -> Value:
    return _affine(_normalized(x, range(axis, x.rank), epsilon, is_centred=False), scale, bias)


@lowers(ops.rms_norm)
def _(x: Value, scale: Value | None, *, axis: int, epsilon: float) -> Value:
    return _affine(_normalized(x, range(axis, x.rank), epsilon, is_centred=True), scale, None)


@lowers(ops.instance_norm)
def _(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, channels_last: bool
) -> Value:
    axes = range(1, x.rank - 1) if channels_last else range(2, x.rank)
    y = _normalized(x, axes, epsilon, is_centred=False)
    return _affine(y, scale, bias, 0 if channels_last else x.rank - 2)


@lowers(ops.group_norm, when=lambda node: node.params["channels_last"])
def _(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    groups: int,
    epsilon: float,
    channels_last: bool,  # noqa: ARG001
) -> Value:
    batch, *sizes, channels = x.shape
    if groups == 1:
        y = _normalized(x, range(1, x.rank), epsilon, is_centred=False)
    else:
        runs = ops.reshape(x, shape=(batch, dims.product(sizes), groups, channels // groups))
        y = ops.reshape(_normalized(runs, (1, 3), epsilon, is_centred=False), shape=x.shape)
    scale, bias = (v and for_each_channel(v, channels) for v in (scale, bias))
    return _affine(y, scale, bias)


@lowers(ops.batch_norm)
def _(*operands: Value, epsilon: float, channels_last: bool) -> Value:
    x, scale, bias, mean, variance = operands
    factor = scale / ops.sqrt(variance + epsilon)
    return _affine(x, factor, bias - mean * factor, 0 if channels_last else x.rank - 2)
