"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from irimport import ops
from irimport.ir import DType, dims
from irimport.targets.torch.kernels.precision import in_float32
from irimport.targets.torch.recorder import Operand, Size, Traced, call
from irimport.targets.torch.target import TORCH


def _own_type(x: Operand) -> dict[str, torch.dtype]:
    """PyTorch would total integers in int64."""
    return {} if x.dtype.is_floating_point or x.dtype is torch.int64 else {"dtype": x.dtype}


TORCH.implement(ops.reduce_sum, lambda x, axes, keep: x.sum(axes, keep, **_own_type(x)))
TORCH.implement(ops.reduce_mean, lambda x, axes, keep: x.mean(axes, keep))
TORCH.implement(ops.cumsum, lambda x, axis: x.cumsum(axis, **_own_type(x)))
TORCH.implement(ops.cumprod, in_float32(lambda x, axis: x.cumprod(axis, **_own_type(x))))
TORCH.implement(ops.log_cumsum_exp, in_float32(lambda x, axis: x.logcumsumexp(axis)))


@TORCH.implement(ops.reduce_prod)
@in_float32
def _(x: Operand, *, axes: Sequence[int], keep: bool) -> Traced:
    result: Traced = x
    for axis in sorted(axes, reverse=True):
        result = result.prod(axis, keep, **_own_type(x))
    return result


def never_empty(x: Operand, axes: Sequence[int], fill: float) -> Traced:
    """`x` with one element `fill` along each of `axes` that has none, which `amax` refuses."""
    pads: list[Size] = [0] * (2 * x.ndim)
    unsure = [axis for axis in axes if not dims.at_most(1, x.value.shape[axis])]
    for axis in unsure:
        pads[2 * (x.ndim - 1 - axis)] = 1 - torch.sym_min(x.size(axis), 1)
    return call(torch.constant_pad_nd, x, pads, fill) if unsure else x


def _of_flags(x: Traced, method: str, axes: Sequence[int], keep: bool) -> Traced:
    for axis in sorted(axes, reverse=True):
        x = getattr(x, method)(axis, keep)
    return x


def _extremes(dtype: DType) -> tuple[float, float]:
    return (-math.inf, math.inf) if dtype.is_float else dtype.finite_range


@TORCH.implement(ops.reduce_max)
def _(x: Operand, *, axes: Sequence[int], keep: bool) -> Traced:
    if x.dtype is torch.bool:
        return _of_flags(x, "any", axes, keep)
    return never_empty(x, axes, _extremes(x.value.dtype)[0]).amax(axes, keep)


@TORCH.implement(ops.reduce_min)
def _(x: Operand, *, axes: Sequence[int], keep: bool) -> Traced:
    if x.dtype is torch.bool:
        return _of_flags(x, "all", axes, keep)
    return never_empty(x, axes, _extremes(x.value.dtype)[1]).amin(axes, keep)
