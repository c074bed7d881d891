"""Padding, convolution, pooling and resizing. PyTorch has them for up to three spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.ir import Dim, DType, dims
from irimport.targets.torch.kernels.conditions import first, given, is_filled
from irimport.targets.torch.kernels.strides import needs_standard_strides, with_standard_strides
from irimport.targets.torch.recorder import Operand, Size, Traced, call, current_recorder, inlined
from irimport.targets.torch.target import TORCH


def _amounts(before: Sequence[Size], after: Sequence[Size]) -> tuple[Size, ...]:
    """The amounts as `pad` takes them: from the last axis back to the first that is padded."""
    pairs = list(zip(before, after, strict=True))
    while pairs and all(isinstance(amount, int) and amount == 0 for amount in pairs[0]):
        del pairs[0]
    return tuple(amount for pair in reversed(pairs) for amount in pair)


def padded(x: Traced, before: Sequence[Size], after: Sequence[Size], fill: float = 0) -> Traced:
    """`x` with `fill` around its last axes."""
    amounts = _amounts(before, after)
    return functional.pad(x, amounts, value=fill) if amounts else x


def _pads_natively(
    x: Value, fill: Value | None, *, before: Sequence[Dim], after: Sequence[Dim], mode: str
) -> bool:
    if not all(dims.at_most(0, amount) for amount in (*before, *after)):
        return False
    if mode == "constant":  # The fill is passed as a float64.
        is_fixed = fill is not None and fill.initializer is not None and not fill.is_weight
        return fill is None or (is_fixed and x.dtype.is_float)
    count = len(_amounts(before, after)) // 2
    rows = zip(x.shape[-count:], before[-count:], after[-count:], strict=True)
    mirrors = all(dims.at_most(dims.maximum(low, high) + 1, size) for size, low, high in rows)
    # PyTorch lets only the batch be empty. An empty axis that is padded is an error anyway.
    extents = zip(x.shape[1:], before[1:], after[1:], strict=True)
    has_items = all(any(dims.at_most(1, dim) for dim in extent) for extent in extents)
    suits = x.dtype.is_float and 0 not in x.shape and 0 < count <= 3 and x.rank - count in (1, 2)
    return suits and has_items and (mode == "edge" or (mode == "reflect" and mirrors))


@TORCH.implement(ops.pad, when=given(_pads_natively))
def _(
    x: Operand, fill: Operand | None, *, before: Sequence[Size], after: Sequence[Size], mode: str
) -> Traced:
    if mode == "constant":
        return padded(x, before, after, 0 if fill is None else inlined(fill))
    amounts, name = _amounts(before, after), "replicate" if mode == "edge" else mode
    if x.ndim - len(amounts) // 2 == 2 or dims.at_most(1, x.value.shape[0]):
        return functional.pad(x, amounts, name)
    # A single axis in front is taken for the channels, which may not be empty.
    return functional.pad(x.unsqueeze(1), amounts, name).squeeze(1)


def reflect(x: Any, axis: int, before: Any, after: Any) -> Any:
    """`x` between mirror images of an axis, of which `F.pad` gives no more than one."""
    period = torch.full((), 2 * x.size(axis) - 2, dtype=torch.int64, device=x.device).clamp(min=1)
    phases = (torch.arange(before + x.size(axis) + after, device=x.device) - before) % period
    return x.index_select(axis, torch.minimum(phases, period - phases))


def _reflects_far(x: Value, fill: Value | None, **params: Any) -> bool:
    amounts = (*params["before"], *params["after"])
    adds = params["mode"] == "reflect" and all(dims.at_most(0, amount) for amount in amounts)
    return adds and x.dtype.is_float and not _pads_natively(x, fill, **params)


@TORCH.implement(ops.pad, when=given(_reflects_far))
def _(x: Traced, _: None, *, before: Sequence[Size], after: Sequence[Size], **__: str) -> Traced:
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        x = call(reflect, x, axis, low, high) if _amounts([low], [high]) else x
    return x


def _is_spatial(node: CoreNode) -> bool:
    return first(node).dtype.is_float and 3 <= first(node).rank <= 5 and is_filled(node)


def _named(stem: str, x: Operand) -> Any:
    return getattr(functional, f"{stem}{x.ndim - 2}d")


def _is_even(before: Sequence[Any], after: Sequence[Any]) -> bool:
    return all(isinstance(amount, int) for amount in (*before, *after)) and before == after


def _has_filters(node: CoreNode) -> bool:
    """PyTorch refuses a weight that is empty, as one whose sizes come at run time may be."""
    weight = node.inputs[1]
    return (
        _is_spatial(node)
        and weight is not None
        and all(dims.at_most(1, size) for size in weight.shape[:2])
    )


def pads_itself(
    x: Value, weight: Value, dilations: Sequence[int], before: Sequence[Any], after: Sequence[Any]
) -> bool:
    """Whether PyTorch's convolution can pad so. It refuses an empty axis that gives results."""
    rows = zip(x.shape[2:], weight.shape[2:], dilations, before, strict=True)
    return _is_even(before, after) and all(
        dims.at_most(1, size) or dims.at_most(2 * pad, (taps - 1) * dilation)
        for size, taps, dilation, pad in rows
    )


@TORCH.implement(ops.conv, when=_has_filters)
def _(
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int,
) -> Traced:
    is_native = pads_itself(x.value, weight.value, dilations, before, after)
    source, padding = (x, before) if is_native else (padded(x, before, after), 0)
    if needs_standard_strides(current_recorder().node):
        source = with_standard_strides(source, x.value)
    return _named("conv", x)(source, weight, bias, strides, padding, dilations, groups)


@TORCH.implement(ops.conv_transpose, when=_has_filters)
def _(
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int,
) -> Traced:
    convolve, rows = _named("conv_transpose", x), list(zip(before, after, strides, strict=True))
    source: Traced = x
    if needs_standard_strides(current_recorder().node):
        source = with_standard_strides(x, x.value)
    are_fixed = all(isinstance(amount, int) for amount in (*before, *after))
    if are_fixed and all(low >= 0 and 0 <= low - high < stride for low, high, stride in rows):
        extra = [low - high for low, high, _ in rows]
        return convolve(source, weight, bias, strides, before, extra, groups, dilations)
    whole = convolve(source, weight, None, strides, 0, 0, groups, dilations)
    extended = padded(whole, [-low for low in before], [-high for high in after])
    return extended if bias is None else extended + bias.reshape(-1, *[1] * len(strides))


def pool_pads_itself(
    window: Sequence[int], dilations: Sequence[int], before: Sequence[Any], after: Sequence[Any]
) -> bool:
    """Beyond half a window PyTorch refuses, and in three dimensions it has further limits."""
    if not _is_even(before, after) or max(dilations) > 1 or len(window) > 2:
        return False
    return all(amount <= size // 2 for amount, size in zip(before, window, strict=True))


@TORCH.implement(ops.max_pool, when=_is_spatial)
def _(
    x: Operand,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
) -> Traced:
    pool = getattr(torch, f"max_pool{len(window)}d")  # Those of `functional` cannot be pickled.
    if pool_pads_itself(window, dilations, before, after):
        return pool(x, window, strides, before)
    return pool(padded(x, before, after, -math.inf), window, strides, 0, dilations)


def _averages_natively(node: CoreNode) -> bool:
    names = "window", "dilations", "before", "after"
    window, dilations, before, after = (node.params[name] for name in names)
    if (
        not _is_spatial(node)
        or max(dilations) > 1
        or (len(window) == 3 and first(node).dtype.bits < 32)
    ):
        return False
    counts_all = node.params["count_padding"] or not _amounts(before, after)
    return counts_all or pool_pads_itself(window, dilations, before, after)


@TORCH.implement(ops.average_pool, when=_averages_natively)
def _(
    x: Operand,
    *,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    count_padding: bool,
) -> Traced:
    pool = _named("avg_pool", x)
    if pool_pads_itself(window, dilations, before, after):
        return pool(x, window, strides, before, count_include_pad=count_padding)
    return pool(padded(x, before, after), window, strides)


_REPEATING = {("floor", "asymmetric"), ("half_down", "half_pixel"), ("half_up", "half_pixel")}
"""The modes and coordinates in which a whole factor repeats each element."""


def _resizes_natively(node: CoreNode) -> bool:
    x, params = first(node), node.params
    axes, mode, coordinates = params["axes"], params["mode"], params["coordinates"]
    if not _is_spatial(node) or x.dtype not in (DType.FLOAT32, DType.FLOAT64) or min(axes) < 2:
        return False
    pairs = [(x.shape[axis], size) for axis, size in zip(axes, params["sizes"], strict=True)]
    # PyTorch is given sizes, so a scale must be exactly their ratio.
    for (old, new), scale in zip(pairs, params["scales"] or (), strict=False):
        numerator, denominator = scale.as_integer_ratio()
        if old * numerator != new * denominator:
            return False
    if (mode, coordinates) in _REPEATING:  # It multiplies by the reciprocal, which must be exact.
        return all(any(old * 2**power == new for power in range(8)) for old, new in pairs)
    is_bicubic = mode == "cubic" and x.rank == 4 and params["cubic_a"] == -0.75
    return coordinates != "asymmetric" and (mode == "linear" or is_bicubic)


@TORCH.implement(ops.resize, when=_resizes_natively)
def _(
    x: Operand, *, axes: Sequence[int], sizes: Sequence[Size], mode: str, coordinates: str, **_: Any
) -> Traced:
    new = dict(zip(axes, sizes, strict=True))
    shape = [new[axis] if axis in new else x.size(axis) for axis in range(2, x.ndim)]
    if mode not in ("linear", "cubic"):
        return functional.interpolate(x, shape)
    name = ("", "bi", "tri")[x.ndim - 3] + mode
    return functional.interpolate(x, shape, mode=name, align_corners=coordinates == "align_corners")
