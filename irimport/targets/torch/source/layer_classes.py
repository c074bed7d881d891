"""Layers for what those of `torch.nn` refuse. Generated code has a copy of those that it uses."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


class TransposedLinear(nn.Module):  # type: ignore[misc]
    """A linear layer whose weight is [in_features, out_features]."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: Any = None
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_features, out_features, dtype=dtype))
        self.bias = nn.Parameter(torch.zeros(out_features, dtype=dtype)) if bias else None
        nn.init.normal_(self.weight, std=0.02)

    def forward(self, x: Any) -> Any:  # noqa: D102
        return functional.linear(x, self.weight.t(), self.bias)


class GroupNorm(nn.GroupNorm):  # type: ignore[misc]
    """It also takes a group of one element."""

    def forward(self, x: Any) -> Any:  # noqa: D102
        return torch.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class InstanceNorm1d(nn.InstanceNorm1d):  # type: ignore[misc]
    """It also takes a single step."""

    def forward(self, x: Any) -> Any:  # noqa: D102
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm2d(nn.InstanceNorm2d):  # type: ignore[misc]
    """It also takes a single pixel."""

    def forward(self, x: Any) -> Any:  # noqa: D102
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)


class InstanceNorm3d(nn.InstanceNorm3d):  # type: ignore[misc]
    """It also takes a single voxel."""

    def forward(self, x: Any) -> Any:  # noqa: D102
        return torch.group_norm(x, self.num_features, self.weight, self.bias, self.eps)
