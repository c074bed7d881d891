"""Checking the sizes of a model's inputs that its code has built in, or takes to be equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from irimport.core.graph import Value
from irimport.ir import Dim, TensorType
from irimport.targets.torch.recorder import call
from irimport.targets.torch.source.recorder import SourceRecorder


def check_shape(x: Any, *sizes: Any) -> None:
    """Fail unless an input has the sizes that the code relies on."""
    if isinstance(x, torch.Tensor) and not torch.jit.is_tracing() and x.shape != sizes:
        raise ValueError(f"expected a tensor of shape {sizes}, not {tuple(x.shape)}")


def record_checks(out: SourceRecorder, inputs: Sequence[Value]) -> None:
    """Record a check of each tensor that has a fixed size, or one that an earlier axis has."""
    seen: set[Dim] = set()
    for value in inputs:
        if isinstance(value.type, TensorType) and value.has_rank:
            own = {dim for dim in value.shape if not isinstance(dim, int)} - seen
            if len(own) < value.rank:
                call(check_shape, out.proxy_of(value), *map(out.size, value.shape))
                out.keep_last()
            seen |= own
