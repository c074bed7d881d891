"""The layers of vision models, beside windows: normalization, activations, blocks and sampling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import DType, dims
from irimport.ops.nn.channels import image_shape
from irimport.targets.torch.kernels.conditions import first, given, is_filled
from irimport.targets.torch.kernels.precision import Kernel, in_float32
from irimport.targets.torch.kernels.strides import needs_standard_strides, with_standard_strides
from irimport.targets.torch.recorder import Operand, Size, Traced, call, current_recorder
from irimport.targets.torch.target import TORCH

_FAR = 2.0**20
"""PyTorch gives NaN for a point of a grid that is infinite, so points are held within this."""


def _in_either_layout(kernel: Kernel) -> Kernel:
    @functools.wraps(kernel)
    def moved(x: Operand, *others: Any, channels_last: bool, **params: Any) -> Traced:
        if not channels_last:
            return kernel(x, *others, **params)
        return kernel(x.movedim(-1, 1), *others, **params).movedim(1, -1)

    del moved.__wrapped__  # A target looks for the parameter in the signature.
    return moved


# The functions of these names in `functional` refuse a group of one element.
@TORCH.implement(ops.group_norm, when=is_filled)
def _group_norm(
    x: Operand, *affine: Operand | None, groups: Size, epsilon: float, channels_last: bool
) -> Traced:
    axis = x.ndim - 1 if channels_last else 1

    def for_each_channel(vector: Operand | None) -> Traced:
        if vector is None or vector.value.shape[0] == x.value.shape[axis]:
            return vector
        return vector.repeat_interleave(x.size(axis) // vector.size(0))

    scale, bias = map(for_each_channel, affine)
    if scale is None and bias is not None:  # PyTorch has no gradient for a bias alone.
        scale = torch.ones_like(bias)

    @_in_either_layout
    def normalized(images: Traced) -> Traced:
        if needs_standard_strides(current_recorder().node):
            images = with_standard_strides(images, x.value, channels_last)
        return torch.group_norm(images, groups, scale, bias, epsilon)

    return normalized(x, channels_last=channels_last)


@TORCH.implement(ops.instance_norm, when=is_filled)
def _(x: Operand, *affine: Operand | None, epsilon: float, channels_last: bool) -> Traced:
    if not dims.at_most(1, x.value.shape[0]):  # PyTorch's own fails on an empty batch.
        groups = x.size(x.ndim - 1 if channels_last else 1)
        return _group_norm(x, *affine, groups=groups, epsilon=epsilon, channels_last=channels_last)
    return _in_either_layout(torch.instance_norm)(
        x, *affine, None, None, True, 0.0, epsilon, True, channels_last=channels_last
    )


def _has_centred_window(node: CoreNode) -> bool:
    """Of an even window PyTorch puts the longer half first."""
    return node.params["size"] % 2 == 1 and first(node).rank > 2 and is_filled(node)


@TORCH.implement(ops.local_response_norm, when=_has_centred_window)
@in_float32
@_in_either_layout
def _(x: Traced, *, size: int, alpha: float, beta: float, bias: float) -> Traced:
    return call(functional.local_response_norm, x.contiguous(), size, alpha, beta, bias)


def _has_channel_slopes(x: Value, slope: Value) -> bool:
    aligned = (1,) * (x.rank - slope.rank) + slope.shape
    others = (*aligned[:1], *aligned[2:])
    fits = slope.rank <= x.rank and all(size == 1 for size in others)
    return x.dtype.is_float and fits and aligned[1:2] in ((), (1,), x.shape[1:2])


@TORCH.implement(ops.prelu, when=given(_has_channel_slopes))
def _(x: Operand, slope: Operand) -> Traced:
    return torch.prelu(x, slope if slope.ndim == 1 else slope.reshape(-1))


def _has_usual_line(x: Value, *, alpha: float, beta: float) -> bool:
    """A file holds a sixth in float32, which is another slope only to a float64 tensor."""
    rounded = float if x.dtype is DType.FLOAT64 else np.float32
    return bool(rounded(alpha) == rounded(1 / 6)) and beta == 0.5


TORCH.implement(
    ops.hard_sigmoid, lambda x, **_: functional.hardsigmoid(x), when=given(_has_usual_line)
)
TORCH.implement(ops.hard_swish, functional.hardswish)
TORCH.implement(ops.mish, functional.mish)
TORCH.implement(ops.softsign, in_float32(functional.softsign))


def _is_pixel_shuffle(node: CoreNode) -> bool:
    """PyTorch has the one order, which is the other too where the wide form has one channel."""
    wide = node.outputs[0] if node.op is ops.depth_to_space else first(node)
    channels = image_shape(wide, node.params["channels_last"])[1]
    return (node.params["order"] == "channel_major" or channels == 1) and is_filled(node)


@TORCH.implement(ops.depth_to_space, when=_is_pixel_shuffle)
@_in_either_layout
def _(x: Traced, *, block: int, **_: str) -> Traced:
    return torch.pixel_shuffle(x, block)


@TORCH.implement(ops.space_to_depth, when=_is_pixel_shuffle)
def _(x: Operand, *, block: int, channels_last: bool, **_: str) -> Traced:
    def unshuffled(images: Traced) -> Traced:
        result = torch.pixel_unshuffle(images, block)
        if dims.at_most(1, x.value.size):
            return result
        # PyTorch leaves an empty tensor in the shape that it has.
        batch, channels, height, width = map(images.size, range(4))
        return result.reshape(batch, channels * block * block, height // block, width // block)

    return _in_either_layout(unshuffled)(x, channels_last=channels_last)


@TORCH.implement(ops.tile)
def _(x: Operand, *, axes: Sequence[int], repeats: Sequence[Size]) -> Traced:
    counts = dict(zip(axes, repeats, strict=True))
    return x.repeat([counts.get(axis, 1) for axis in range(x.ndim)])


def _is_native_sampling(node: CoreNode) -> bool:
    """PyTorch reflects a point before it rounds it, which picks the other of two nearest pixels."""
    x, mode = first(node), node.params["mode"]
    is_alike = all(value is not None and value.dtype is x.dtype for value in node.inputs)
    has_mode = x.rank == 4 or (x.rank == 5 and mode != "cubic")
    is_exact = (mode, node.params["padding"]) != ("nearest", "reflection")
    return is_alike and has_mode and is_exact and is_filled(node)


@TORCH.implement(ops.grid_sample, when=_is_native_sampling)
@in_float32
@_in_either_layout
def _(x: Traced, grid: Traced, *, mode: str, padding: str, align_corners: bool) -> Traced:
    name = mode if mode == "nearest" else f"bi{mode}"
    return functional.grid_sample(x, grid.clamp(-_FAR, _FAR), name, padding, align_corners)


TORCH.verbatim.add(ops.split)
TORCH.implement(ops.split, lambda x, axis, sizes: x.split(list(sizes), axis))


def _is_one_float_product(*xs: Value, **_: str) -> bool:
    """Of more operands PyTorch takes them in their order, however large that makes a product."""
    return len(xs) <= 2 and xs[0].dtype.is_float


@TORCH.implement(ops.einsum, when=given(_is_one_float_product))
def _(*xs: Operand, equation: str) -> Traced:
    result = call(torch.einsum, equation, *xs)
    return result.clone() if len(xs) == 1 else result  # A diagonal is a view.
