"""The part of a target that running a model needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from irimport.core.graph import CoreNode
from irimport.ir import Array, DType


class TensorKind(Protocol):
    """A framework's tensors, as `Target` describes them."""

    @property
    def from_numpy(self) -> Callable[[Array], Any]:
        """Makes one from an array."""

    def dtype_of(self, tensor: Any) -> DType:
        """The element type of one."""

    def carrier(self, dtype: DType) -> DType:
        """The element type of those that hold `dtype`."""


class Runtime(TensorKind, Protocol):
    """A framework's tensors and kernels."""

    name: str
    to_numpy: Callable[[Any], Array]

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """The kernel that runs `node`, if there is one."""
