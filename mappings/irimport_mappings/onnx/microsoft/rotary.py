"""Rotary position embeddings, with one position for each token or with three."""

from collections.abc import Sequence

import numpy as np

from irimport import Dim, DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.attention.rotary import rotated
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.refusals import refuse

rules = new_family()


# `is_packed_batching` only lifts a check on the length of the sequence.
@rules.lower("com.microsoft::RotaryEmbedding", ignore=["is_packed_batching"])
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse(scale=scale != 1)
    by_head, width = _in_heads(x, cos_cache, num_heads, rotary_embedding_dim)
    if position_ids.rank < 2:
        position_ids = counting_from(ops.reshape(position_ids, shape=[1, 1]), by_head.shape[2])
    y = rotated(by_head, cos_cache, sin_cache, position_ids, width, interleaved=interleaved)
    return y if x.rank == 4 else heads.merge_heads(y)


@rules.lower("com.microsoft::MRotaryEmbedding", ignore=["is_packed_batching"])
def multimodal_rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    by_head, width = _in_heads(x, cos_cache, num_heads, rotary_embedding_dim)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or mrope_layout not in (0, 1):
        raise InvalidModelError("takes three sizes in mrope_section, and an mrope_layout of 0 or 1")
    if position_ids.rank != 3 or dims.differ(position_ids.shape[0], 3):
        raise OperandError(f"the positions are {position_ids.type}, not [3, batch, sequence]")
    ops.require_equal(2 * sum(mrope_section), width, "mrope_section must cover the pairs")
    # Each pair of features follows one of time, height and width.
    pair, (time, height, _) = ops.iota(size=sum(mrope_section)), mrope_section
    if mrope_layout == 0:
        follows = [(pair >= time) & (pair < time + height), pair >= time + height]
    else:
        follows = [ops.equal(ops.mod(pair, 3), i) & (pair < 3 * mrope_section[i]) for i in (1, 2)]

    def angles(table: Value) -> Value:
        rows = ops.gather(table, position_ids, axis=0)
        t, h, w = (ops.squeeze(part, 0) for part in ops.pieces(rows, 0, [1, 1, 1]))
        chosen = ops.select(follows[0], h, ops.select(follows[1], w, t))
        return chosen if scale == 1 else chosen * scale

    y = rotated(by_head, angles(cos_cache), angles(sin_cache), None, width, interleaved=interleaved)
    return y if x.rank == 4 else heads.merge_heads(y)


def counting_from(first: Value, length: Dim) -> Value:
    """The positions [batch, length] that start at `first` [batch, 1]."""
    return ops.cast(first, dtype=DType.INT64) + ops.iota(size=length)


def rotated_as_neox(x: Value, first: Dim, width: Dim) -> Value:
    """`x` turned by the angles of GPT-NeoX, which no table holds, from position `first` on."""
    if not isinstance(width, int) or width % 2:
        raise OperandError(f"do_rotary needs a fixed, even number of features, not {width}")
    positions = ops.cast(ops.iota(size=x.shape[2]) + first, dtype=DType.FLOAT32)
    frequencies = ops.constant(10000 ** (-np.arange(0, width, 2) / width), DType.FLOAT32)
    angles = ops.unsqueeze(positions, 1) * frequencies
    cos, sin = (ops.cast(wave(angles), dtype=x.dtype) for wave in (ops.cos, ops.sin))
    return ops.rotary(x, cos, sin)


def _in_heads(x: Value, table: Value, count: int, width: Dim) -> tuple[Value, Dim]:
    """`x` in heads, and how many features of each are turned."""
    if width != 0 and not count and x.rank != 4:
        raise InvalidModelError("takes rotary_embedding_dim only with num_heads")
    width = 2 * table.shape[-1] if width == 0 else width
    return x if x.rank == 4 else heads.split_heads(x, count or x.shape[-1] // width), width
