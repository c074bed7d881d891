"""Ops that make, move and pick elements, and those that pass between dimensions and tensors."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from irimport import ops
from irimport.ir import DType
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tensors import TORCH_DTYPES
from irimport.targets.torch.tracing import Operand, Size, Traced, call, create

TORCH.verbatim |= {ops.reshape, ops.transpose, ops.broadcast}

TORCH.implement(ops.identity, lambda x: x)
TORCH.implement(ops.read_dims, lambda x: x)
TORCH.implement(ops.shape_of, lambda x: create(torch.tensor, x.shape, dtype=torch.int64))
TORCH.implement(ops.iota, lambda size: create(torch.arange, size))
TORCH.implement(ops.reshape, lambda x, shape: x.reshape(shape))
TORCH.implement(ops.transpose, lambda x, perm: x.permute(perm))
TORCH.implement(ops.broadcast, lambda x, shape: x.expand(shape))
TORCH.implement(ops.concat, lambda *xs, axis: call(torch.cat, xs, axis))
TORCH.implement(ops.argsort, lambda x, axis: torch.argsort(x, dim=axis, stable=True))
TORCH.implement(ops.scatter, lambda x, indices, updates: x.index_put((indices,), updates))
TORCH.implement(ops.scatter_add, lambda x, indices, updates: x.index_put((indices,), updates, True))


@TORCH.implement(ops.from_dims)
def _(*, values: Sequence[Size], shape: Sequence[int], dtype: DType) -> Traced:
    if len(values) == 1:
        return create(torch.full, shape, values[0], dtype=TORCH_DTYPES[dtype])
    vector = create(torch.tensor, values, dtype=TORCH_DTYPES[dtype])
    return vector if len(shape) == 1 else vector.reshape(shape)


@TORCH.implement(ops.check)
def _(condition: Operand, *, message: str) -> None:
    # fx quotes the text, but drops any line in which it finds one of its own `#` markers.
    call(torch._assert_async, condition, message.replace("#", ""))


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
    for axis, start, size, step in zip(axes, starts, sizes, steps, strict=True):
        if isinstance(size, int) and size <= 1:
            start, step = start if size else 0, 1
        if not isinstance(step, int):
            result = result.index_select(axis, create(torch.arange, size) * step + start)
            continue
        if step < 0:  # No tensor has a negative stride.
            result, start, step = result.flip(axis), x.size(axis) - 1 - start, -step
        if step == 1:
            result = result.narrow(axis, start, size)
        else:
            spanned = result.narrow(axis, start, torch.sym_max((size - 1) * step + 1, 0))
            result = spanned[(*[slice(None)] * axis, slice(None, None, step))]
    return result


@TORCH.implement(ops.gather)
def _(x: Operand, indices: Operand, *, axis: int) -> Traced:
    before = [slice(None)] * axis
    if indices.ndim:
        return x[(*before, indices)]
    if indices.known is not None:
        return x.select(axis, int(indices.known))
    return x[(*before, indices.reshape(1))].squeeze(axis)  # A scalar would be read on the host.
