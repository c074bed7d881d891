"""Rotary position embeddings."""

from irimport import Dim, OperandError, Value, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: bool,
    rotary_embedding_dim: int,
    num_heads: int | None = None,
) -> Value:
    by_head = x if x.rank == 4 else heads.split_heads(x, num_heads)
    width = rotary_embedding_dim or by_head.shape[3]
    y = rotated(by_head, cos_cache, sin_cache, position_ids, width, interleaved=interleaved)
    return y if x.rank == 4 else heads.merge_heads(y)


def rotated(
    x: Value, cos: Value, sin: Value, positions: Value | None, width: Dim, *, interleaved: bool
) -> Value:
    """`x` [batch, heads, sequence, size] with its first `width` features turned in pairs.

    The tables have a row for each position, or without `positions` are [batch, sequence, pairs].
    """
    if positions is not None:
        cos, sin = (ops.gather(table, positions, axis=0) for table in (cos, sin))
    for table in (cos, sin):
        if table.rank != 3:
            raise OperandError(f"the angles are {table.type}, not [batch, sequence, pairs]")
        ops.require_equal(2 * table.shape[2], width, "needs one angle for each pair of features")
    return ops.rotary(x, ops.unsqueeze(cos, 1), ops.unsqueeze(sin, 1), interleaved=interleaved)
