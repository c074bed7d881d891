"""Computing in float32 where PyTorch lacks, or rounds too often in, a narrower float."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from irimport.ir import DType
from irimport.targets.torch.tracing import Operand, Traced


def in_float32(kernel: Callable[..., Traced]) -> Callable[..., Traced]:
    """`kernel` on float32 in place of float16 or bfloat16, with its one result rounded back."""

    @functools.wraps(kernel)
    def widened(first: Operand, *others: Operand | None, **params: Any) -> Traced:
        narrow = first.dtype
        if narrow not in (torch.float16, torch.bfloat16):
            return kernel(first, *others, **params)
        operands = [
            x if x is None or x.dtype is not narrow else Operand(x.value, x.float(), DType.FLOAT32)
            for x in (first, *others)
        ]
        return kernel(*operands, **params).to(narrow)

    return widened
