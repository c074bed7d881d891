"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.type_rules import (
    Floats,
    broadcast_shapes,
    common_dtype,
    expect,
    expect_broadcasts_to,
    same_dim,
)
from irimport.ir import Array, Dim, DType, TensorType, dims
from irimport.ops.control.flow import require_equal
from irimport.ops.math.casts import widened
from irimport.ops.math.logic import equal, select
from irimport.ops.math.reductions import reduce_max
from irimport.ops.math.transcendental import tanh
from irimport.ops.nn.activations import softmax, softmax_kernel
from irimport.ops.tensor.constants import constant, iota
from irimport.ops.tensor.movement import broadcast, move_axis, reshape, unsqueeze

__all__ = ["attention", "repeat_heads"]


@composite.having(variants=("grouped", "lower_right", "window", "softcap"))
def attention(
    query: Floats,
    key: Floats,
    value: Floats,
    mask: Value | None = None,
    *,
    scale: float,
    causal: bool = False,
    zero_masked_rows: bool = False,
    grouped: bool = False,
    lower_right: bool = False,
    window: int = 0,
    softcap: float = 0.0,
) -> TensorType:
    """`softmax(query @ key.T * scale + mask) @ value`, for [..., L, E], [..., S, E], [..., S, V].

    Leading axes broadcast, and the mask broadcasts to the scores [..., L, S]. A bool mask is true
    where a query may look; elsewhere it adds -inf. If `causal`, query i sees keys 0 to i only, or
    with `lower_right` 0 to i + S - L; and of those only the last `window`, unless that is 0.
    A query whose scores are all -inf gives NaN, or zeros with `zero_masked_rows`.

    If `grouped`, axis -3 holds heads, and each head of the keys and values serves an equal run of
    the query's. A `softcap` other than 0 makes each score `softcap * tanh(score / softcap)` before
    the mask is added.
    """
    dtype = common_dtype(query, key, value)
    expect(min(query.rank, key.rank, value.rank) >= 2 + grouped, "needs matrices")
    expect(mask is None or mask.dtype in (dtype, DType.BOOL), f"the mask must be bool or {dtype}")
    expect(causal or not (lower_right or window), "lower_right and window need causal")
    expect(window >= 0 and 0 <= softcap < math.inf, "window or softcap is out of range")
    same_dim(query.shape[-1], key.shape[-1], "the sizes of a query and a key")
    length = same_dim(key.shape[-2], value.shape[-2], "the numbers of keys and values")
    leading = [key.shape[:-2], value.shape[:-2]]
    if grouped:
        heads, own = query.shape[-3], same_dim(key.shape[-3], value.shape[-3], "the heads")
        expect(own != 0 and not dims.differ(heads % own, 0), "the heads do not form equal groups")
        leading = [(*shape[:-1], heads) for shape in leading]
    batch = broadcast_shapes(query.shape[:-2], leading[0])
    expect_broadcasts_to(mask, (*batch, query.shape[-2], length), "mask")
    batch = broadcast_shapes(batch, leading[1])
    return TensorType(dtype, (*batch, query.shape[-2], value.shape[-1]))


def _grouped_product(x: Array, shared: Array) -> Array:
    """`x @ shared`, where the heads of a group become the rows of one matrix."""
    *batch, heads, rows, size = x.shape
    own = shared.shape[-3]
    y: Array = x.reshape(*batch, own, heads // own * rows, size) @ shared
    return y.reshape(*y.shape[:-3], heads, rows, y.shape[-1])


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
    grouped: bool = False,
    lower_right: bool = False,
    window: int = 0,
    softcap: float = 0.0,
) -> Any:
    product: Any = _grouped_product if grouped else np.matmul
    scores = product(query, key.swapaxes(-1, -2))
    scores *= scale
    if softcap:
        scores = np.tanh(scores / softcap) * softcap
    if mask is not None:
        scores += np.where(mask, np.float32(0), np.float32(-np.inf)) if mask.dtype == bool else mask
    if causal:
        rows, columns = scores.shape[-2:]
        diagonal = columns - rows if lower_right else 0
        hidden = ~np.tri(rows, columns, diagonal, np.bool_)
        if window:
            hidden |= np.tri(rows, columns, diagonal - min(window, rows + columns), np.bool_)
        np.copyto(scores, -np.inf, where=hidden)
    weights = softmax_kernel(scores, axis=-1)
    if zero_masked_rows:
        np.copyto(weights, 0, where=scores.max(-1, keepdims=True, initial=-np.inf) == -np.inf)
    return product(weights, value)


@attention.decomposition
def _(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    causal: bool,
    grouped: bool = False,
    lower_right: bool = False,
    window: int = 0,
    softcap: float = 0.0,
    **rest: Any,
) -> Value:
    """It goes by steps, since a target may take attention without what the op has gained."""
    if lower_right or window:
        rows, columns = query.shape[-2], key.shape[-2]
        shown = band_mask(rows, columns, columns - rows if lower_right else 0, window)
        if mask is not None:
            shown = shown & mask if mask.dtype is DType.BOOL else select(shown, mask, -math.inf)
        return attention(query, key, value, shown, grouped=grouped, softcap=softcap, **rest)
    if grouped and not softcap:
        key, value = (repeat_heads(x, query.shape[-3]) for x in (key, value))
        return attention(query, key, value, mask, causal=causal, **rest)
    return _spelt_out(
        query, key, value, mask, causal=causal, grouped=grouped, softcap=softcap, **rest
    )


def band_mask(rows: Dim, columns: Dim, diagonal: Dim, window: int) -> Value:
    """True on a diagonal and below it, for `window` diagonals in all or else without end."""
    last, keys = unsqueeze(iota(size=rows), 1), iota(size=columns)
    last = last if diagonal == 0 else last + diagonal
    return (keys <= last) & (keys > last - window) if window else keys <= last


@widened
def _spelt_out(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
    grouped: bool,
    softcap: float,
) -> Value:
    def product(x: Value, shared: Value) -> Value:
        if not grouped:
            return x @ shared
        (*batch, heads, rows, size), own = x.shape, shared.shape[-3]
        y = reshape(x, shape=[*batch, own, heads // own * rows, size]) @ shared
        return reshape(y, shape=[*y.shape[:-3], heads, rows, y.shape[-1]])

    scores = product(query, move_axis(key, -1, -2))
    scores = tanh(scores * (scale / softcap)) * softcap if softcap else scores * scale
    if mask is not None:
        if mask.dtype is DType.BOOL:
            mask = select(mask, constant(0, scores.dtype), -math.inf)
        scores = scores + mask
    if causal:
        scores = select(band_mask(scores.shape[-2], scores.shape[-1], 0, 0), scores, -math.inf)
    if not zero_masked_rows:
        return product(softmax(scores, axis=-1), value)
    masked = equal(reduce_max(scores, axes=[-1], keep=True), -math.inf)
    return product(select(masked, 0, softmax(select(masked, 0, scores), axis=-1)), value)


def repeat_heads(x: Value, heads: Dim) -> Value:
    """`x` [..., own, S, E] with each head repeated in place, to make `heads` of them."""
    *batch, own, rows, size = x.shape
    if own == heads:
        return x
    require_equal(heads % own, 0, "the heads do not form equal groups")
    groups = broadcast(unsqueeze(x, -3), shape=[*batch, own, heads // own, rows, size])
    return reshape(groups, shape=[*batch, heads, rows, size])
