"""The mode of a layer that a flat module has no submodule for."""

from __future__ import annotations

from torch import nn


class Mode(nn.Module):  # type: ignore[misc]
    """It stands for a layer that comes in training mode, while the module comes in eval mode."""

    def forward(self) -> bool:
        """Whether the layer is in training mode."""
        return bool(self.training)
