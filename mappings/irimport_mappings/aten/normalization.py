"""Normalizations. Weights may be float32 where the input is a narrower float."""

from collections.abc import Callable, Sequence

import numpy as np

from irimport import Dim, DType, NodeContext, RuleSet, Value, dims, ops
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.reductions import norm_of, var_mean

rules = RuleSet("pt2")

Optional = Value | None


def _in_type_of_weights(
    op: Callable[..., Value], x: Value, *weights: Optional, **params: object
) -> Value:
    dtype = max((each.dtype for each in (x, *weights) if each), key=lambda each: each.bits)
    operands = (each and ops.cast(each, dtype=dtype) for each in (x, *weights))
    return ops.cast(op(*operands, **params), dtype=x.dtype)


def _statistics(x: Value, axes: Sequence[int], eps: float, like: Value) -> list[Value]:
    """The mean and the reciprocal deviation, which the `native_` operators return too."""
    variance, mean = var_mean(
        ops.cast(x, dtype=x.dtype.widened), dim=axes, correction=0, keepdim=True
    )
    return [ops.cast(each, dtype=like.dtype) for each in (mean, 1 / ops.sqrt(variance + eps))]


@lower(rules, "layer_norm native_layer_norm")
def layer_norm(
    x: Value,
    weight: Optional = None,
    bias: Optional = None,
    *,
    node: NodeContext,
    normalized_shape: Sequence[Dim],
    eps: float,
) -> list[Value]:
    axis = x.rank - len(normalized_shape)
    y = _in_type_of_weights(ops.layer_norm, x, weight, bias, axis=axis, epsilon=eps)
    if not (node.wants(1) or node.wants(2)):
        return [y]
    return [y, *_statistics(x, range(axis, x.rank), eps, weight or x)]


@lower(rules, "rms_norm")
def rms_norm(
    x: Value, weight: Optional = None, *, normalized_shape: Sequence[Dim], eps: float | None = None
) -> Value:
    epsilon = float(np.finfo(x.dtype.widened.numpy).eps) if eps is None else eps
    axis = x.rank - len(normalized_shape)
    return _in_type_of_weights(ops.rms_norm, x, weight, axis=axis, epsilon=epsilon)


@lower(rules, "group_norm")
def group_norm(
    x: Value, weight: Optional = None, bias: Optional = None, *, num_groups: int, eps: float
) -> Value:
    images = x if x.rank > 2 else ops.unsqueeze(x, 2)
    y = _in_type_of_weights(ops.group_norm, images, weight, bias, groups=num_groups, epsilon=eps)
    return ops.reshape(y, shape=x.shape)


@lower(rules, "native_group_norm", ignore=["N", "C", "HxW"])
def native_group_norm(
    x: Value, weight: Optional = None, bias: Optional = None, *, group: int, eps: float
) -> list[Value]:
    rows = ops.reshape(x, shape=[x.shape[0], group, dims.product(x.shape[1:]) // group])
    statistics = (ops.squeeze(each, 2) for each in _statistics(rows, [2], eps, weight or x))
    return [group_norm(x, weight, bias, num_groups=group, eps=eps), *statistics]


@lower(rules, "instance_norm")
def instance_norm(
    x: Value,
    weight: Optional = None,
    bias: Optional = None,
    mean: Optional = None,
    variance: Optional = None,
    *,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Value:
    if use_input_stats:
        return _in_type_of_weights(ops.instance_norm, x, weight, bias, epsilon=eps)
    return _by_channel(ops.batch_norm, x, [weight, bias, mean, variance], momentum, eps)


def _by_channel(
    op: Callable[..., Value], x: Value, vectors: Sequence[Optional], momentum: float, eps: float
) -> Value:
    """PyTorch's momentum is the share of the new statistics, and the core's that of the old."""
    pairs = zip(vectors, (1, 0, 0, 1), strict=True)
    filled = (each or ops.full(x.shape[1:2], neutral, x.dtype) for each, neutral in pairs)
    return _in_type_of_weights(op, x, *filled, epsilon=eps, momentum=1 - momentum)


@lower(rules, "batch_norm native_batch_norm _native_batch_norm_legit _batch_norm_no_update")
@lower(rules, "_native_batch_norm_legit.no_stats _native_batch_norm_legit_no_training")
@lower(rules, "_native_batch_norm_legit_functional")
def batch_norm(
    x: Value,
    weight: Optional = None,
    bias: Optional = None,
    mean: Optional = None,
    variance: Optional = None,
    *,
    node: NodeContext,
    training: bool = False,
    momentum: float,
    eps: float,
) -> list[Optional]:
    """After the batch's own statistics, the functional form returns the new running ones."""
    op = ops.batch_norm_training if training else ops.batch_norm
    y = _by_channel(op, x, [weight, bias, mean, variance], momentum, eps)
    like = weight or mean or x
    if not training:
        nothing = ops.full([0], 0, like.dtype)
        is_functional = node.output_count == 5
        return [
            y,
            nothing,
            nothing,
            mean if is_functional else ops.full([0], 0, DType.UINT8),
            variance,
        ]
    axes = [0, *range(2, x.rank)]
    own = [ops.reshape(each, shape=x.shape[1:2]) for each in _statistics(x, axes, eps, like)]
    if mean is None or variance is None:
        return [y, *own]
    new = reversed(var_mean(ops.cast(x, dtype=mean.dtype), dim=axes))
    pairs = zip((mean, variance), new, strict=True)
    return [y, *own, *(old * (1 - momentum) + each * momentum for old, each in pairs)]


@lower(rules, "_weight_norm _weight_norm_interface")
def weight_norm(direction: Value, magnitude: Value, *, dim: int) -> list[Value]:
    axes = [axis for axis in range(direction.rank) if axis != dim]
    norm = norm_of(direction, 2, axes, keep=dim != -1)
    return [direction * (magnitude / norm), norm]
