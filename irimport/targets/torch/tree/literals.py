"""Python for values that are known now. Text from a model only ever becomes an escaped string."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from irimport.ir import Array
from irimport.ir.errors import UnsupportedError

_MAX_LISTED = 16


def shortest(number: Any) -> Any:
    """A number that is a float32 in the fewest digits that round to it; anything else as it is."""
    with np.errstate(over="ignore"):
        is_single = type(number) is float and float(np.float32(number)) == number
    # Rounded up, the greatest float32 is out of range for PyTorch.
    return float(str(np.float32(number))) if is_single and abs(number) < 1e38 else number


def literal(held: Any, other: Callable[[Any], str | None] = lambda _: None) -> str:
    """Python for `held`. `other` is asked first about each thing in it."""
    if (text := other(held)) is not None:
        return text
    if isinstance(held, list | tuple):
        items = ", ".join(literal(item, other) for item in held)
        return f"[{items}]" if isinstance(held, list) else f"({items}{',' * (len(held) == 1)})"
    if isinstance(held, dict):
        items = ", ".join(f"{literal(key)}: {literal(item, other)}" for key, item in held.items())
        return f"{{{items}}}"
    if isinstance(held, slice):
        return f"slice{literal((held.start, held.stop, held.step), other)}"
    if isinstance(held, str):
        text = ascii(held)
        return text if '"' in text or "'" in held else f'"{text[1:-1]}"'
    if isinstance(held, float) and not math.isfinite(held):
        return "torch.nan" if math.isnan(held) else f"{'-' * (held < 0)}torch.inf"
    if held is Ellipsis:
        return "..."
    if held is None or isinstance(held, int | float | torch.dtype | torch.memory_format):
        return repr(held)
    raise UnsupportedError(f"a kernel passes a {type(held).__name__}, which has no source code")


def _pattern(array: Array) -> str | None:
    """The function of `torch` that makes these integers or flags, if one does."""
    flat = array.reshape(-1)
    if array.dtype.kind not in "bi" or flat.size <= _MAX_LISTED:
        return None
    if (flat == flat[0]).all():
        return "full"
    return "arange" if array.dtype.kind == "i" and (flat == np.arange(flat.size)).all() else None


def is_spelt_out(array: Array) -> bool:
    """Whether a constant is short or regular enough to stand in the code."""
    return array.size <= _MAX_LISTED or _pattern(array) is not None


def tensor_literal(tensor: torch.Tensor) -> str:
    """Python for such a constant."""
    shape = literal(tuple(tensor.shape))
    dtype = "" if tensor.dtype in (torch.int64, torch.bool) else f", dtype={tensor.dtype}"
    if not tensor.numel():
        return f"torch.empty({shape if tensor.ndim > 1 else 0}, dtype={tensor.dtype})"
    if tensor.numel() <= _MAX_LISTED:
        is_single = tensor.dtype is torch.float32
        number = lambda x: literal(shortest(x)) if is_single and type(x) is float else None  # noqa: E731
        return f"torch.tensor({literal(tensor.tolist(), number)}{dtype})"
    if _pattern(tensor.numpy()) == "full":
        return f"torch.full({shape}, {tensor.flatten()[0].item()}{dtype})"
    return f"torch.arange({tensor.numel()}{dtype})" + (
        f".reshape{shape}" if tensor.ndim > 1 else ""
    )
