"""Computing in float32 where a narrower float is missing, too coarse or too short of range."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import fx

from irimport.ir import DType
from irimport.targets.torch import mixed_precision
from irimport.targets.torch.mixed_precision import is_autocast
from irimport.targets.torch.recorder import Operand, Traced, call
from irimport.targets.torch.target import TORCH

Kernel: TypeAlias = Callable[..., Traced]


def float_on_cpu(x: Any) -> Any:
    """`x` in float32 if it has 16 bits and lies on the CPU, where that is faster."""
    return x.float() if x.device.type == "cpu" and x.dtype.itemsize == 2 else x


class _Widened(Operand):
    """An operand that is converted only if its kernel reads it: it may reuse what is recorded."""

    def __init__(self, narrow: Operand, widen: Callable[[Operand], Traced]) -> None:
        super().__init__(narrow.value, dtype=DType.FLOAT32)
        self._widen = functools.cache(lambda: widen(narrow))

    @property
    def node(self) -> fx.Node:
        """The conversion."""
        return self._widen().node


def _widened(kernel: Kernel, widen: Callable[[Operand], Traced]) -> Kernel:
    @functools.wraps(kernel)  # The target reads from the signature which parameters it knows.
    def widened(first: Operand, *others: Operand | None, **params: Any) -> Traced:
        narrow = first.dtype
        if narrow not in (torch.float16, torch.bfloat16):
            return kernel(first, *others, **params)
        operands = [
            x if x is None or x.dtype is not narrow else _Widened(x, widen)
            for x in (first, *others)
        ]
        return kernel(*operands, **params).type_as(first)

    return widened


def in_float32(kernel: Kernel) -> Kernel:
    """`kernel` on float32 in place of float16 or bfloat16, with its one result rounded back."""
    return _widened(kernel, lambda x: x.to(torch.float32))


def in_float32_on_cpu(kernel: Kernel) -> Kernel:
    """As `in_float32`, but not on accelerators, which have hardware for narrow products."""
    return _widened(kernel, lambda x: call(float_on_cpu, x))


def widened(x: Any) -> Any:
    """`x` in float32 at least."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


@TORCH.implement(mixed_precision.widen)
def _(x: Operand) -> Traced:
    return call(widened, x) if x.dtype.is_floating_point else x.float()


TORCH.implement(mixed_precision.rotary_table, functools.partial(call, float_on_cpu))


def saturated(x: Any, dtype: Any) -> Any:
    """`x` as `dtype`, or as what autocast would make of it. A finite number stays finite."""
    dtype = torch.get_autocast_dtype(x.device.type) if is_autocast(x) else dtype
    if isinstance(x, torch.Tensor) and dtype.itemsize < x.dtype.itemsize:
        limit = torch.finfo(dtype).max
        x = torch.where(x.isinf(), x, x.clamp(-limit, limit))
    return x.to(dtype)


@TORCH.implement(mixed_precision.narrow)
def _(x: Operand, *, saturates: bool) -> Traced:
    return call(saturated, x, torch.float32) if saturates else x.to(torch.float32)
