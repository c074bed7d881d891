"""Activations, fused with the bias, the gate or the product beside them."""

import math
from collections.abc import Sequence
from typing import Literal

from irimport import NodeContext, OperandError, Value, dims, ops
from irimport_mappings.onnx import random
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("com.microsoft::Gelu", to=ops.gelu)


@rules.lower("com.microsoft::BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return ops.gelu(x + bias)


@rules.lower("com.microsoft::FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(x + bias if bias else x, approximate=True)


@rules.lower("com.microsoft::QuickGelu")
@ops.widened
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@rules.lower("com.microsoft::GemmFastGelu")
def gemm_fast_gelu(x: Value, w: Value, bias: Value | None = None) -> Value:
    return fast_gelu(x @ w, bias)


@rules.lower("com.microsoft::ScaledSiLU")
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    wide = ops.cast(x, dtype=x.dtype.widened)
    factor = ops.cast(ops.reshape(scale, shape=()), dtype=wide.dtype) if scale else alpha
    scaled = ops.cast(wide * factor, dtype=x.dtype)
    return scaled * ops.sigmoid(scaled)


@rules.lower("com.microsoft::SwiGLU")
def gated_swish(
    gate: Value,
    up: Value | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    limit: float = 0.0,
    round_activation: bool = False,
) -> Value:
    if up is None:
        gate, up = ops.split(gate, axis=-1, sizes=[gate.shape[-1] // 2] * 2)
    bound = limit if limit > 0 else math.inf
    return clamped_swiglu(
        gate, up, alpha=activation_alpha, beta=activation_beta, limit=bound, rounds=round_activation
    )


def clamped_swiglu(
    gate: Value,
    up: Value,
    *,
    alpha: float,
    beta: float,
    limit: float,
    limits_after: bool = False,
    rounds: bool = False,
) -> Value:
    """`swish(gate) * (up + beta)`. The gate is limited before the swish, or else after it."""
    dtype, (low, high) = gate.dtype, (None, None) if limit == math.inf else (-limit, limit)
    gate, up = (ops.cast(half, dtype=dtype.widened) for half in (gate, up))
    gate = quick_gelu(gate if limits_after else ops.clip(gate, None, high), alpha=alpha)
    gate = ops.clip(gate, None, high) if limits_after else gate
    gate = ops.cast(ops.cast(gate, dtype=dtype), dtype=up.dtype) if rounds else gate
    up = ops.clip(up, low, high)
    return ops.cast(gate * (up + beta if beta else up), dtype=dtype)


@rules.lower("com.microsoft::GatedAdd")
def gated_add(x: Value, y: Value, gate: Value, gate_weight: Value | None = None) -> Value:
    return x + y * (ops.sigmoid(gate @ gate_weight) if gate_weight else gate)


@rules.lower("com.microsoft::GatedRMSNorm")
def gated_rms_norm(
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: Literal["silu", "swish", "sigmoid"] = "silu",
    epsilon: float = 1e-5,
) -> Value:
    """Each run of the last axis that is as long as the scale is normalized by itself."""
    wide, scale, gate = (ops.cast(v, dtype=x.dtype.widened) for v in (x, scale, gate))
    runs = ops.reshape(wide, shape=(*x.shape[:-1], x.shape[-1] // scale.size, scale.size))
    y = ops.reshape(ops.rms_norm(runs, scale, axis=-1, epsilon=epsilon), shape=x.shape)
    return ops.cast(y * (ops.sigmoid if activation == "sigmoid" else ops.silu)(gate), dtype=x.dtype)


@rules.lower("com.microsoft::BiasSoftmax")
@ops.widened
def bias_softmax(x: Value, bias: Value, *, is_inner_broadcast: bool, axis: int = 1) -> Value:
    """The axes from `axis` on make a row. Rows share a bias with their neighbours, or in turn."""
    axis = ops.normalize_axis(axis, x.rank)
    count, length = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
    if bias.rank < x.rank - axis:
        raise OperandError(f"the bias {bias.type} does not cover the rows of {x.type}")
    distinct = dims.product(bias.shape[: bias.rank - (x.rank - axis)])
    repeats = count // dims.maximum(distinct, 1)
    rows, biases = (
        (distinct, times, length) if is_inner_broadcast else (times, distinct, length)
        for times in (repeats, 1)
    )
    total = ops.reshape(x, shape=rows) + ops.reshape(bias, shape=biases)
    return ops.reshape(ops.softmax(total, axis=2), shape=x.shape)


@rules.lower("com.microsoft::BiasDropout")
def bias_dropout(
    x: Value,
    bias: Value,
    residual: Value | None = None,
    ratio: Value | None = None,
    training_mode: Value | None = None,
    *,
    node: NodeContext,
    seed: int | None = None,
) -> Sequence[Value]:
    y, *mask = random.dropout(x + bias, ratio, training_mode, node=node, seed=seed)
    return [y + residual if residual else y, *mask]
