"""Dropout, which changes nothing but in training."""

from __future__ import annotations

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, expect
from irimport.ir import Array, TensorType

__all__ = ["dropout"]


@composite
def dropout(x: Floats, *, ratio: float) -> TensorType:
    """`x` itself. In training, each element is 0 with probability `ratio`, and the others grow."""
    expect(0 < ratio < 1, f"the ratio is {ratio}, and must lie between 0 and 1")
    return x.tensor_type


@dropout.kernel
def _(x: Array, *, ratio: float) -> Array:
    return x


@dropout.decomposition
def _(x: Value, *, ratio: float) -> Value:
    return x
