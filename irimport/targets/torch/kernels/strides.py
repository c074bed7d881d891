"""Keeping tensors whose channels lie last in memory from the kernels that crash on them."""

from __future__ import annotations

from collections.abc import Sequence

from irimport.ir import Dim, dims
from irimport.targets.torch.tracing import Traced


def with_standard_strides(x: Traced, channels: Dim, spatial: Sequence[Dim]) -> Traced:
    """Images [batch, channels, *spatial] in that order in memory, copied only if they are not."""
    if len(spatial) not in (2, 3):  # PyTorch has no other layout for the other ranks.
        return x
    if dims.at_most(2, channels) and any(dims.at_most(2, size) for size in spatial):
        return x.contiguous()
    # One channel or one pixel is contiguous either way, and PyTorch would still go by its strides.
    return x.flatten().view_as(x)
