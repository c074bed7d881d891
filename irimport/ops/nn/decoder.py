"""What language models have beside attention: rotary embeddings, a cache, gated activations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.core.signature import Axis
from irimport.core.type_rules import (
    Floats,
    Indices,
    broadcast_type,
    common_dtype,
    expect,
    expect_broadcasts_to,
    note_cache,
    replaced,
    same_dim,
)
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.math.arithmetic import minimum
from irimport.ops.math.casts import cast, widened
from irimport.ops.math.logic import select
from irimport.ops.nn.activations import gelu, sigmoid, silu
from irimport.ops.tensor.constants import full, iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import concat, narrow, reshape, stack
from irimport.ops.tensor.scatter import scatter

__all__ = ["glu", "rotary", "update_cache"]


@composite.having(buffers=("cos", "sin"))
def rotary(x: Floats, cos: Floats, sin: Floats, *, interleaved: bool = False) -> TensorType:
    """`x` [..., E] with P pairs of features turned by angles, whose tables broadcast to [..., P].

    Pair i is the features i and P + i, or 2i and 2i + 1 if `interleaved`. `(a, b)` becomes
    `(a * cos - b * sin, a * sin + b * cos)`. The features from 2P on stay as they are.
    """
    common_dtype(x, cos, sin)
    expect(min(x.rank, cos.rank, sin.rank) >= 1, "needs an axis of features")
    pairs = same_dim(cos.shape[-1], sin.shape[-1], "the numbers of cosines and sines")
    expect(not dims.at_most(x.shape[-1] + 1, 2 * pairs), f"{x.type} has fewer than {pairs} pairs")
    for table in (cos, sin):
        expect_broadcasts_to(table, (*x.shape[:-1], pairs), "the table of angles")
    return x.tensor_type


@rotary.kernel
@in_float32
def _(x: Array, cos: Array, sin: Array, *, interleaved: bool) -> Array:
    pairs = cos.shape[-1]
    first = np.s_[..., : 2 * pairs : 2] if interleaved else np.s_[..., :pairs]
    second = np.s_[..., 1 : 2 * pairs : 2] if interleaved else np.s_[..., pairs : 2 * pairs]
    result = x.copy()
    result[first] = x[first] * cos - x[second] * sin
    result[second] = x[first] * sin + x[second] * cos
    return result


@rotary.decomposition
@widened
def _(x: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    pairs = cos.shape[-1]
    first = narrow(x, -1, 0, pairs, 2 if interleaved else 1)
    second = narrow(x, -1, 1, pairs, 2) if interleaved else narrow(x, -1, pairs, pairs)
    parts = [first * cos - second * sin, first * sin + second * cos]
    if interleaved:
        parts = [reshape(stack(parts, -1), shape=[*x.shape[:-1], 2 * pairs])]
    return concat(*parts, narrow(x, -1, 2 * pairs, x.shape[-1] - 2 * pairs), axis=-1)


@composite
def update_cache(
    cache: Value, update: Value, starts: Indices, *, axis: Axis, size: Dim | None = None
) -> TensorType:
    """`cache` with the rows of `update` along `axis`, from row `starts[b]` on in batch item b.

    Axis 0 is the batch. Without `size`, the update lies inside the cache, whose other rows stay.
    With it, the result has that many rows: those of the cache before the start, which is not
    beyond its end, then what fits of the update, then zeros. A start may then be negative.
    """
    expect(axis > 0, "the rows cannot lie along the batch axis")
    expect(cache.rank == update.rank and starts.rank == 1, "needs one start for each batch item")
    same_dim(starts.shape[0], update.shape[0], "the numbers of starts and of batch items")
    if size is not None:
        note_cache(cache.shape[axis])
    rows = cache.shape[axis] if size is None else size
    sides = enumerate(zip(update.shape, cache.shape, strict=True))
    shape = [rows if index == axis else same_dim(*pair) for index, pair in sides]
    return TensorType(common_dtype(cache, update), shape)


@update_cache.kernel
def _(cache: Array, update: Array, starts: Array, *, axis: int, size: int | None) -> Array:
    if replaced(cache.shape, axis) != replaced(update.shape, axis):
        raise ValueError(f"the update {list(update.shape)} does not fit {list(cache.shape)}")
    if size is None:
        result = cache.copy()
    else:
        result = np.zeros([*cache.shape[:axis], size, *cache.shape[axis + 1 :]], cache.dtype)
    items = (np.moveaxis(x, axis, 1) for x in (result, cache, update))
    for rows, old, new, start in zip(*items, starts.tolist(), strict=True):
        first, end = (min(max(index, 0), len(rows)) for index in (start, start + len(new)))
        if size is not None:
            rows[:first] = old[:first]
        rows[first:end] = new[first - start : end - start] if first < end else new[:0]
    return result


@update_cache.decomposition
def _(cache: Value, update: Value, starts: Value, *, axis: int, size: Dim | None) -> Value:
    lanes, rest = update.shape[:axis], update.shape[axis + 1 :]
    cached, count = cache.shape[axis], update.shape[axis]
    starts = reshape(cast(starts, dtype=DType.INT64), shape=[lanes[0], *[1] * axis])
    lane = reshape(iota(size=dims.product(lanes)), shape=[*lanes, 1])

    def table(x: Value) -> Value:
        return reshape(x, shape=[dims.product(x.shape[: axis + 1]), *rest])

    if size is None:
        rows = lane * cached + (starts + iota(size=count))
        written = scatter(table(cache), reshape(rows, shape=[rows.size]), table(update))
        return reshape(written, shape=cache.shape)
    # Each row is drawn from a pool of its lane's old rows, its new ones, and one of zeros.
    pool = concat(cache, update, full([*lanes, 1, *rest], 0, update.dtype), axis=axis)
    slots = iota(size=size)
    rows = select(slots < starts, slots, cached + minimum(slots - starts, count))
    return gather(table(pool), lane * (cached + count + 1) + rows, axis=0)


Activation = Literal["silu", "gelu", "gelu_tanh", "sigmoid"]

GATES: Mapping[Activation, tuple[AnyOp, Mapping[str, Any]]] = {
    "silu": (silu, {}),
    "gelu": (gelu, {"approximate": False}),
    "gelu_tanh": (gelu, {"approximate": True}),
    "sigmoid": (sigmoid, {}),
}
"""The op of each activation, with its parameters."""


@composite.having(elementwise=True)
def glu(gate: Floats, x: Floats, *, activation: Activation) -> TensorType:
    """`activation(gate) * x`: SwiGLU, GeGLU or GLU. "gelu_tanh" is the approximate `gelu`."""
    return broadcast_type(common_dtype(gate, x), (gate, x))


@glu.kernel
@in_float32
def _(gate: Array, x: Array, *, activation: Activation) -> Any:
    op, params = GATES[activation]
    assert op.compute is not None
    return op.compute(gate, **params) * x


@glu.decomposition
def _(gate: Value, x: Value, *, activation: Activation) -> Value:
    op, params = GATES[activation]
    opened: Value = op(gate, **params)
    return opened * x
