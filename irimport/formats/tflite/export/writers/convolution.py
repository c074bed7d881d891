"""Convolutions and their transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.hybrid import hybrid_weight
from irimport.formats.tflite.export.table import lowers, writes
from irimport.formats.tflite.export.writers.movement import broadcast, sliced
from irimport.formats.tflite.export.writers.windows import (
    as_image,
    by_axis,
    is_image,
    is_near_image,
    with_padding,
)
from irimport.ir import Dim, TensorType, dims
from irimport.ops.nn.convolution import covered_sizes


def _has_floats(node: Any) -> bool:
    return bool(node.inputs[0].dtype.is_float)


def _zeros(out: Writer, like: Term, count: Dim) -> Term:
    """Most kernels need a bias."""
    if isinstance(count, int):
        return out.constant(np.zeros(count), like.dtype)
    return broadcast(out, out.constant(0, like.dtype), shape=[count])


def _sliding(how: Any) -> dict[str, int]:
    return by_axis("stride_{}", how["strides"]) | by_axis("dilation_{}_factor", how["dilations"])


@writes(ops.conv, when=lambda node: is_image(node) and _has_floats(node))
def _(
    out: Writer,
    x: Term,
    weight: Term,
    bias: Term | None,
    *,
    groups: int,
    channels_last: bool,  # noqa: ARG001
    **how: Any,
) -> Term:
    count, depth, *window = weight.shape
    x, padding = with_padding(out, x, window, how)
    bias, options = bias or _zeros(out, x, count), {"padding": padding, **_sliding(how)}
    if depth == 1 and groups > 1 and isinstance(count, int):
        filters = hybrid_weight(out, out.transposed(weight, (1, 2, 3, 0)), 3)
        options["depth_multiplier"] = count // groups
        return out.op("DEPTHWISE_CONV_2D", x, filters, bias, **options)
    filters = out.transposed(weight, (0, 2, 3, 1))
    filters = hybrid_weight(out, filters, 0) if groups == 1 else filters
    return out.op("CONV_2D", x, filters, bias, **options)


def _is_volume(node: Any) -> bool:
    return is_image(node, 5) and _has_floats(node) and node.params["groups"] == 1


@writes(ops.conv, when=_is_volume, needs="CONV_3D")
def _(out: Writer, x: Term, weight: Term, bias: Any, *, channels_last: bool, **how: Any) -> Term:  # noqa: ARG001
    x, padding = with_padding(out, x, weight.shape[2:], how)
    filters, bias = out.transposed(weight, (2, 3, 4, 1, 0)), bias or _zeros(out, x, weight.shape[0])
    return out.op("CONV_3D", x, filters, bias, padding=padding, **_sliding(how))


lowers(ops.conv, when=lambda n: is_near_image(n) and _has_floats(n) and n.inputs[0].rank <= 4)(
    as_image(ops.conv)
)


def _is_plain_transpose(node: Any) -> bool:
    """The result may be longer than its windows by less than a stride."""
    how = node.params
    rows = zip(how["strides"], how["before"], how["after"], strict=True)
    crops = all(dims.at_most(0, low) and dims.at_most(1 - step, high) for step, low, high in rows)
    return is_image(node) and how["groups"] == 1 and set(how["dilations"]) == {1} and crops


@writes(ops.conv_transpose, when=_is_plain_transpose)
def _(
    out: Writer,
    x: Term,
    weight: Term,
    bias: Term | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    channels_last: bool,  # noqa: ARG001
) -> Term:
    batch, *sizes, channels = out.result.shape
    rows = zip(x.shape[1:3], weight.shape[2:], strides, before, sizes, strict=True)
    is_same = any(n != 0 for n in (*before, *after)) and all(
        dims.ceil_div(size, stride) == count
        and dims.at_most(stride, taps)
        and low == ((count - 1) * stride + taps - size) // 2
        for count, taps, stride, low, size in rows
    )
    covered = covered_sizes(x.shape[1:3], weight.shape[2:], strides, dilations)
    whole = [size + dims.maximum(-high, 0) for size, high in zip(covered, after, strict=True)]
    shape = [batch, *(sizes if is_same else whole), channels]
    inputs = out.sizes.vector(shape), out.transposed(weight, (1, 2, 3, 0)), x, bias
    options = {"padding": "SAME" if is_same else "VALID", **by_axis("stride_{}", strides)}
    y = out.emit("TRANSPOSE_CONV", TensorType(x.dtype, shape), *filter(None, inputs), **options)
    if y.shape == out.result.shape:
        return y
    return sliced(out, y, axes=(1, 2), starts=before, sizes=sizes, steps=(1, 1))


@lowers(ops.conv_transpose)
def _(
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    after: Sequence[Dim],
    groups: int,
    channels_last: bool,  # noqa: ARG001
) -> Value:
    """A convolution with the mirrored weight, over the data with zeros in between."""
    channels, each, *window = weight.shape
    for axis, stride in enumerate(strides, 1):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        apart = ops.reshape(x, shape=[dims.product(outer) * size, 1, dims.product(inner)])
        apart = ops.pad(apart, before=(0, 0, 0), after=(0, stride - 1, 0))
        x = ops.reshape(apart, shape=[*outer, size * stride, *inner])
    reach = [(taps - 1) * gap for taps, gap in zip(window, dilations, strict=True)]
    low = [far - crop for far, crop in zip(reach, before, strict=True)]
    high = [far - crop - (step - 1) for far, crop, step in zip(reach, after, strides, strict=True)]
    grouped = ops.reshape(weight, shape=[groups, channels // groups, each, dims.product(window)])
    filters = ops.transpose(ops.flip(grouped, 3), perm=(0, 2, 1, 3))
    return ops.conv(
        ops.pad(x, before=(0, *low, 0), after=(0, *high, 0)),
        ops.reshape(filters, shape=[groups * each, channels // groups, *window]),
        bias,
        strides=[1] * len(window),
        dilations=dilations,
        before=[0] * len(window),
        after=[0] * len(window),
        groups=groups,
        channels_last=True,
    )


lowers(ops.conv_transpose, when=is_near_image)(as_image(ops.conv_transpose))
