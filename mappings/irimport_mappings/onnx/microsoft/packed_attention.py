"""Batches without their padding, in which the tokens of all items follow one another."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from irimport import Dim, DType, OperandError, Value, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.attention import in_heads, projections

rules = new_family()


class Packing(NamedTuple):
    """Where packed tokens lie in a batch.

    Attributes:
        places: The index of each token among the `batch * length` places.
    """

    places: Value
    batch: Dim
    length: Dim

    @classmethod
    def of_places(cls, token_offset: Value, tokens: Dim) -> Self:
        """From the places [batch, length] of all tokens, and then of the padding."""
        if token_offset.rank != 2:
            raise OperandError(f"token_offset is {token_offset.type}, not [batch, sequence]")
        places = ops.narrow(ops.reshape(token_offset, shape=[token_offset.size]), 0, 0, tokens)
        return cls(places, *token_offset.shape)

    @classmethod
    def of_offsets(cls, offsets: Value, tokens: Dim) -> Self:
        """From the index of each item's first token, followed by the number of all."""
        offsets, batch = ops.cast(offsets, dtype=DType.INT64), offsets.size - 1
        starts, ends = (ops.narrow(offsets, 0, first, batch) for first in (0, 1))
        length = ops.as_dim(ops.reduce_max(ends - starts, axes=[0]))
        index = ops.iota(size=tokens)
        is_behind = ops.cast(ops.unsqueeze(index, 1) >= ends, dtype=DType.INT64)
        item = ops.reduce_sum(is_behind, axes=[1])
        return cls(item * length + index - ops.gather(starts, item, axis=0), batch, length)

    def padded(self, x: Value) -> Value:
        """[tokens, ...] as [batch, length, ...], with zeros for padding."""
        zeros = ops.full([self.batch * self.length, *x.shape[1:]], 0, x.dtype)
        rows = ops.scatter(zeros, self.places, x)
        return ops.reshape(rows, shape=[self.batch, self.length, *x.shape[1:]])

    def packed(self, x: Value) -> Value:
        """The inverse of `padded`."""
        rows = ops.reshape(x, shape=[self.batch * self.length, *x.shape[2:]])
        return ops.gather(rows, self.places, axis=0)


@rules.lower("com.microsoft::RemovePadding")
def remove_padding(x: Value, sequence_token_count: Value) -> list[Value]:
    batch, length, _ = x.shape
    counts = ops.cast(sequence_token_count, dtype=DType.INT64)
    ops.require((counts >= 0) & (counts <= length), "sequence_token_count is out of range")
    is_padding = ops.cast(ops.iota(size=length) >= ops.unsqueeze(counts, 1), dtype=DType.INT32)
    order = ops.argsort(ops.reshape(is_padding, shape=[batch * length]), axis=0)
    token_offset = ops.reshape(order, shape=[batch, length])
    packing = Packing.of_places(token_offset, ops.as_dim(ops.reduce_sum(counts, axes=[0])))
    offsets = ops.cumsum(ops.concat(ops.as_value([0]), counts, axis=0), axis=0)
    indices = token_offset, offsets, ops.reduce_max(counts, axes=[0], keep=True)
    return [packing.packed(x), *(ops.cast(each, dtype=DType.INT32) for each in indices)]


@rules.lower("com.microsoft::RestorePadding")
def restore_padding(x: Value, token_offset: Value) -> Value:
    return Packing.of_places(token_offset, x.shape[0]).padded(x)


@rules.lower("com.microsoft::PackedAttention")
def packed_attention(
    x: Value,
    weights: Value,
    bias: Value,
    token_offset: Value,
    cumulative_sequence_length: Value,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
) -> Value:
    packing = Packing.of_places(token_offset, x.shape[0])
    operands = projections(
        packing.padded(ops.linear(x, weights, bias)), num_heads, qkv_hidden_sizes
    )
    return _attention(operands, packing, cumulative_sequence_length, attention_bias, scale)


# There is no padding to give `mask_filter_value` to.
@rules.lower("com.microsoft::PackedMultiHeadAttention", ignore=["mask_filter_value"])
def packed_multi_head_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    token_offset: Value,
    cumulative_sequence_length: Value,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
) -> Value:
    packing = Packing.of_places(token_offset, query.shape[0])
    key, value = (x and packing.padded(x) for x in (key, value))
    operands = in_heads(packing.padded(query), key, value, bias, num_heads)
    return _attention(operands, packing, cumulative_sequence_length, attention_bias, scale)


def _attention(
    operands: Sequence[Value], packing: Packing, offsets: Value, bias: Value | None, scale: float
) -> Value:
    starts, ends = (ops.narrow(offsets, 0, first, packing.batch) for first in (0, 1))
    mask = heads.combined(ops.iota(size=packing.length) < heads.per_batch(ends - starts), bias)
    q, k, v = operands
    y = heads.attend(q, k, v, mask, scale=scale or None, zero_masked_rows=True)
    return packing.packed(heads.merge_heads(y))
