"""Sequences, optionals and maps, which are Python lists, None and dicts here as on NumPy."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch

from irimport import ops
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tracing import Operand, Traced, call, create

_SHARED = (
    ops.chunks,
    ops.sequence_at,
    ops.sequence_insert,
    ops.sequence_erase,
    ops.present_value,
    ops.zip_maps,
)
"""The ops whose reference kernels only index, test and list, and so work on any tensors."""


def container_op(name: str, /, *operands: Any, **params: Any) -> Any:
    """Run one of those ops. Generated code calls this, so it needs a name that can be imported."""
    return getattr(ops, name).compute(*operands, **params)


for _op in _SHARED:
    TORCH.implement(_op, functools.partial(call, container_op, _op.name))

TORCH.verbatim |= {*_SHARED, ops.sequence, ops.sequence_concat}

TORCH.implement(ops.sequence, lambda *items, **_: call(list, items))
TORCH.implement(ops.absent, lambda **_: call(operator.getitem, [None], 0))
TORCH.implement(ops.sequence_length, lambda x: create(torch.tensor, call(len, x)))
TORCH.implement(ops.is_present, lambda x: create(torch.tensor, call(operator.is_not, x, None)))


@TORCH.implement(ops.sequence_concat)
def _(x: Operand, *, axis: int, stack: bool) -> Traced:
    return call(torch.stack if stack else torch.cat, x, axis)
