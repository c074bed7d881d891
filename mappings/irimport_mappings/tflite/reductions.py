"""Operators that reduce, accumulate or search along axes."""

from collections.abc import Callable, Sequence

from irimport import DType, NodeContext, RuleSet, UnsupportedError, Value, dims, ops
from irimport_mappings.common.axes import with_axes, with_axis
from irimport_mappings.common.search import coordinates_of, distinct
from irimport_mappings.tflite import quantized_values

rules = RuleSet("tflite")


def _reduction(
    op_type: str, reduce: Callable[[NodeContext, Value, Sequence[int], bool], Value]
) -> None:
    @rules.lower(op_type)
    def reduction(x: Value, axes: Value, *, node: NodeContext, keep_dims: bool) -> Value:
        """An axis may be named twice, and a scalar is reduced along none."""
        if x.rank == 0:
            return reduce(node, x, (), keep_dims)
        if (known := ops.as_ints(axes)) is not None:
            return reduce(
                node, x, sorted({ops.normalize_axis(a, x.rank) for a in known}), keep_dims
            )
        return with_axes(axes, x.rank, lambda chosen: reduce(node, x, chosen, keep_dims))


def _mean(node: NodeContext, x: Value, axes: Sequence[int], keep: bool) -> Value:
    if quantized_values.takes_codes(node):
        operands = *quantized_values.coded(node, 0, x), *quantized_values.coded_result(node)
        return ops.quantized_mean(*operands, axes=axes, keep=keep, rounding="fixed32")
    if x.dtype.is_float:
        return ops.reduce_mean(x, axes=axes, keep=keep)
    total = ops.reduce_sum(ops.cast(x, dtype=DType.INT64), axes=axes, keep=keep)
    return ops.cast(total / dims.maximum(dims.product(x.shape[a] for a in axes), 1), dtype=x.dtype)


def _sum(node: NodeContext, x: Value, axes: Sequence[int], keep: bool) -> Value:
    if not quantized_values.takes_codes(node):
        return ops.reduce_sum(x, axes=axes, keep=keep)
    total = ops.reduce_sum(quantized_values.centred(node, 0, x), axes=axes, keep=keep)
    return quantized_values.rescaled_result(node, total, quantized_values.ratio(node))


def _product(node: NodeContext, x: Value, axes: Sequence[int], keep: bool) -> Value:
    """Quantized values are rescaled, and so rounded, after each factor."""
    if not quantized_values.takes_codes(node):
        return ops.reduce_prod(x, axes=axes, keep=keep)
    count = dims.product(x.shape[axis] for axis in axes)
    if not isinstance(count, int) or count < 1:
        raise UnsupportedError("a product of quantized values needs a fixed number of factors")
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[a] if a in kept else 1 for a in range(x.rank) if keep or a in kept]
    steps = ops.transpose(
        ops.cast(quantized_values.centred(node, 0, x), dtype=DType.INT64), perm=[*axes, *kept]
    )
    factors = ops.reshape(steps, shape=[count, *shape])
    each = float(quantized_values.input_scale(node)[0]) / float(
        quantized_values.output_scale(node)[0]
    ) ** (1 / count)

    def step(index: Value, total: Value) -> list[Value]:
        total = quantized_values.rescaled(
            total * ops.gather(factors, index + 1, axis=0), each, rounding="fixed16"
        )
        return [ops.cast(total, dtype=DType.INT64)]

    (total,) = ops.loop(count - 1, [ops.gather(factors, ops.constant(0), axis=0)], step)
    return quantized_values.rescaled_result(node, total, each, rounding="fixed16")


_reduction("MEAN", _mean)
_reduction("SUM", _sum)
_reduction("REDUCE_PROD", _product)
for _name in ("REDUCE_MAX", "REDUCE_ANY"):
    _reduction(_name, lambda _, x, axes, keep: ops.reduce_max(x, axes=axes, keep=keep))
for _name in ("REDUCE_MIN", "REDUCE_ALL"):
    _reduction(_name, lambda _, x, axes, keep: ops.reduce_min(x, axes=axes, keep=keep))


def _position_of_extreme(op_type: str, find: Callable[..., Value]) -> None:
    @rules.lower(op_type)
    def position_of_extreme(x: Value, axis: Value, *, output_type: DType) -> Value:
        x = ops.cast(x, dtype=DType.INT32) if x.dtype is DType.BOOL else x
        return ops.cast(with_axis(axis, x.rank, lambda a: find(x, axis=a)), dtype=output_type)


_position_of_extreme("ARG_MAX", ops.argmax)
_position_of_extreme("ARG_MIN", ops.argmin)


@rules.lower("CUMSUM")
def cumsum(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    def along(axis: int) -> Value:
        terms = ops.flip(x, axis) if reverse else x
        if exclusive:
            before = [int(each == axis) for each in range(x.rank)]
            terms = ops.narrow(
                ops.pad(terms, before=before, after=[0] * x.rank), axis, 0, x.shape[axis]
            )
        totals = ops.cumsum(terms, axis=axis)
        return ops.flip(totals, axis) if reverse else totals

    return with_axis(axis, x.rank, along)


@rules.lower("TOPK_V2")
def top_k(x: Value, k: Value, *, node: NodeContext) -> list[Value]:
    values, positions = ops.top_k(x, k=ops.as_dim(k), axis=-1)
    return [values, ops.cast(positions, dtype=quantized_values.result_dtype(node, 1))]


@rules.lower("WHERE")
def where(condition: Value) -> Value:
    return ops.transpose(coordinates_of(ops.cast(condition, dtype=DType.BOOL)), perm=[1, 0])


@rules.lower("UNIQUE")
def unique(x: Value, *, idx_out_type: DType) -> list[Value]:
    values, _, positions, _ = distinct(x, 0, is_sorted=False)
    return [values, ops.cast(positions, dtype=idx_out_type)]
