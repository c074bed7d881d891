"""Normalization."""

from collections.abc import Sequence

from irimport import DType, InvalidModelError, NodeContext, Value, dims, ops
from irimport_mappings.family import new_family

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
    dtype = _widest(*operands).widened if training_mode else _widest(*operands)
    data, *vectors = (ops.cast(operand, dtype=dtype) for operand in operands)
    if x.rank == 1 or (not spatial and scale.rank > 1):  # Each activation is a channel.
        channels = dims.product(x.shape[1:])
        data = ops.reshape(data, shape=(x.shape[0], channels))
        vectors = [ops.reshape(vector, shape=[channels]) for vector in vectors]
    gain, bias, mean, variance = vectors
    statistics = []
    if training_mode:
        mean, variance = current = _moments(data, [0, *range(2, data.rank)], keep=False)
        pairs = zip(vectors[2:], current, strict=True)
        statistics = [*(old * momentum + new * (1 - momentum) for old, new in pairs), *current]
    y = ops.batch_norm(data, gain, bias, mean, variance, epsilon=epsilon)
    return [
        ops.cast(ops.reshape(y, shape=x.shape), dtype=x.dtype),
        *(
            ops.cast(ops.reshape(vector, shape=input_mean.shape), dtype=input_mean.dtype)
            for vector in statistics
        ),
    ][: node.output_count]
