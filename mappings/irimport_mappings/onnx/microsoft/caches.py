"""The ways in which onnxruntime keeps keys and values, as [batch, heads, rows, size].

A position or a count is an int64 vector with one number for each item of the batch.
"""

from typing import NamedTuple

from irimport import Dim, DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.attention import heads


class Cached(NamedTuple):
    """Keys or values after a step.

    Attributes:
        present: The cache for the next step.
        visible: The rows that this step's queries may need.
        first: The position of the first of those rows, unless that is 0.
    """

    present: Value
    visible: Value
    first: Value | None = None


def appended(past: Value | None, new: Value, starts: Value, total: Dim) -> Cached:
    """A cache of every position. It grows to `total` rows if it has fewer."""
    past = past or ops.narrow(new, 2, 0, 0)
    ops.require(starts <= past.shape[2], "seqlens_k reaches beyond the cache")
    present = ops.update_cache(past, new, starts, axis=2, size=dims.maximum(past.shape[2], total))
    return Cached(present, ops.narrow(present, 2, 0, total))


def slid(past: Value, new: Value, starts: Value, ends: Value, window: int) -> Cached:
    """A cache that keeps its size, and drops its oldest rows when it is full."""
    capacity = past.shape[2]
    message = f"a sliding-window cache needs at least {window} rows, even while it is empty"
    ops.require(ops.as_value(capacity) >= window, message)
    stride = dims.maximum(capacity - window + 1, 1)

    def dropped(count: Value) -> Value:
        excess = ops.maximum(count - capacity, 0)
        return excess + ops.mod(-excess, stride)

    before, after = dropped(starts), dropped(ends)
    staged = ops.update_cache(past, new, starts - before, axis=2, size=capacity + new.shape[2])
    present = ops.update_cache(past, staged, before - after, axis=2, size=capacity)
    return Cached(present, staged, before)


def extended(
    past: Value | None, new: Value, cached: Dim | None, indirection: Value | None = None
) -> Cached:
    """A cache that grows; or with `cached` a buffer, of which all items use that many rows."""
    if past is None or cached is None:
        return Cached(*[heads.after(past, new)] * 2)
    fits = (ops.as_value(cached) >= 0) & (ops.as_value(cached + new.shape[2]) <= past.shape[2])
    ops.require(fits, "past_sequence_length reaches beyond the cache")
    present = ops.update_cache(past, new, ops.full(new.shape[:1], cached, DType.INT64), axis=2)
    if indirection is None:
        return Cached(present, ops.narrow(present, 2, 0, cached + new.shape[2]))
    return Cached(
        present, heads.after(_from_beams(ops.narrow(past, 2, 0, cached), indirection), new)
    )


def _from_beams(past: Value, indirection: Value) -> Value:
    """The rows of each beam, which `indirection` [batch, beams, rows] finds in its item's beams."""
    if indirection.rank != 3:
        raise OperandError(f"cache_indirection is {indirection.type}, not [batch, beams, rows]")
    (batch, beams, _), rows = indirection.shape, past.shape[2]
    ops.require_equal(batch * beams, past.shape[0], "cache_indirection does not fit the batch")
    items = ops.reshape(ops.iota(size=batch * beams), shape=[batch, beams])
    by_item = ops.reshape(ops.narrow(indirection, 2, 0, rows), shape=[batch, beams * rows])
    sources = ops.reshape(
        ops.gather_along(items, by_item, axis=1), shape=[batch * beams, 1, rows, 1]
    )
    return ops.gather_along(past, ops.broadcast(sources, shape=past.shape), axis=0)


class Quantizer(NamedTuple):
    """Stores rows as multiples of `scale`, in int8 or float8, or as pairs of 4 bits in uint8."""

    scale: Value
    dtype: DType

    def stored(self, x: Value) -> Value:
        """`x` as the cache holds it."""
        steps = ops.cast(x, dtype=DType.FLOAT32) / self.scale
        if self.dtype is not DType.UINT8:
            steps = steps if self.dtype.is_float else ops.round_even(steps)
            return ops.cast(ops.clip(steps, *self.dtype.finite_range), dtype=self.dtype)
        codes = ops.cast(ops.clip(ops.round_even(steps), -8, 7) + 8, dtype=DType.UINT8)
        ops.require_equal(x.shape[3] % 2, 0, "a cache of 4 bits needs an even head size")
        low, high = (ops.narrow(codes, 3, start, x.shape[3] // 2, 2) for start in (0, 1))
        return low + high * 16

    def restored(self, x: Value, dtype: DType) -> Value:
        """The inverse of `stored`, but for its rounding."""
        if self.dtype is DType.UINT8:
            pairs = ops.stack([x & 15, ops.shift_right(x, 4)], 4)
            codes = ops.reshape(pairs, shape=[*x.shape[:3], 2 * x.shape[3]])
            x = ops.cast(codes, dtype=DType.INT8) - 8
        return ops.cast(ops.cast(x, dtype=DType.FLOAT32) * self.scale, dtype=dtype)


def quantizer(
    kind: str, bits: int, scale: Value | None, past: Value | None, new: Value
) -> Quantizer | None:
    """What the attributes of GroupQueryAttention say of a cache: None if it holds plain floats."""
    if kind == "NONE":
        return None
    dtypes = {4: [DType.UINT8], 8: [DType.INT8, DType.FLOAT8_E4M3FN]}.get(bits, [])
    if scale is None or past is None or past.dtype not in dtypes:
        raise InvalidModelError(
            "a quantized cache needs a scale, and a past of int8 or float8e4m3fn with "
            "kv_cache_bit_width 8, or of uint8 with 4"
        )
    shape = [] if kind == "PER_TENSOR" else [new.shape[1], 1, new.shape[3]]
    return Quantizer(ops.reshape(ops.cast(scale, dtype=DType.FLOAT32), shape=shape), past.dtype)
