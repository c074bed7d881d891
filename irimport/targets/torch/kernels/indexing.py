"""Reading, writing and finding elements by position."""

from __future__ import annotations

import torch

from irimport import ops
from irimport.targets.torch.recorder import Operand, Size, Traced
from irimport.targets.torch.target import TORCH

TORCH.implement(ops.scatter, lambda x, indices, updates: x.index_put((indices,), updates))
TORCH.implement(ops.scatter_add, lambda x, indices, updates: x.index_put((indices,), updates, True))
TORCH.implement(ops.argsort, lambda x, axis: torch.argsort(x, dim=axis, stable=True))
TORCH.implement(ops.argmax, lambda x, axis, keep: x.argmax(axis, keep))
TORCH.implement(ops.argmin, lambda x, axis, keep: x.argmin(axis, keep))
TORCH.implement(ops.nonzero, lambda mask: torch.nonzero(mask).squeeze(1))


@TORCH.implement(ops.gather)
def _(x: Operand, indices: Operand, *, axis: int) -> Traced:
    before = [slice(None)] * axis
    if indices.ndim:
        return x[(*before, indices)]
    if indices.known is not None:
        return x.select(axis, int(indices.known))
    return x[(*before, indices.reshape(1))].squeeze(axis)  # A scalar would be read on the host.


def _from_start(indices: Operand, length: Size) -> Traced:
    """Indices as int64 that count from the start. Those out of range stay so."""
    wide = indices.long()
    return torch.where(wide < 0, wide + length, wide)


@TORCH.implement(ops.gather_along)
def _(x: Operand, indices: Operand, *, axis: int) -> Traced:
    return torch.gather(x, axis, _from_start(indices, x.size(axis)))


@TORCH.implement(ops.scatter_reduce)
def _(x: Operand, indices: Operand, updates: Operand, *, reduction: str) -> Traced:
    rows = _from_start(indices, x.size(0))[(slice(None), *[None] * (x.ndim - 1))]
    name = {"mul": "prod", "maximum": "amax", "minimum": "amin"}[reduction]
    return torch.scatter_reduce(x, 0, rows.expand_as(updates), updates, name)


@TORCH.implement(ops.top_k)
def _(x: Operand, *, k: Size, axis: int, largest: bool) -> list[Traced]:
    ordered = torch.sort(
        x, dim=axis, descending=largest, stable=True
    )  # `topk` breaks ties at will.
    return [ordered[index].narrow(axis, 0, k) for index in (0, 1)]
