"""What the attention operators share. Tensors are [batch, heads, sequence, size] throughout."""

import functools
import math
from typing import NamedTuple

from irimport import Dim, DType, OperandError, Value, ops


class Stages(NamedTuple):
    """Attention taken step by step, for an operator that shows a step or changes one."""

    products: Value
    capped: Value
    masked: Value
    weights: Value
    output: Value


def split_heads(x: Value, heads: Dim | None) -> Value:
    """[batch, sequence, heads * size] as [batch, heads, sequence, size]."""
    if x.rank != 3 or heads is None or (isinstance(heads, int) and heads < 1):
        raise OperandError(f"{x.type} cannot be split into {heads} heads")
    batch, length, width = x.shape
    by_head = ops.reshape(x, shape=[batch, length, heads, width // heads])
    return ops.transpose(by_head, perm=(0, 2, 1, 3))


def merge_heads(x: Value) -> Value:
    """The inverse of `split_heads`."""
    batch, heads, length, size = x.shape
    return ops.reshape(ops.transpose(x, perm=(0, 2, 1, 3)), shape=[batch, length, heads * size])


def after(past: Value | None, new: Value) -> Value:
    """A cache of keys or values, with the new ones at its end."""
    return new if past is None else ops.concat(past, new, axis=2)


def per_batch(vector: Value) -> Value:
    """An integer for each item of the batch, as int64 that broadcasts to the scores."""
    return ops.reshape(ops.cast(vector, dtype=DType.INT64), shape=[vector.size, 1, 1, 1])


def window(queries: Dim, keys: Dim, offset: Value | Dim, left: int, right: int) -> Value | None:
    """A mask by which query i, at position `offset + i`, sees so many keys to either side.

    A negative number leaves that side open.
    """
    if left < 0 and right < 0:
        return None
    ahead = ops.iota(size=keys) - (ops.unsqueeze(ops.iota(size=queries), 1) + offset)
    return combined(ahead >= -left if left >= 0 else None, ahead <= right if right >= 0 else None)


def combined(*masks: Value | None) -> Value | None:
    """One mask with the effect of all: bool ones exclude keys, and the others are added."""
    flags = [mask for mask in masks if mask and mask.dtype is DType.BOOL]
    biases = [mask for mask in masks if mask and mask.dtype is not DType.BOOL]
    allowed = functools.reduce(ops.bit_and, flags) if flags else None
    bias = functools.reduce(ops.add, biases) if biases else None
    return ops.select(allowed, bias, -math.inf) if allowed and bias else allowed or bias


def default_scale(query: Value, scale: float | None) -> tuple[Value, float]:
    """The scale as a number. Where it depends on an open head size, it goes into the query."""
    size = query.shape[-1]
    if scale is not None:
        return query, scale
    if isinstance(size, int):
        return query, 1 / math.sqrt(max(size, 1))
    root = ops.sqrt(ops.as_value(size, query.dtype.widened))
    return query / ops.cast(root, dtype=query.dtype), 1.0


def attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float | None,
    causal_offset: Value | Dim | None = None,
    left: int = -1,
    softcap: float = 0.0,
    sink: Value | None = None,
    zero_masked_rows: bool = False,
) -> Value:
    """`ops.attention` for groups of heads.

    With an offset, query i sees keys up to that plus i, and at most `left` before that one.
    `sink` is one more score in each row, which has no value.
    """
    query, scale = default_scale(query, scale)
    queries, keys = query.shape[2], key.shape[2]
    causal = sink is None and causal_offset in (0, keys - queries)
    if causal_offset is not None and not causal:
        mask = combined(mask, window(queries, keys, causal_offset, left, 0))
    if sink is not None:
        key, value, mask = _with_sink(query, key, value, mask, sink)
    if query.shape[1] != key.shape[1]:
        ops.require_equal(query.shape[1] % key.shape[1], 0, "the heads do not form equal groups")
    return ops.attention(
        query,
        key,
        value,
        mask,
        scale=scale,
        causal=causal,
        zero_masked_rows=zero_masked_rows,
        grouped=query.shape[1] != key.shape[1],
        lower_right=causal and causal_offset != 0,
        window=left + 1 if causal else 0,
        softcap=max(softcap, 0.0),
    )


def _with_sink(
    query: Value, key: Value, value: Value, mask: Value | None, sink: Value
) -> tuple[Value, Value, Value]:
    """A last key and value of zeros, to which the mask gives the score `sink`."""
    bias = combined(mask, ops.constant(0, query.dtype))
    assert bias is not None
    rows = ops.broadcast_shapes(bias.shape, sink.shape, [1])[:-1]
    columns = ops.broadcast(bias, shape=[*rows, key.shape[2]])
    bias = ops.concat(columns, ops.broadcast(sink, shape=[*rows, 1]), axis=-1)
    key, value = (
        after(x, ops.full([*x.shape[:2], 1, x.shape[3]], 0, x.dtype)) for x in (key, value)
    )
    return key, value, bias


def products(query: Value, key: Value, scale: float | None) -> Value:
    """The scaled product of each query with each key."""
    query, scale = default_scale(query, scale)
    key = ops.move_axis(ops.repeat_heads(key, query.shape[1]), -1, -2)
    return (query if scale == 1 else query * scale) @ key


def attend_in_stages(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float | None,
    softcap: float = 0,
    precision: DType | None = None,
    sink: Value | None = None,
) -> Stages:
    """Attention in which a query that sees no key gives zeros.

    `precision` is that of the softmax. `sink` is one more score in each row, which has no value.
    """
    raw = products(query, key, scale)
    masked = capped = ops.tanh(raw / softcap) * softcap if softcap > 0 else raw
    if mask is not None:
        is_flag = mask.dtype is DType.BOOL
        masked = ops.select(mask, capped, -math.inf) if is_flag else capped + mask
        masked = ops.broadcast(masked, shape=raw.shape)
    scores = masked
    if sink is not None:
        scores = ops.concat(scores, ops.broadcast(sink, shape=[*raw.shape[:-1], 1]), axis=-1)
    is_blind = ops.equal(ops.reduce_max(scores, axes=[-1], keep=True), -math.inf)
    scores = ops.cast(ops.select(is_blind, 0, scores), dtype=precision or raw.dtype)
    weights = ops.narrow(ops.softmax(scores, axis=-1), -1, 0, raw.shape[-1])
    weights = ops.select(is_blind, 0, ops.cast(weights, dtype=raw.dtype))
    return Stages(raw, capped, masked, weights, weights @ ops.repeat_heads(value, query.shape[1]))
