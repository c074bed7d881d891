"""Layers that frameworks have, and that the core ops express in more general terms."""

from __future__ import annotations

from irimport import ops
from irimport.core.graph import Value
from irimport.ir import TensorType

layer_op = ops.define("modules")


@layer_op
def embedding(indices: Value, weight: Value) -> TensorType:
    """The rows of the matrix `weight` at `indices`. A negative index is an error."""
    return TensorType(weight.dtype, (*indices.shape, weight.shape[1]))


@embedding.decomposition
def _(indices: Value, weight: Value) -> Value:
    return ops.gather(weight, indices, axis=0)


@layer_op
def channel_prelu(x: Value, weight: Value) -> TensorType:  # noqa: ARG001
    """`prelu` with a vector that has one slope, or one for each element of axis 1."""
    return x.tensor_type


@channel_prelu.decomposition
def _(x: Value, weight: Value) -> Value:
    return ops.prelu(x, ops.unsqueeze(weight, *range(1, x.rank - 1)))
