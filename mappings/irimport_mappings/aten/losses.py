"""The losses that models compute when they are given labels. Any other is decomposed."""

from irimport import DType, RuleSet, Value, ops
from irimport_mappings.aten.axes import along
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import floats

rules = RuleSet("pt2")

_NONE, _MEAN = 0, 1


def _reduced(losses: Value, reduction: int, weights: Value | None = None) -> Value:
    if reduction == _NONE:
        return losses
    total = ops.reduce_sum(losses, axes=range(losses.rank))
    if reduction != _MEAN:
        return total
    return total / (
        losses.size if weights is None else ops.reduce_sum(weights, axes=range(weights.rank))
    )


@lower(rules, "mse_loss")
@ops.widened
def mse_loss(x: Value, target: Value, *, reduction: int) -> Value:
    gap = ops.sub(*floats(x, target))
    return _reduced(gap * gap, reduction)


@lower(rules, "l1_loss")
@ops.widened
def l1_loss(x: Value, target: Value, *, reduction: int) -> Value:
    return _reduced(ops.absolute(ops.sub(*floats(x, target))), reduction)


@lower(rules, "nll_loss nll_loss2d nll_loss_nd")
@ops.widened
def nll_loss(
    logs: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: int,
    ignore_index: int,
    label_smoothing: float = 0.0,
) -> Value:
    axis = int(logs.rank > 1)
    target = ops.cast(target if axis else ops.reshape(target, shape=()), dtype=DType.INT64)
    counts = ~ops.equal(target, ignore_index)
    labels = ops.select(counts, target, 0)
    shares = ops.select(
        counts, ops.gather(weight, labels, axis=0) if weight else ops.constant(1, logs.dtype), 0
    )
    losses = (
        -ops.squeeze(ops.gather_along(logs, ops.unsqueeze(labels, axis), axis=axis), axis) * shares
    )
    if label_smoothing:
        spread = ops.reduce_mean(
            logs * along(weight, axis, logs.rank) if weight else logs, axes=[axis]
        )
        losses = losses * (1 - label_smoothing) - spread * label_smoothing
    return _reduced(ops.select(counts, losses, 0), reduction, shares)


@lower(rules, "cross_entropy_loss")
@ops.widened
def cross_entropy(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: int,
    ignore_index: int,
    label_smoothing: float,
) -> Value:
    """The target holds the numbers of classes, or the probability of each."""
    logs = ops.log_softmax(x, axis=(axis := int(x.rank > 1)))
    if not target.dtype.is_float:
        how = {"reduction": reduction, "ignore_index": ignore_index}
        return nll_loss(logs, target, weight, label_smoothing=label_smoothing, **how)
    chances = target * (1 - label_smoothing) + label_smoothing / ops.as_value(
        x.shape[axis], x.dtype
    )
    terms = logs * chances * along(weight, axis, x.rank) if weight else logs * chances
    return _reduced(-ops.reduce_sum(terms, axes=[axis]), reduction)
