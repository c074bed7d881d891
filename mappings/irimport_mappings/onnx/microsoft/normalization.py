"""Layer normalization, alone or fused with the sums before it."""

import functools

from irimport import DType, InvalidModelError, NodeContext, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

_Outputs = tuple[Value | None, ...]


@rules.lower("LayerNormalization", until=16, schemaless=True)
def early_layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = DType.FLOAT32,
    node: NodeContext,
) -> _Outputs:
    y = _normalized(x, scale, bias, axis, epsilon, centre=True)
    if node.output_count == 1:
        return (y,)
    return y, *_statistics(x, axis, epsilon, stash_type, centre=True)


@rules.lower("SimplifiedLayerNormalization", schemaless=True)
def simplified_layer_norm(
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = DType.FLOAT32,
    node: NodeContext,
) -> _Outputs:
    y = _normalized(x, scale, None, axis, epsilon, centre=False)
    return y, _statistics(x, axis, epsilon, stash_type, centre=False)[1] if node.wants(1) else None


@rules.lower("com.microsoft::SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    node: NodeContext,
) -> _Outputs:
    return _skip_norm(x, skip, bias, gamma, beta, epsilon, node, centre=True)


@rules.lower("com.microsoft::SkipSimplifiedLayerNormalization")
def skip_simplified_layer_norm(
    x: Value,
    skip: Value,
    gamma: Value,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    node: NodeContext,
) -> _Outputs:
    return _skip_norm(x, skip, bias, gamma, None, epsilon, node, centre=False)


# `mask_index_type` only tells shape inference whether the node has a second output.
@rules.lower("com.microsoft::EmbedLayerNormalization", ignore=["mask_index_type"])
def embed_layer_norm(
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> _Outputs:
    total = ops.gather(word_embedding, input_ids, axis=0)
    positions = position_ids or ops.iota(size=input_ids.shape[1])
    total = total + ops.gather(position_embedding, positions, axis=0)
    if segment_ids and segment_embedding:
        total = total + ops.gather(segment_embedding, segment_ids, axis=0)
    elif segment_ids or segment_embedding:
        raise InvalidModelError("takes segment_ids and segment_embedding together")
    y = ops.layer_norm(total, gamma, beta, axis=-1, epsilon=epsilon)
    return y, _token_counts(mask, input_ids), total


@rules.lower("com.microsoft::QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    word_zero_point: Value,
    position_zero_point: Value,
    segment_zero_point: Value | None,
    gamma_zero_point: Value,
    beta_zero_point: Value,
    *,
    epsilon: float = 1e-12,
) -> _Outputs:
    def rows(table: Value, indices: Value, scale: Value, zero_point: Value | None) -> Value:
        return ops.dequantize(ops.gather(table, indices, axis=0), scale, zero_point)

    total = rows(word_embedding, input_ids, word_scale, word_zero_point)
    positions = ops.iota(size=input_ids.shape[1])
    total = total + rows(position_embedding, positions, position_scale, position_zero_point)
    if segment_ids and segment_embedding and segment_scale:
        total = total + rows(segment_embedding, segment_ids, segment_scale, segment_zero_point)
    elif segment_ids or segment_embedding:
        raise InvalidModelError("takes segment_ids, segment_embedding and its scale together")
    gamma = ops.dequantize(gamma, gamma_scale, gamma_zero_point)
    beta = ops.dequantize(beta, beta_scale, beta_zero_point)
    y = ops.layer_norm(total, gamma, beta, axis=-1, epsilon=epsilon)
    return y, _token_counts(mask, input_ids)


def _token_counts(mask: Value | None, input_ids: Value) -> Value:
    """How many tokens of each item the mask keeps. Without a mask, onnxruntime gives 0."""
    if mask is None:
        return ops.full(input_ids.shape[:1], 0, DType.INT32)
    return ops.reduce_sum(ops.cast(ops.equal(mask, 1), dtype=DType.INT32), axes=[1])


def _skip_norm(
    x: Value,
    skip: Value,
    bias: Value | None,
    gamma: Value,
    beta: Value | None,
    epsilon: float,
    node: NodeContext,
    *,
    centre: bool,
) -> _Outputs:
    """A sum that float16 cannot hold is still normalized, so it is formed in float32."""
    terms = [ops.cast(term, dtype=x.dtype.widened) for term in (x, skip, bias) if term]
    total = functools.reduce(ops.add, terms)
    statistics: _Outputs = (None, None)
    if node.wants(1) or node.wants(2):
        statistics = _statistics(total, -1, epsilon, DType.FLOAT32, centre=centre)
    y = _normalized(total, gamma, beta, -1, epsilon, centre=centre)
    return y, *statistics, ops.cast(total, dtype=x.dtype)


def _normalized(
    x: Value, scale: Value, bias: Value | None, axis: int, epsilon: float, *, centre: bool
) -> Value:
    """The result has the type of the scale, which need not be that of `x`."""
    dtype = scale.dtype
    if x.dtype is not dtype:
        wide = DType.FLOAT64 if DType.FLOAT64 in (x.dtype, dtype) else DType.FLOAT32
        x, scale = ops.cast(x, dtype=wide), ops.cast(scale, dtype=wide)
        bias = bias and ops.cast(bias, dtype=wide)
    rank = x.rank - ops.normalize_axis(axis, x.rank)
    if max(scale.rank, bias.rank if bias else 0) > rank:  # They broadcast to the whole of `x`.
        y = (ops.layer_norm if centre else ops.rms_norm)(x, axis=axis, epsilon=epsilon) * scale
        return ops.cast(ops.reshape(y + bias if bias else y, shape=x.shape), dtype=dtype)
    if centre:
        return ops.cast(ops.layer_norm(x, scale, bias, axis=axis, epsilon=epsilon), dtype=dtype)
    return ops.cast(ops.rms_norm(x, scale, axis=axis, epsilon=epsilon), dtype=dtype)


def _statistics(x: Value, axis: int, epsilon: float, dtype: DType, *, centre: bool) -> _Outputs:
    """The mean that is taken off, and the factor that normalizes the rest."""
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    x = ops.cast(x, dtype=x.dtype.widened)
    mean = ops.reduce_mean(x, axes=axes, keep=True)
    mean = mean if centre else ops.full(mean.shape, 0, x.dtype)
    rest = x - mean
    factor = 1 / ops.sqrt(ops.reduce_mean(rest * rest, axes=axes, keep=True) + epsilon)
    return ops.cast(mean, dtype=dtype), ops.cast(factor, dtype=dtype)
