"""Repeating a tensor, and moving blocks of pixels into channels and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.op import Op
from irimport.core.signature import Axes
from irimport.core.type_rules import expect
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.nn.channels import image_shape, image_type
from irimport.ops.tensor.movement import broadcast, reshape, transpose

__all__ = ["depth_to_space", "space_to_depth", "tile"]


@composite.having(axiswise=True)
def tile(x: Value, *, axes: Axes, repeats: Sequence[Dim]) -> TensorType:
    """`x` laid end to end `repeats[i]` times along each `axes[i]`."""
    counts = dict(zip(axes, repeats, strict=True))
    return TensorType(x.dtype, [size * counts.get(axis, 1) for axis, size in enumerate(x.shape)])


@tile.kernel
def _(x: Array, *, axes: Sequence[int], repeats: Sequence[int]) -> Array:
    counts = dict(zip(axes, repeats, strict=True))
    if min(repeats, default=0) < 0:
        raise ValueError(f"cannot repeat {min(repeats)} times")
    return np.tile(x, [counts.get(axis, 1) for axis in range(x.ndim)])


@tile.decomposition
def _tiled(x: Value, *, axes: Sequence[int], repeats: Sequence[Dim]) -> Value:
    counts = dict(zip(axes, repeats, strict=True))
    pairs = [(counts.get(axis, 1), size) for axis, size in enumerate(x.shape)]
    runs = [run for count, size in pairs for run in ((1, count), (size, size)) if run != (1, 1)]
    once = reshape(x, shape=[before for before, _ in runs])
    repeated = broadcast(once, shape=[after for _, after in runs])
    return reshape(repeated, shape=[count * size for count, size in pairs])


@tile.simplification
def _(x: Value, *, axes: Sequence[int], repeats: Sequence[Dim]) -> Value | None:
    counts = {axis: count for axis, count in zip(axes, repeats, strict=True) if count != 1}
    if all(x.shape[axis] == 1 for axis in counts):
        return broadcast(x, shape=[counts.get(axis, size) for axis, size in enumerate(x.shape)])
    if x.symbolic is not None:
        return _tiled(x, axes=axes, repeats=repeats)
    return tile(x, axes=[*counts], repeats=[*counts.values()]) if len(counts) < len(axes) else None


Order: TypeAlias = Literal["block_major", "channel_major"]


def block_axes(order: str, channels_last: bool) -> tuple[list[str], list[str]]:
    """The axes of the deep and of the wide form, each as the factors that it is the product of.

    They are batch `n`, channel `c`, the block's place `h` and `w`, and the place in it `i` and `j`.
    """
    depth = "ijc" if order == "block_major" else "cij"
    if channels_last:
        return ["n", "h", "w", depth], ["n", "hi", "wj", "c"]
    return ["n", depth, "h", "w"], ["n", "c", "hi", "wj"]


def _moves(
    shape: Sequence[Dim], is_deep: bool, *, block: int, order: str, channels_last: bool
) -> tuple[list[Dim], list[int], list[Dim]]:
    """The reshape, transpose and reshape that take a tensor of `shape` to the other form."""
    deep, wide = block_axes(order, channels_last)
    before, after = (deep, wide) if is_deep else (wide, deep)
    sizes: dict[str, Dim] = {"i": block, "j": block}
    for factors, size in zip(before, shape, strict=True):
        own = factors.strip("ij")
        sizes[own] = size // block ** (len(factors) - 1)
    source = "".join(before)
    perm = [source.index(factor) for factor in "".join(after)]
    joined = [dims.product(sizes[factor] for factor in factors) for factors in after]
    return [sizes[factor] for factor in source], perm, joined


def _in_blocks(size: Dim, count: int, what: str) -> Dim:
    expect(not dims.differ(size % count, 0), f"the {what} {size} is no multiple of {count}")
    return size // count


def _image_shape(x: Value, block: int, channels_last: bool) -> tuple[Dim, ...]:
    expect(x.rank == 4 and block > 0, f"needs rank 4 and a positive block, not {x.type}, {block}")
    return image_shape(x, channels_last)


@composite.having(selecting=True, variants=("channels_last",))
def depth_to_space(
    x: Value, *, block: int, order: Order = "block_major", channels_last: bool = False
) -> TensorType:
    """Images with the channels of each pixel spread over a square of `block` by `block` pixels.

    In the order "block_major" (TensorFlow's, and ONNX's DCR) the channels are [block, block, new
    channels]. In "channel_major" (PyTorch's, and ONNX's CRD) they are [new channels, block, block].
    """
    batch, depth, height, width = _image_shape(x, block, channels_last)
    shape = batch, _in_blocks(depth, block * block, "depth"), height * block, width * block
    return image_type(x.dtype, shape, channels_last)


@composite.having(selecting=True, variants=("channels_last",))
def space_to_depth(
    x: Value, *, block: int, order: Order = "block_major", channels_last: bool = False
) -> TensorType:
    """The inverse of `depth_to_space`."""
    batch, channels, *lengths = _image_shape(x, block, channels_last)
    sizes = [_in_blocks(length, block, "side") for length in lengths]
    return image_type(x.dtype, (batch, channels * block * block, *sizes), channels_last)


def _attach(op: Op[..., Value], is_deep: bool) -> None:
    @op.kernel
    def _(x: Array, *, channels_last: bool = False, **params: Any) -> Array:
        apart, perm, joined = _moves(x.shape, is_deep, channels_last=channels_last, **params)
        return x.reshape(apart).transpose(perm).reshape(joined)  # type: ignore[arg-type]

    @op.decomposition
    def _(x: Value, **params: Any) -> Value:
        apart, perm, joined = _moves(x.shape, is_deep, **params)
        return reshape(transpose(reshape(x, shape=apart), perm=perm), shape=joined)


_attach(depth_to_space, is_deep=True)
_attach(space_to_depth, is_deep=False)
