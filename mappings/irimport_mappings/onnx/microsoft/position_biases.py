"""What T5 and its descendants add to the scores of attention, by the distance of two tokens."""

import math

from irimport import DType, InvalidModelError, Value, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.packed_attention import Packing

rules = new_family()


@rules.lower("com.microsoft::RelativePositionBias")
def relative_position_bias(
    bias_table: Value,
    query_length: Value,
    key_length: Value,
    *,
    max_distance: int,
    is_bidirectional: bool = False,
) -> Value:
    buckets, count = bias_table.shape
    each_way = buckets // 2 if is_bidirectional else buckets
    if not isinstance(each_way, int) or not 0 < each_way // 2 < max_distance:
        raise InvalidModelError(f"{buckets} buckets do not fit a max_distance of {max_distance}")
    queries, keys = (ops.iota(size=ops.as_dim(x)) for x in (query_length, key_length))
    behind = ops.unsqueeze(queries, 1) - keys
    distance = ops.absolute(behind) if is_bidirectional else ops.maximum(behind, 0)
    # Half of the buckets hold one distance each, and the others ever longer runs of them.
    exact = each_way // 2
    ratio = ops.cast(ops.maximum(distance, exact), dtype=DType.FLOAT32) / exact
    far = ops.log(ratio) / math.log(max_distance / exact) * (each_way - exact)
    bucket = ops.minimum(
        ops.minimum(distance, exact) + ops.cast(far, dtype=DType.INT64), each_way - 1
    )
    if is_bidirectional:
        bucket = ops.select(behind < 0, bucket + each_way, bucket)
    by_head = ops.reshape(bias_table, shape=[1, count, buckets])  # It is stored column by column.
    return ops.gather(by_head, bucket, axis=2)


@rules.lower("com.microsoft::GatedRelativePositionBias")
def gated_relative_position_bias(
    query_layer: Value,
    query_bias: Value,
    rel_pos: Value,
    weight: Value,
    bias: Value,
    eco_a: Value,
    token_offset: Value | None = None,
    *,
    num_heads: int,
) -> Value:
    query = query_layer + query_bias
    if token_offset is not None:
        query = Packing.of_places(token_offset, query.shape[0]).padded(query)
    gates = ops.linear(heads.split_heads(query, num_heads), weight, bias)
    halves = ops.reshape(gates, shape=[*gates.shape[:3], 2, gates.shape[3] // 2])
    update, reset = ops.pieces(ops.sigmoid(ops.reduce_sum(halves, axes=[4])), 3, [1, 1])
    return (update * (reset * eco_a - 1) + 2) * rel_pos
