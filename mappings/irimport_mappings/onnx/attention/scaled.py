"""Scaled dot-product attention."""

import math

from irimport import (
    Dim,
    DType,
    InvalidModelError,
    NodeContext,
    OperandError,
    Subgraph,
    Value,
    dims,
    ops,
)
from irimport_mappings.onnx.attention import heads
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("Attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: bool,
    qk_matmul_output_mode: int,
    softcap: float,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softmax_precision: DType | None = None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: NodeContext,
) -> tuple[Value, Value, Value, Value | None]:
    if (past_key is None) != (past_value is None) or (past_key and nonpad_kv_seqlen):
        raise InvalidModelError("takes past_key and past_value together, or nonpad_kv_seqlen")
    if qk_matmul_output_mode not in range(4) or min(left_window_size, right_window_size) < -1:
        raise InvalidModelError("has qk_matmul_output_mode or a window size out of range")
    is_packed = q.rank == 3
    if is_packed:
        q = heads.split_heads(q, q_num_heads)
        k, v = (heads.split_heads(x, kv_num_heads) for x in (k, v))
    _expect_heads(q, k, v)
    present = heads.after(past_key, k), heads.after(past_value, v)
    queries, keys = q.shape[2], present[0].shape[2]

    mask = attn_mask and _for_all_keys(attn_mask, keys, q.dtype, may_be_short=node.version > 23)
    offset: Value | Dim = past_key.shape[2] if past_key else 0
    if nonpad_kv_seqlen is not None:
        lengths = heads.per_batch(nonpad_kv_seqlen)
        mask, offset = heads.combined(mask, ops.iota(size=keys) < lengths), lengths - queries
    left, right = left_window_size, 0 if is_causal else right_window_size

    q, k, scale = _prescaled(q, present[0], scale)
    v = ops.cast(present[1], dtype=q.dtype)
    shown = None
    # `ops.attention` takes the softmax in float32 at least.
    if node.wants(3) or softmax_precision not in (None, q.dtype, q.dtype.widened):
        mask = heads.combined(mask, heads.window(queries, keys, offset, left, right))
        stages = heads.attend_in_stages(
            q, k, v, mask, scale=scale, softcap=softcap, precision=softmax_precision
        )
        y, shown = stages.output, stages[qk_matmul_output_mode]
    else:
        if right != 0:
            mask = heads.combined(mask, heads.window(queries, keys, offset, left, right))
        y = heads.attend(
            q,
            k,
            v,
            mask,
            scale=scale,
            causal_offset=offset if right == 0 else None,
            left=left,
            softcap=softcap,
            zero_masked_rows=bool(mask) or left >= 0,
        )
    return heads.merge_heads(y) if is_packed else y, *present, shown


@rules.lower("ai.onnx.preview::FlexAttention")
def flex_attention(
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float | None = None,
    softmax_precision: DType | None = None,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
) -> Value:
    _expect_heads(q, k, v)
    precision = softmax_precision or q.dtype.widened
    q, k, scale = _prescaled(q, k, scale)
    if not (score_mod or prob_mod) and precision is q.dtype:
        return heads.attend(q, k, v, None, scale=scale)
    scores = _modified(score_mod, ops.cast(heads.products(q, k, scale), dtype=precision))
    weights = _modified(prob_mod, ops.softmax(scores, axis=-1))
    values = ops.repeat_heads(ops.cast(v, dtype=precision), q.shape[1])
    return ops.cast(weights @ values, dtype=v.dtype)


def _expect_heads(*operands: Value) -> None:
    for x in operands:
        if x.rank != 4:
            raise OperandError(f"{x.type} is not [batch, heads, sequence, size]")


def _modified(modifier: Subgraph | None, x: Value) -> Value:
    results = modifier(x) if modifier else (x,)
    if len(results) != 1 or results[0].dtype is not x.dtype:
        raise InvalidModelError(f"a modifier must give one tensor of {x.dtype}")
    return ops.reshape(results[0], shape=x.shape)


def _prescaled(q: Value, k: Value, scale: float | None) -> tuple[Value, Value, float]:
    """Queries and keys each take the root of the scale. Only in float16 does that show."""
    q, scale = heads.default_scale(q, scale)
    if q.dtype is not DType.FLOAT16 or scale <= 0 or scale == 1:
        return q, k, scale
    return q * math.sqrt(scale), k * math.sqrt(scale), 1.0


def _for_all_keys(mask: Value, keys: Dim, dtype: DType, *, may_be_short: bool) -> Value:
    """The mask as bool or `dtype`. From opset 24 on, it excludes the keys beyond its end."""
    is_flag = mask.dtype is DType.BOOL
    mask = mask if is_flag else ops.cast(mask, dtype=dtype)
    if not may_be_short or not mask.rank or mask.shape[-1] == keys:
        return mask
    missing = dims.maximum(keys - mask.shape[-1], 0)
    filler = ops.full([*mask.shape[:-1], missing], False if is_flag else -math.inf, mask.dtype)
    return ops.reshape(ops.concat(mask, filler, axis=-1), shape=[*mask.shape[:-1], keys])
