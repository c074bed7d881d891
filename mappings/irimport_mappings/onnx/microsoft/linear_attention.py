"""Linear attention and its gates, as genai's builder writes them for Qwen3.5 and its kin."""

from typing import Literal

from irimport import DType, InvalidModelError, OperandError, Value, ops
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.attention.linear import UpdateRule, expect_gates, recurrence
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.microsoft.packed_attention import Packing
from irimport_mappings.onnx.microsoft.refusals import refuse

rules = new_family()


@rules.lower("com.microsoft::LinearAttention", ignore=["chunk_size"])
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
    scale: float = 0.0,
    update_rule: UpdateRule = "gated_delta",
    state_window: int = 0,
) -> tuple[Value, Value]:
    decay, beta = (
        decay if "gated" in update_rule else None,
        beta if "delta" in update_rule else None,
    )
    expect_gates(update_rule, decay, beta)
    q = heads.split_heads(query, q_num_heads)
    if past_state and state_window:
        past_state = ops.squeeze(ops.narrow(past_state, 0, state_window - 1, 1), 0)
    y, state, *trajectory = recurrence(
        q,
        heads.split_heads(key, key.shape[-1] // q.shape[3]),
        heads.split_heads(value, kv_num_heads),
        past_state,
        decay and heads.split_heads(decay, kv_num_heads),
        beta and heads.split_heads(beta, beta.shape[-1]),
        scale=scale,
        keeps_states=state_window > 0,
    )
    if state_window:  # The last states, with zeros before them if there are too few tokens.
        zeros = ops.full([state_window, *state.shape], 0, state.dtype)
        states = ops.concat(zeros, ops.move_axis(trajectory[0], 1, 0), axis=0)
        state = ops.narrow(states, 0, q.shape[2], state_window)
    return heads.merge_heads(y), ops.cast(state, dtype=(past_state or query).dtype)


@rules.lower("com.microsoft::LinearAttentionGate")
def linear_attention_gate(
    a: Value, dt_bias: Value, decay_scale: Value, b: Value | None = None
) -> tuple[Value, Value | None]:
    decay = decay_scale * ops.softplus(_wide(a) + dt_bias)
    return ops.cast(decay, dtype=a.dtype), b and ops.sigmoid(b)


@rules.lower("com.microsoft::GatedDeltaNet", ignore=["chunk_size"])
def gated_delta_net(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    cu_seqlens: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
    initial_state: Value | None = None,
    a_log: Value | None = None,
    dt_bias: Value | None = None,
    capture_count: Value | None = None,
    state_update_active: Value | None = None,
    *,
    scale: float = 0.0,
    update_rule: UpdateRule = "gated_delta",
    gate_activation: Literal["none", "softplus", "qwen", "sigmoid", "kda"] = "none",
    gate_lower_bound: float = -5.0,
    beta_activation: Literal["none", "sigmoid"] = "none",
    qk_l2_norm: bool = False,
    state_update_capacity: int = 0,
) -> tuple[Value, Value]:
    refuse(state_update_capacity=state_update_capacity or capture_count or state_update_active)
    expect_gates(update_rule, decay, beta)
    q, k, v = map(_wide, _in_heads(query, key, value, initial_state))
    is_bounded = gate_activation in ("sigmoid", "kda")
    if qk_l2_norm:
        epsilon = 1e-6 if is_bounded else 1e-12  # As onnxruntime has it; its schema names none.
        q, k = (x / ops.sqrt(ops.reduce_sum(x * x, axes=[-1], keep=True) + epsilon) for x in (q, k))
    if decay is not None:
        decay = _wide(decay if decay.rank == v.rank else ops.unsqueeze(decay, -1))
        if gate_activation != "none":
            decay = _activated(decay, a_log, dt_bias, gate_lower_bound if is_bounded else None)
    if beta is not None:
        beta = _wide(ops.unsqueeze(beta, -1))
        beta = ops.sigmoid(beta) if beta_activation == "sigmoid" else beta

    if cu_seqlens is not None:  # A token of zeros leaves the state as it is.
        places = Packing.of_offsets(cu_seqlens, v.shape[0])
    elif v.rank == 3 and initial_state is None:
        raise InvalidModelError("needs cu_seqlens or initial_state to tell the batch")
    else:
        places, batch = None, (initial_state or v).shape[0]
        tokens = v.shape[:2] if v.rank == 4 else (batch, v.shape[0] // batch)

    def by_head(x: Value) -> Value:
        x = places.padded(x) if places else ops.reshape(x, shape=[*tokens, *x.shape[-2:]])
        return ops.move_axis(x, 1, 2)

    y, state = recurrence(
        by_head(q),
        by_head(k),
        by_head(v),
        initial_state and ops.move_axis(initial_state, 2, 3),
        decay and by_head(decay),
        beta and by_head(beta),
        scale=scale,
    )
    y = ops.cast(ops.move_axis(y, 1, 2), dtype=query.dtype)
    return places.packed(y) if places else ops.reshape(y, shape=v.shape), ops.move_axis(state, 2, 3)


def _wide(x: Value) -> Value:
    return ops.cast(x, dtype=DType.FLOAT32)


def _in_heads(
    query: Value, key: Value | None, value: Value | None, state: Value | None
) -> list[Value]:
    """Queries, keys and values as [..., heads, size]. If packed, the state tells the sizes."""
    if key and value:
        if not query.rank == key.rank == value.rank or query.rank not in (3, 4):
            raise OperandError(
                f"{query.type} is not [tokens, heads, size], with or without a batch"
            )
        return [query, key, value]
    if key or value or state is None:
        raise InvalidModelError("takes key and value together, or else initial_state")
    _, count, width, size = state.shape
    shared = (query.shape[-1] - count * width) // (2 * size)
    shapes = [(shared, size), (shared, size), (count, width)]
    widths = [own * each for own, each in shapes]
    ops.require_equal(sum(widths), query.shape[-1], "the packed input does not fit the state")
    parts = zip(ops.pieces(query, -1, widths), shapes, strict=True)
    return [ops.reshape(x, shape=[*x.shape[:-1], *shape]) for x, shape in parts]


def _activated(decay: Value, a_log: Value | None, bias: Value | None, bound: float | None) -> Value:
    if a_log is None or bias is None:
        raise InvalidModelError("gate_activation needs a_log and dt_bias")
    rate = ops.unsqueeze(ops.exp(a_log), 1)
    shifted = decay + ops.reshape(bias, shape=[a_log.size, bias.size // a_log.size])
    return -rate * ops.softplus(shifted) if bound is None else ops.sigmoid(rate * shifted) * bound
