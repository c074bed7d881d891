"""Linear attention, a recurrence whose state is a matrix for each head."""

from typing import Literal

from irimport import DType, InvalidModelError, NodeContext, Value, dims, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family

rules = new_family()

UpdateRule = Literal["linear", "gated", "delta", "gated_delta"]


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
    update_rule: UpdateRule,
    node: NodeContext,
) -> list[Value]:
    if v_num_heads and q_num_heads != kv_num_heads:
        raise InvalidModelError("with v_num_heads, q_num_heads and kv_num_heads must be equal")
    expect_gates(update_rule, decay, beta)
    count = v_num_heads or kv_num_heads
    y, *states = recurrence(
        heads.split_heads(query, q_num_heads),
        heads.split_heads(key, kv_num_heads),
        heads.split_heads(value, count),
        past_state,
        decay and heads.split_heads(decay, count),
        beta and heads.split_heads(beta, beta.shape[-1]),
        scale=scale,
        keeps_states=node.wants(2),
    )
    return [heads.merge_heads(y), *(ops.cast(x, dtype=(past_state or query).dtype) for x in states)]


def expect_gates(update_rule: UpdateRule, decay: Value | None, beta: Value | None) -> None:
    """Raise `InvalidModelError` unless the rule has the inputs that it needs, and no others."""
    if ("gated" in update_rule) != bool(decay) or ("delta" in update_rule) != bool(beta):
        raise InvalidModelError(f"decay and beta do not fit the update rule {update_rule}")


def recurrence(
    query: Value,
    key: Value,
    value: Value,
    past_state: Value | None,
    decay: Value | None,
    beta: Value | None,
    *,
    scale: float,
    keeps_states: bool = False,
) -> list[Value]:
    """The output and the last float32 state, of operands in heads. Each value head has a state.

    With `keeps_states` a third result holds the state after each token, along axis 1.
    """
    batch, count, length, width = value.shape
    q, k, v = (ops.cast(x, dtype=DType.FLOAT32) for x in (query, key, value))
    q, factor = heads.default_scale(
        ops.repeat_heads(q, dims.maximum(q.shape[1], count)), scale or None
    )
    k = ops.repeat_heads(k, count)
    retention = decay and ops.exp(ops.cast(decay, dtype=DType.FLOAT32))
    rate = beta and ops.cast(beta, dtype=DType.FLOAT32)
    shape = [batch, count, k.shape[3], width]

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
        output = ops.reshape(readers @ state, shape=[batch, q.shape[1], width])
        return [state, output, *([state] if keeps_states else [])]

    first = ops.full(shape, 0, DType.FLOAT32)
    if past_state is not None:
        for have, want in zip(past_state.shape, shape, strict=True):
            ops.require_equal(have, want, "the past state has the wrong shape")
        first = ops.reshape(ops.cast(past_state, dtype=DType.FLOAT32), shape=shape)
    last, outputs, *trajectory = ops.loop(length, [first], step)
    y = ops.cast(ops.move_axis(outputs, 0, 2) * factor, dtype=query.dtype)
    return [y, last, *(ops.move_axis(stacked, 0, 1) for stacked in trajectory)]
