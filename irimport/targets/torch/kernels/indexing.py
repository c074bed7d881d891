"""Reading, writing and finding elements by position."""

from __future__ import annotations

from typing import Any

import torch

from irimport import ops
from irimport.core.graph import Value
from irimport.core.views import viewed
from irimport.ir import DType
from irimport.targets.torch.recorder import Operand, Size, Traced, call, named
from irimport.targets.torch.target import TORCH


def _like(updates: Operand, x: Operand) -> Traced:
    """Under autocast, floats of one type in the model may have two."""
    return updates.type_as(x) if x.dtype.is_floating_point else updates


TORCH.implement(ops.scatter, lambda x, at, updates: x.index_put((at,), _like(updates, x)))
TORCH.implement(ops.scatter_add, lambda x, at, updates: x.index_put((at,), _like(updates, x), True))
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


def _is_unsigned(indices: Value) -> bool:
    """Whether no index is negative, as far as the node that makes them tells."""
    origin = viewed(indices, [ops.cast] if indices.dtype is DType.INT64 else [])
    if (node := origin.producer) is None:
        is_fixed = origin.initializer is not None and not origin.in_checkpoint
        return is_fixed and (held := origin.constant) is not None and bool((held >= 0).all())
    if node.op in (ops.clip, ops.maximum):
        bounds = node.inputs[1:2] if node.op is ops.clip else node.inputs
        return any(v and v.known is not None and (v.known >= 0).all() for v in bounds)
    return node.op in _POSITIONS and origin is node.outputs[-1]


_POSITIONS = (ops.iota, ops.argmax, ops.argmin, ops.argsort, ops.top_k, ops.nonzero)


def _as_int64(indices: Operand) -> Traced:
    return indices if indices.dtype is torch.int64 else indices.long()


def _from_start(indices: Traced, length: Size) -> Traced:
    """Indices that count from the start. Those out of range stay so."""
    return torch.where(indices < 0, indices + length, indices)


@named
def take_along(x: Traced, axis: int, indices: Traced) -> Traced:
    """`torch.gather`, in which a negative index counts from the end."""
    return torch.gather(x, axis, torch.where(indices < 0, indices + x.size(axis), indices))


@TORCH.implement(ops.gather_along)
def _(x: Operand, indices: Operand, *, axis: int) -> Traced:
    take = torch.gather if _is_unsigned(indices.value) else take_along
    return take(x, axis, _as_int64(indices))


@TORCH.implement(ops.scatter_reduce)
def _(x: Operand, indices: Operand, updates: Operand, *, reduction: str) -> Traced:
    rows = _from_start(_as_int64(indices), x.size(0))[(slice(None), *[None] * (x.ndim - 1))]
    name = {"mul": "prod", "maximum": "amax", "minimum": "amin"}[reduction]
    return torch.scatter_reduce(x, 0, rows.expand_as(updates), _like(updates, x), name)


def top_k(x: Any, k: Any, axis: int, largest: bool = True) -> Any:
    """`torch.topk` with equal elements in their order, as ONNX's own operator has them."""
    if torch.onnx.is_in_onnx_export():
        return torch.topk(x, k, axis, largest)
    ordered = torch.sort(x, dim=axis, descending=largest, stable=True)
    return ordered[0].narrow(axis, 0, k), ordered[1].narrow(axis, 0, k)


@TORCH.implement(ops.top_k)
def _(x: Operand, *, k: Size, axis: int, largest: bool) -> Traced:
    return call(top_k, x, k, axis, **{} if largest else {"largest": False})


@TORCH.implement(ops.argsort)
def _(x: Operand, *, axis: int) -> Traced:
    return call(top_k, x, x.size(axis), axis, largest=False)[1]
