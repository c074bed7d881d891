"""A module with tensors that keep their type. Generated code has a copy of it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn


class KeepsTypes(nn.Module):  # type: ignore[misc]
    """The tensors that `kept` names follow it to a device, but not to `.half()` and its kin."""

    kept: Sequence[str] = ()

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        tensors = [operator.attrgetter(name)(self) for name in self.kept]
        kept = {id(each) for tensor in tensors for each in (tensor, tensor.grad)}

        def convert(tensor: Any) -> Any:
            new = fn(tensor)
            is_changed = id(tensor) in kept and new.dtype != tensor.dtype
            return tensor.to(new.device) if is_changed else new

        return super()._apply(convert, recurse)
