"""The part of a target that running a model needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from irimport.core.graph import CoreNode
from irimport.ir import Array, DType


class Runtime(Protocol):
    """A framework's tensors and kernels, as `Target` describes them."""

    name: str
    from_numpy: Callable[[Array], Any]
    to_numpy: Callable[[Any], Array]

    def kernel(self, node: CoreNode) -> Callable[..., Any] | None:
        """The kernel that runs `node`, if there is one."""

    def dtype_of(self, tensor: Any) -> DType:
        """The element type of one of the framework's tensors."""

    def carrier(self, dtype: DType) -> DType:
        """The element type of the tensors that hold `dtype`."""
