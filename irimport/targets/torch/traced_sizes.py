"""Work on sizes that `torch.jit.trace` can follow too: it hands them out as tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


def larger(a: Any, b: Any) -> Any:
    """The larger of two sizes, which tracing and exporting leave open."""
    if torch.jit.is_tracing():
        return (a + b + abs(a - b)) // 2
    return torch.sym_max(a, b)


def smaller(a: Any, b: Any) -> Any:
    """The smaller of two sizes, which tracing and exporting leave open."""
    if torch.jit.is_tracing():
        return (a + b - abs(a - b)) // 2
    return torch.sym_min(a, b)


def tensor_of(sizes: Any, device: Any, dtype: Any = None) -> Any:
    """Sizes as a tensor, which tracing leaves open."""
    if torch.jit.is_tracing() and isinstance(sizes, list | tuple) and sizes:
        return torch.stack([torch.full((), size, dtype=dtype, device=device) for size in sizes])
    return torch.tensor(sizes, dtype=dtype, device=device)


def sizes_in(vector: Any) -> Any:
    """The elements of a tensor as sizes, which tracing leaves open."""
    return vector.unbind() if torch.jit.is_tracing() else vector.tolist()


TRACEABLE: Mapping[Callable[..., Any], Callable[..., Any]] = {
    torch.sym_max: larger,
    torch.sym_min: smaller,
    torch.tensor: tensor_of,
}
"""What takes the place of each function that fails on traced sizes, or makes constants of them."""


class TracedSizes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Makes those replacements in the code that runs under it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_other_use = function is torch.tensor and kwargs.keys() != {"device", "dtype"}
        return (function if is_other_use else TRACEABLE.get(function, function))(*args, **kwargs)
