"""Ops that make and rearrange elements, and those that pass between dimensions and tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.overflow import may_wrap, wrapped
from irimport.ir import DType, dims
from irimport.targets.torch.recorder import Operand, Size, Traced, call, create, current_recorder
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tensors import TORCH_DTYPES

TORCH.verbatim |= {ops.reshape, ops.transpose, ops.broadcast}

TORCH.implement(ops.identity, lambda x: x)
TORCH.implement(ops.read_dims, lambda x: x)
TORCH.implement(ops.shape_of, lambda x: create(torch.tensor, x.shape, dtype=torch.int64))
TORCH.implement(ops.iota, lambda size: create(torch.arange, size))
TORCH.implement(ops.reshape, lambda x, shape: x.reshape(shape))
TORCH.implement(ops.transpose, lambda x, perm: x.permute(perm))
TORCH.implement(ops.broadcast, lambda x, shape: x.expand(shape))
TORCH.implement(ops.concat, lambda *xs, axis: call(torch.cat, xs, axis))


@TORCH.implement(ops.from_dims)
def _(*, values: Sequence[Size], shape: Sequence[int], dtype: DType) -> Traced:
    pairs = zip(values, current_recorder().node.params["values"], strict=True)
    values = [wrapped(size, dtype) if may_wrap(dim, dtype) else size for size, dim in pairs]
    if len(values) == 1:
        return create(torch.full, shape, values[0], dtype=TORCH_DTYPES[dtype])
    vector = create(torch.tensor, values, dtype=TORCH_DTYPES[dtype])
    return vector if len(shape) == 1 else vector.reshape(shape)


def count_steps(start: Any, limit: Any, delta: Any) -> Any:
    """The length of a range. The host works it out, since not every device has float64."""
    if torch.jit.is_tracing():  # A trace would keep the numbers of its example.
        return ((limit.double() - start.double()) / delta.double()).ceil().long()
    steps = (limit.item() - start.item()) / delta.item()
    return torch.full((), math.ceil(steps), dtype=torch.int64, device=start.device)


TORCH.implement(ops.count_steps, functools.partial(call, count_steps))


@TORCH.implement(ops.check)
def _(condition: Operand, *, message: str) -> None:
    # fx quotes the text, but drops any line in which it finds one of its own `#` markers.
    call(torch._assert_async, condition, message.replace("#", ""))


def _may_start_outside(x: Operand, index: int) -> bool:
    """Whether a slice may be empty and then start anywhere, which `narrow` refuses."""
    params = current_recorder().node.params
    axis, start, size = (params[name][index] for name in ("axes", "starts", "sizes"))
    is_inside = dims.at_most(0, start) and dims.at_most(start, x.value.shape[axis])
    is_first = start == 0 and params["steps"][index] == 1
    return not (is_inside or is_first or dims.at_most(1, size))


@TORCH.implement(ops.strided_slice)
def _(
    x: Operand,
    *,
    axes: Sequence[int],
    starts: Sequence[Size],
    sizes: Sequence[Size],
    steps: Sequence[Size],
) -> Traced:
    result: Traced = x
    for index, (axis, start, size, step) in enumerate(zip(axes, starts, sizes, steps, strict=True)):
        if isinstance(size, int) and size <= 1:
            step = 1
        if not isinstance(step, int):
            result = result.index_select(axis, create(torch.arange, size) * step + start)
            continue
        if step < 0:  # No tensor has a negative stride.
            result, start, step = result.flip(axis), x.size(axis) - 1 - start, -step
        if _may_start_outside(x, index):
            start = start * torch.sym_min(size, 1)
        if step == 1:
            result = result.narrow(axis, start, size)
        else:
            spanned = result.narrow(axis, start, torch.sym_max((size - 1) * step + 1, 0))
            result = spanned[(*[slice(None)] * axis, slice(None, None, step))]
    return result
