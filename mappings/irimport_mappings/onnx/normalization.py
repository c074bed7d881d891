"""Normalization."""

import math
from collections.abc import Sequence

from irimport import DType, InvalidModelError, NodeContext, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


def _moments(x: Value, axes: Sequence[int], *, keep: bool) -> tuple[Value, Value]:
    """The mean and the population variance."""
    mean = ops.reduce_mean(x, axes=axes, keep=True)
    centred = x - mean
    variance = ops.reduce_mean(centred * centred, axes=axes, keep=keep)
    return ops.reshape(mean, shape=variance.shape), variance


def _widest(*values: Value) -> DType:
    """The type of `values` if they share one, else a float type that holds them all."""
    dtypes = {value.dtype for value in values}
    if len(dtypes) == 1:
        return values[0].dtype
    return DType.FLOAT64 if DType.FLOAT64 in dtypes else DType.FLOAT32


@rules.lower("BatchNormalization")
def batch_normalization(
    x: Value,
    scale: Value,
    b: Value,
    input_mean: Value,
    input_var: Value,
    *,
    node: NodeContext,
    epsilon: float,
    momentum: float,
    is_test: bool | None = None,
    spatial: bool = True,
    training_mode: bool | None = None,
) -> list[Value]:
    wants_statistics = any(node.wants(index) for index in range(1, node.output_count))
    if training_mode is None:  # Versions 7 and 9 tell the mode by the number of outputs alone.
        training_mode = wants_statistics if is_test is None else not is_test
    if wants_statistics and not training_mode:
        raise InvalidModelError("has outputs that only exist in training mode")
    operands = [x, scale, b, input_mean, input_var]
    dtype = _widest(*operands)
    data, *vectors = (ops.cast(operand, dtype=dtype) for operand in operands)
    if x.rank == 1 or (not spatial and scale.rank > 1):  # Each activation is a channel.
        channels = dims.product(x.shape[1:])
        data = ops.reshape(data, shape=(x.shape[0], channels))
        vectors = [ops.reshape(vector, shape=[channels]) for vector in vectors]
    statistics = []
    if wants_statistics:
        wide, *running = (ops.cast(v, dtype=dtype.widened) for v in (data, *vectors[2:]))
        current = _moments(wide, [0, *range(2, data.rank)], keep=False)
        pairs = zip(running, current, strict=True)
        statistics = [*(old * momentum + new * (1 - momentum) for old, new in pairs), *current]
    normalize = ops.batch_norm_training if training_mode else ops.batch_norm
    y = normalize(data, *vectors, epsilon=epsilon, momentum=momentum)
    return [
        ops.cast(ops.reshape(y, shape=x.shape), dtype=x.dtype),
        *(
            ops.cast(ops.reshape(vector, shape=input_mean.shape), dtype=input_mean.dtype)
            for vector in statistics
        ),
    ][: node.output_count]


def _stashed(x: Value, stash_type: DType) -> Value:
    """`x` in a type that the core ops normalize in the precision of `stash_type` or better."""
    if not stash_type.is_float:
        raise InvalidModelError(f"stash_type is {stash_type}, which is not a float type")
    return ops.cast(x, dtype=stash_type) if stash_type is DType.FLOAT64 else x


def _trailing(operand: Value | None, x: Value, axis: int) -> Value | None:
    """A scale or a bias as the core ops take it, if it has the type of `x` and fits from `axis`."""
    if operand is None or operand.dtype is not x.dtype or operand.rank > x.rank:
        return None
    extra = max(operand.rank - (x.rank - axis), 0)
    fits = all(size == 1 for size in operand.shape[:extra])
    return ops.reshape(operand, shape=operand.shape[extra:]) if fits else None


def _affine(x: Value, scale: Value, bias: Value | None) -> Value:
    """`x * scale + bias` in the type of `scale`. Broadcasting must not enlarge `x`."""
    y = ops.cast(x, dtype=scale.dtype) * scale
    return ops.reshape(y if bias is None else y + bias, shape=x.shape)


@rules.lower("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    b: Value | None = None,
    *,
    node: NodeContext,
    axis: int,
    epsilon: float,
    stash_type: DType,
) -> list[Value]:
    x, axis = _stashed(x, stash_type), ops.normalize_axis(axis, x.rank)
    gain, bias = _trailing(scale, x, axis), _trailing(b, x, axis)
    if gain is not None and (bias is None) == (b is None):
        y = ops.layer_norm(x, gain, bias, axis=axis, epsilon=epsilon)
    else:
        y = _affine(ops.layer_norm(x, axis=axis, epsilon=epsilon), scale, b)
    if not (node.wants(1) or node.wants(2)):
        return [y]
    mean, variance = _moments(ops.cast(x, dtype=x.dtype.widened), range(axis, x.rank), keep=True)
    statistics = (mean, 1 / ops.sqrt(variance + epsilon))
    return [y, *(ops.cast(value, dtype=stash_type) for value in statistics)]


@rules.lower("RMSNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int, epsilon: float, stash_type: DType
) -> Value:
    x = _stashed(x, stash_type)
    x = ops.cast(x, dtype=_widest(x, scale))
    gain = _trailing(scale, x, ops.normalize_axis(axis, x.rank))
    y = ops.rms_norm(x, gain, axis=axis, epsilon=epsilon)
    return _affine(y, scale, None) if gain is None else y


@rules.lower("InstanceNormalization")
def instance_normalization(x: Value, scale: Value, b: Value, *, epsilon: float) -> Value:
    return ops.instance_norm(x, scale, b, epsilon=epsilon)


@rules.lower("GroupNormalization", until=20)
def group_normalization_scaled_by_group(
    x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int
) -> Value:
    vectors = (ops.reshape(vector, shape=[num_groups]) for vector in (scale, bias))
    return ops.group_norm(x, *vectors, groups=num_groups, epsilon=epsilon)


@rules.lower("GroupNormalization", since=21)
def group_normalization(
    x: Value, scale: Value, bias: Value, *, epsilon: float, num_groups: int, stash_type: DType
) -> Value:
    vectors = (ops.reshape(vector, shape=x.shape[1:2]) for vector in (scale, bias))
    operands = (_stashed(operand, stash_type) for operand in (x, *vectors))
    return ops.cast(ops.group_norm(*operands, groups=num_groups, epsilon=epsilon), dtype=x.dtype)


@rules.lower("LpNormalization")
@ops.widened
def lp_normalization(x: Value, *, axis: int, p: int) -> Value:
    if p not in (1, 2):
        raise InvalidModelError(f"p is {p}, but must be 1 or 2")
    total = ops.reduce_sum(ops.absolute(x) if p == 1 else x * x, axes=[axis], keep=True)
    norm = total if p == 1 else ops.sqrt(total)
    return x / ops.select(ops.equal(norm, 0), math.inf, norm)


@rules.lower("MeanVarianceNormalization")
@ops.widened
def mean_variance_normalization(x: Value, *, axes: Sequence[int], epsilon: float = 1e-9) -> Value:
    mean, variance = _moments(x, axes or range(x.rank), keep=True)
    return (x - mean) / (ops.sqrt(variance) + epsilon)


@rules.lower("LRN")
def local_response_normalization(
    x: Value, *, alpha: float, beta: float, bias: float, size: int
) -> Value:
    return ops.local_response_norm(x, size=size, alpha=alpha, beta=beta, bias=bias)
