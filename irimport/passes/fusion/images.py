"""Group and instance normalization, and the moves between depth and space."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Dim, dims
from irimport.ops.tensor.tiles import block_axes
from irimport.passes.fusion.idioms import as_trailing
from irimport.passes.rewrite.expressions import Expression, call, var
from irimport.passes.rewrite.pattern import rewrite

X, OTHER = var("x"), var("other")
_EPSILON, _AFFINE = var("epsilon"), (var("scale"), var("bias"))
_RESHAPED = call(ops.reshape, X, shape=var("inner"))


def _each_image(operand: Expression) -> Expression:
    return call(ops.layer_norm, operand, axis=2, epsilon=_EPSILON)


@rewrite(
    call(
        ops.reshape,
        call(ops.instance_norm, _RESHAPED, *_AFFINE, epsilon=_EPSILON) | _each_image(_RESHAPED),
        shape=var("shape"),
    )
)
def group_norm(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    inner: Sequence[Dim],
    shape: Sequence[Dim],
    epsilon: float,
) -> Value | None:
    """A normalization of [batch, groups, ...]. PyTorch gives it a stored 1 and 0 for each group."""
    groups = inner[1]
    if len(shape) < 2 or shape[0] != inner[0] or not isinstance(groups, int) or groups < 1:
        return None
    if shape[1] % groups != 0 or (shape[1] == groups and scale is None):
        return None
    return ops.group_norm(ops.reshape(x, shape=shape), scale, bias, groups=groups, epsilon=epsilon)


def by_channel(value: Value, x: Value, channels_last: bool) -> Value | None:
    """`value` as a vector, if beside the images `x` it has one element for each channel."""
    shape = x.shape[-1:] if channels_last else (x.shape[1], *[1] * (x.rank - 2))
    fitted = as_trailing(value, shape)
    return fitted and ops.reshape(fitted, shape=shape[:1])


_MOVED = call(ops.transpose, X, perm=var("there"))


@rewrite(
    call(ops.mul, _each_image(X), OTHER)
    | call(ops.mul, call(ops.transpose, _each_image(_MOVED), perm=var("back")), OTHER)
)
def instance_norm(
    x: Value, other: Value, epsilon: float, there: Sequence[int] | None, back: Sequence[int] | None
) -> Value | None:
    """A layer normalization of the pixels, times a scale for each channel."""
    if x.rank < 4:  # With one axis of pixels it is as likely a sequence of tokens.
        return None
    is_last = there is not None
    moves = (0, x.rank - 1, *range(1, x.rank - 1)), (0, *range(2, x.rank), 1)
    scale = by_channel(other, x, is_last) if not is_last or (there, back) == moves else None
    return scale and ops.instance_norm(x, scale, epsilon=epsilon, channels_last=is_last)


_SHARED = {"epsilon": var(), "channels_last": var()}
NORMALIZED = (
    call(ops.group_norm, X, *_AFFINE, groups=var(), **_SHARED)
    | call(ops.instance_norm, X, *_AFFINE, **_SHARED)
).named("normalized")


def node_of(normalized: Value) -> CoreNode:
    """The node that `NORMALIZED` has matched."""
    assert normalized.producer is not None
    return normalized.producer


@rewrite(call(ops.mul, NORMALIZED, OTHER).named("scaled") | call(ops.add, NORMALIZED, OTHER))
def with_affine(
    x: Value,
    scale: Value | None,
    bias: Value | None,
    other: Value,
    normalized: Value,
    scaled: Value | None,
) -> Value | None:
    """A normalization that has no scale or no bias yet, and what takes that place."""
    node = node_of(normalized)
    if bias or (scaled and scale):
        return None
    vector = by_channel(other, x, node.params["channels_last"])
    return vector and node.op(x, *([vector] if scaled else [scale, vector]), **node.params)


@rewrite(
    call(ops.reshape, call(ops.transpose, _RESHAPED, perm=var("perm")), shape=var("shape")),
)
def blocks(
    x: Value, inner: Sequence[Dim], perm: Sequence[int], shape: Sequence[Dim]
) -> Value | None:
    """A transpose of six axes, two of which are the sides of a block."""
    if (len(inner), len(shape)) != (6, 4):
        return None
    for order, is_last in itertools.product(("block_major", "channel_major"), (False, True)):
        deep, wide = block_axes(order, is_last)
        for op, before, after in (
            (ops.depth_to_space, deep, wide),
            (ops.space_to_depth, wide, deep),
        ):
            source = "".join(before)
            sizes = dict(zip(source, inner, strict=True))
            given, result = (
                tuple(dims.product(map(sizes.__getitem__, axis)) for axis in form)
                for form in (before, after)
            )
            block = sizes["i"]
            fits = result == shape and tuple(map(source.index, "".join(after))) == perm
            if fits and isinstance(block, int) and block == sizes["j"]:
                images = ops.reshape(x, shape=given)
                return op(images, block=block, order=order, channels_last=is_last)  # type: ignore[arg-type]
    return None


PATTERNS = (group_norm, instance_norm, with_affine, blocks)
