"""Sequences, optionals and maps, which are Python lists, None and dicts here as on NumPy."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch

from irimport import ops
from irimport.targets.torch.recorder import Operand, Traced, call, create
from irimport.targets.torch.target import TORCH


def chunks(x: Any, axis: int, size: int, keep: bool) -> list[Any]:
    """`x` in pieces of `size` along `axis`; unless `keep`, without that axis."""
    if size <= 0:
        raise ValueError("the size must be positive")
    pieces = x.split(size, axis) if x.size(axis) else ()
    return [piece if keep else piece.select(axis, 0) for piece in pieces]


def inserted(items: list[Any], item: Any, position: int | None) -> list[Any]:
    """`items` with one more, by default at the end."""
    position = len(items) if position is None else position
    if abs(position) > len(items):
        raise IndexError(f"position {position} is out of range for a sequence of {len(items)}")
    return [*items[:position], item, *items[position:]]


def erased(items: list[Any], position: int) -> list[Any]:
    """`items` without the one at `position`."""
    rest = list(items)
    del rest[position]
    return rest


def present(optional: Any) -> Any:
    """What an optional holds."""
    if optional is None:
        raise ValueError("the optional is empty")
    return optional


def zipped(keys: Any, rows: Any) -> list[dict[Any, Any]]:
    """A dict for each row."""
    names = keys.tolist()
    return [dict(zip(names, row, strict=True)) for row in rows.tolist()]


for _op, _function in (
    (ops.chunks, chunks),
    (ops.sequence_insert, inserted),
    (ops.sequence_erase, erased),
    (ops.present_value, present),
    (ops.zip_maps, zipped),
):
    TORCH.implement(_op, functools.partial(call, _function))
    TORCH.verbatim.add(_op)

TORCH.verbatim |= {ops.sequence, ops.sequence_at, ops.sequence_concat}

TORCH.implement(ops.sequence, lambda *items, **_: call(list, items))
TORCH.implement(ops.sequence_at, lambda x, position: x[position])
TORCH.implement(ops.absent, lambda **_: call(operator.getitem, [None], 0))
TORCH.implement(ops.sequence_length, lambda x: create(torch.tensor, call(len, x)))
TORCH.implement(ops.is_present, lambda x: create(torch.tensor, call(operator.is_not, x, None)))


@TORCH.implement(ops.sequence_concat)
def _(x: Operand, *, axis: int, stack: bool) -> Traced:
    return call(torch.stack if stack else torch.cat, x, axis)
