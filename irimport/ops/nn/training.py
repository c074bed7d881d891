"""Ops that matter in training: dropout, and stopping gradients."""

from __future__ import annotations

from irimport.core.declaration import composite
from irimport.core.graph import Value
from irimport.core.type_rules import Floats, expect
from irimport.ir import Array, DType, TensorType, Type
from irimport.ops.math.casts import cast
from irimport.ops.math.random import random_uniform

__all__ = ["dropout", "dropout_training", "stop_gradient"]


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


@composite.having(random=True)
def dropout_training(x: Floats, *, ratio: float) -> tuple[Type, ...]:
    """`dropout` as it is in training, and whether each element was kept."""
    expect(0 < ratio < 1, f"the ratio is {ratio}, and must lie between 0 and 1")
    return x.tensor_type, TensorType(DType.BOOL, x.shape)


@dropout_training.decomposition
def _(x: Value, *, ratio: float) -> tuple[Value, ...]:
    working = x.dtype.widened
    mask = random_uniform(shape=x.shape, dtype=working) >= ratio
    scaled = cast(x, dtype=working) * cast(mask, dtype=working) / (1 - ratio)
    return cast(scaled, dtype=x.dtype), mask


@composite
def stop_gradient(x: Floats) -> TensorType:
    """`x` itself. In training, no gradient flows back through it."""
    return x.tensor_type


@stop_gradient.kernel
def _(x: Array) -> Array:
    return x


@stop_gradient.decomposition
def _(x: Value) -> Value:
    return x
