"""Classification losses."""

from typing import Literal, TypeAlias

from irimport import DType, OperandError, Value, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

Reduction: TypeAlias = Literal["none", "sum", "mean"]


@rules.lower("NegativeLogLikelihoodLoss")
@ops.widened
def negative_log_likelihood(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> Value:
    if x.rank < 2 or target.rank != x.rank - 1:
        raise OperandError(f"the labels {target.type} do not fit the scores {x.type}")
    for have, want in zip(target.shape, (x.shape[0], *x.shape[2:]), strict=True):
        ops.require_equal(have, want, "there must be one label for each sample")
    labels = ops.cast(target, dtype=DType.INT64)
    ignored = None if ignore_index is None else ops.equal(labels, ignore_index)

    def masked(values: Value) -> Value:
        return ops.select(ignored, 0, values) if ignored else values

    labels = masked(labels)
    ops.require(labels >= 0, "a label is negative")
    losses = -ops.squeeze(ops.gather_along(x, ops.unsqueeze(labels, 1), axis=1), 1)
    if weight is None:
        weights = ops.full(labels.shape, 1, x.dtype)
    else:
        weights = ops.gather(ops.reshape(weight, shape=[x.shape[1]]), labels, axis=0)
        losses = losses * weights
    if reduction == "none":
        return masked(losses)
    axes = range(labels.rank)
    total = ops.reduce_sum(masked(losses), axes=axes)
    return total if reduction == "sum" else total / ops.reduce_sum(masked(weights), axes=axes)


@rules.lower("SoftmaxCrossEntropyLoss")
@ops.widened
def softmax_cross_entropy(
    scores: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    reduction: Reduction,
    ignore_index: int | None = None,
) -> tuple[Value, Value]:
    log_probabilities = ops.log_softmax(scores, axis=1)
    loss = negative_log_likelihood(
        log_probabilities, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, log_probabilities
