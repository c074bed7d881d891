"""Computing in float32 where PyTorch lacks, or rounds too often in, a narrower float."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import torch

from irimport.ir import DType
from irimport.targets.torch.tracing import Operand, Traced, call

Kernel: TypeAlias = Callable[..., Traced]


def _widened(kernel: Kernel, choose: Callable[[Operand], Any]) -> Kernel:
    @functools.wraps(kernel)  # The target reads from the signature which parameters it knows.
    def widened(first: Operand, *others: Operand | None, **params: Any) -> Traced:
        narrow = first.dtype
        if narrow not in (torch.float16, torch.bfloat16):
            return kernel(first, *others, **params)
        wide = choose(first)
        operands = [
            x if x is None or x.dtype is not narrow else Operand(x.value, x.to(wide), DType.FLOAT32)
            for x in (first, *others)
        ]
        return kernel(*operands, **params).to(narrow)

    return widened


def in_float32(kernel: Kernel) -> Kernel:
    """`kernel` on float32 in place of float16 or bfloat16, with its one result rounded back."""
    return _widened(kernel, lambda _: torch.float32)


def in_float32_on_cpu(kernel: Kernel) -> Kernel:
    """As `in_float32`, but not on accelerators, which have hardware for narrow products."""
    return _widened(kernel, lambda x: call(operator.getitem, (x.dtype, torch.float32), x.is_cpu))
