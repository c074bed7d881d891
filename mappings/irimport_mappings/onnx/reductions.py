"""The Reduce operators."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from irimport import DType, Value, dims, ops
from irimport_mappings.common.axes import with_axes
from irimport_mappings.onnx.family import new_family

rules = new_family()

Reduction: TypeAlias = Callable[..., Value]
"""Takes a tensor, and `axes` and `keep` by keyword."""


def reduction(op_type: str) -> Callable[[Reduction], Reduction]:
    """Register a reduction for all versions of its operator, which differ only in the axes."""

    def register(reduce: Reduction) -> Reduction:
        @rules.lower(op_type)
        def reduce_over_axes(
            data: Value,
            axes: Value | None = None,
            *,
            keepdims: bool,
            noop_with_empty_axes: bool = False,
        ) -> Value:
            if axes is not None and ops.as_dims(axes):
                return with_axes(axes, data.rank, lambda a: reduce(data, axes=a, keep=keepdims))
            # Over no axes nothing is added up, but ReduceL1 and its like still map each element.
            return reduce(data, axes=range(0 if noop_with_empty_axes else data.rank), keep=keepdims)

        return reduce

    return register


def _on_reals(reduce: Reduction) -> Reduction:
    """For a reduction that only makes sense on real numbers: integers are truncated at the end."""

    def on_reals(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
        real = ops.cast(x, dtype=x.dtype.widened if x.dtype.is_float else DType.FLOAT64)
        return ops.cast(reduce(real, axes=axes, keep=keep), dtype=x.dtype)

    return on_reals


reduction("ReduceSum")(ops.reduce_sum)
reduction("ReduceProd")(ops.reduce_prod)
reduction("ReduceMax")(ops.reduce_max)
reduction("ReduceMin")(ops.reduce_min)


@reduction("ReduceMean")
def mean(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    if x.dtype.is_float:
        return ops.reduce_mean(x, axes=axes, keep=keep)
    wide = x if x.dtype.bits == 64 else ops.cast(x, dtype=DType.INT64)
    count = dims.maximum(dims.product(x.shape[axis] for axis in axes), 1)
    return ops.cast(ops.reduce_sum(wide, axes=axes, keep=keep) / count, dtype=x.dtype)


@reduction("ReduceL1")
def l1_norm(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    return ops.reduce_sum(ops.absolute(x), axes=axes, keep=keep)


@reduction("ReduceSumSquare")
@ops.widened
def sum_of_squares(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    return ops.reduce_sum(x * x, axes=axes, keep=keep)


@reduction("ReduceL2")
@_on_reals
def l2_norm(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    return ops.sqrt(sum_of_squares(x, axes=axes, keep=keep))


@reduction("ReduceLogSum")
@_on_reals
def log_sum(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    return ops.log(ops.reduce_sum(x, axes=axes, keep=keep))


@reduction("ReduceLogSumExp")
@_on_reals
def log_sum_exp(x: Value, *, axes: Sequence[int], keep: bool) -> Value:
    top = ops.reduce_max(x, axes=axes, keep=True)
    shift = ops.select(ops.absolute(top) < math.inf, top, 0)
    result = log_sum(ops.exp(x - shift), axes=axes, keep=True) + shift
    return result if keep else ops.squeeze(result, *axes)
