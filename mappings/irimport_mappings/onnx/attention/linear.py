"""Linear attention, a recurrence whose state is a matrix for each head."""

from typing import Literal

from irimport import DType, InvalidModelError, NodeContext, Value, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("LinearAttention", ignore=["chunk_size"])
def linear_attention(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    scale: float,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"],
    node: NodeContext,
) -> list[Value]:
    if ("gated" in update_rule) != bool(decay) or ("delta" in update_rule) != bool(beta):
        raise InvalidModelError(f"decay and beta do not fit the update rule {update_rule}")
    if v_num_heads and q_num_heads != kv_num_heads:
        raise InvalidModelError("with v_num_heads, q_num_heads and kv_num_heads must be equal")
    count = v_num_heads or kv_num_heads
    batch, length, _ = query.shape

    def by_head(x: Value, own: int) -> Value:
        return heads.split_heads(ops.cast(x, dtype=DType.FLOAT32), own)

    q = heads.repeat_heads(by_head(query, q_num_heads), v_num_heads or q_num_heads)
    q, factor = heads.default_scale(q, scale or None)
    k, v = heads.repeat_heads(by_head(key, kv_num_heads), count), by_head(value, count)
    retention = decay and ops.exp(by_head(decay, count))
    rate = beta and ops.move_axis(ops.unsqueeze(ops.cast(beta, dtype=DType.FLOAT32), 3), 1, 2)
    shape = [batch, count, k.shape[3], v.shape[3]]

    def step(index: Value, state: Value) -> list[Value]:
        def row(x: Value) -> Value:
            return ops.unsqueeze(ops.gather(x, index, axis=2), 2)

        if retention is not None:
            state = state * ops.move_axis(row(retention), 2, 3)
        k_row = row(k)
        update = row(v) if rate is None else row(rate) * (row(v) - k_row @ state)
        state = ops.reshape(state + ops.move_axis(k_row, 2, 3) * update, shape=shape)
        # The query heads that share a state are the rows of one matrix.
        readers = ops.reshape(row(q), shape=[batch, count, q.shape[1] // count, k.shape[3]])
        output = ops.reshape(readers @ state, shape=[batch, q.shape[1] * v.shape[3]])
        return [state, output, *([state] if node.wants(2) else [])]

    first = ops.full(shape, 0, DType.FLOAT32)
    if past_state is not None:
        for have, want in zip(past_state.shape, shape, strict=True):
            ops.require_equal(have, want, "the past state has the wrong shape")
        first = ops.reshape(ops.cast(past_state, dtype=DType.FLOAT32), shape=shape)
    last, outputs, *trajectory = ops.loop(length, [first], step)
    states = [last, *(ops.move_axis(stacked, 0, 1) for stacked in trajectory)]
    return [
        ops.cast(ops.move_axis(outputs, 0, 1) * factor, dtype=query.dtype),
        *(ops.cast(state, dtype=(past_state or query).dtype) for state in states),
    ]
