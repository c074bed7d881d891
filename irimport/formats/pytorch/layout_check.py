"""A check on loading, for generated code in which no shape would show a transposed weight."""

from __future__ import annotations

from typing import Any

import torch


def refuse_transposed(layer: Any, state: Any, prefix: str, *_: Any) -> None:
    """Earlier releases of irimport saved this square weight as [out_features, in_features]."""
    given, weight = state.get(prefix + "weight"), layer.weight.detach()
    if given is not None and given.shape == weight.shape:
        given = given.to(weight)
        if 2 * torch.dist(given.T, weight) < torch.dist(given, weight):
            raise ValueError(f"{prefix}weight is transposed: use `irimport generate --upgrade`")
