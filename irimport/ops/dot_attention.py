"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irimport.core.declaring import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import (
    FLOATS,
    broadcast_shapes,
    common_dtype,
    expect,
    expect_broadcasts_to,
    same_dim,
)
from irimport.ir import Array, DType, TensorType
from irimport.ops.activations import softmax, softmax_kernel
from irimport.ops.casts import widened
from irimport.ops.constants import constant, iota
from irimport.ops.layout import move_axis, unsqueeze
from irimport.ops.logic import equal, select
from irimport.ops.reductions import reduce_max

__all__ = ["attention"]


@composite
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: float,
    causal: bool = False,
    zero_masked_rows: bool = False,
) -> TensorType:
    """`softmax(query @ key.T * scale + mask) @ value`, for [..., L, E], [..., S, E], [..., S, V].

    Leading axes broadcast, and the mask broadcasts to the scores [..., L, S]. A bool mask is true
    where a query may look; elsewhere it adds -inf. If `causal`, query i sees keys 0 to i only.
    A query whose scores are all -inf gives NaN, or zeros with `zero_masked_rows`.
    """
    dtype = common_dtype(query, key, value, among=FLOATS)
    expect(min(query.rank, key.rank, value.rank) >= 2, "needs matrices")
    expect(mask is None or mask.dtype in (dtype, DType.BOOL), f"the mask must be bool or {dtype}")
    same_dim(query.shape[-1], key.shape[-1], "the sizes of a query and a key")
    length = same_dim(key.shape[-2], value.shape[-2], "the numbers of keys and values")
    batch = broadcast_shapes(query.shape[:-2], key.shape[:-2])
    expect_broadcasts_to(mask, (*batch, query.shape[-2], length), "mask")
    batch = broadcast_shapes(batch, value.shape[:-2])
    return TensorType(dtype, (*batch, query.shape[-2], value.shape[-1]))


@attention.kernel
@in_float32
def _(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
) -> Any:
    scores = query @ key.swapaxes(-1, -2)
    scores *= scale
    if mask is not None:
        scores += np.where(mask, np.float32(0), np.float32(-np.inf)) if mask.dtype == bool else mask
    if causal:
        np.copyto(scores, -np.inf, where=~np.tri(*scores.shape[-2:], dtype=np.bool_))
    weights = softmax_kernel(scores, axis=-1)
    if zero_masked_rows:
        np.copyto(weights, 0, where=scores.max(-1, keepdims=True, initial=-np.inf) == -np.inf)
    return weights @ value


@attention.decomposition
@widened
def _(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
) -> Value:
    scores = (query @ move_axis(key, -1, -2)) * scale
    if mask is not None:
        if mask.dtype is DType.BOOL:
            mask = select(mask, constant(0, scores.dtype), -math.inf)
        scores = scores + mask
    if causal:
        rows, columns = (iota(size=size) for size in scores.shape[-2:])
        scores = select(unsqueeze(rows, 1) < columns, -math.inf, scores)
    if not zero_masked_rows:
        return softmax(scores, axis=-1) @ value
    masked = equal(reduce_max(scores, axes=[-1], keep=True), -math.inf)
    return select(masked, 0, softmax(select(masked, 0, scores), axis=-1)) @ value
