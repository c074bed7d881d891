"""The primitives for which it matters that uint64 is computed on the same bits as int64."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.ir import DType
from irimport.targets.torch.kernels import elementwise, indexing  # noqa: F401 (those here must win)
from irimport.targets.torch.kernels.conditions import first
from irimport.targets.torch.kernels.reductions import never_empty
from irimport.targets.torch.recorder import Operand, Traced
from irimport.targets.torch.target import TORCH

_TOP_BIT = -(2**63)
_LOWER_BITS = 2**63 - 1


def _unsigned(node: CoreNode) -> bool:
    return first(node).dtype is DType.UINT64


def _ordered(x: Traced) -> Traced:
    """Flipping the top bit turns unsigned order into signed order, and back."""
    return x ^ _TOP_BIT


def _halved(x: Traced) -> Traced:
    return (x >> 1) & _LOWER_BITS


@TORCH.implement(ops.less, when=_unsigned)
def _less(x: Traced, y: Traced) -> Traced:
    return _ordered(x) < _ordered(y)


@TORCH.implement(ops.argsort, when=_unsigned)
def _(x: Operand, *, axis: int) -> Traced:
    return torch.argsort(_ordered(x), dim=axis, stable=True)


@TORCH.implement(ops.reduce_max, when=_unsigned)
def _(x: Operand, *, axes: Sequence[int], keep: bool) -> Traced:
    return _ordered(_ordered(never_empty(x, axes, 0)).amax(axes, keep))


@TORCH.implement(ops.shift_right, when=_unsigned)
def _(x: Operand, y: Operand) -> Traced:
    return torch.where(y == 0, x, _halved(x) >> (y - 1))


@TORCH.implement(ops.div, when=_unsigned)
def _div(x: Operand, y: Operand) -> Traced:
    # Twice the quotient of half of x is at most 1 short, and so is 0 for a huge divisor.
    estimate = torch.where(y < 0, 0, torch.div(_halved(x), y, rounding_mode="trunc") * 2)
    return estimate + ~_less(x - estimate * y, y)


@TORCH.implement(ops.rem, when=_unsigned)
def _(x: Operand, y: Operand) -> Traced:
    return x - _div(x, y) * y


@TORCH.implement(ops.power, when=_unsigned)
def _(x: Operand, y: Operand) -> Traced:
    # Powers of an odd number repeat after 2**62 at most, and those of an even one are 0 by then.
    return torch.pow(x, torch.where(y < 0, (y & _LOWER_BITS) | 2**62, y))
