"""Operators that cut regular pieces out of a tensor."""

import itertools
from collections.abc import Sequence

from irimport import Dim, DType, NodeContext, OperandError, Value, dims, ops
from irimport_mappings.common.axes import spread
from irimport_mappings.common.slices import FAR, python_slice
from irimport_mappings.onnx.family import new_family

rules = new_family()

_TOO_MANY = 2**44
"""No memory holds a tensor of this many elements."""


def _is_beyond(data: Value, axis: int, end: Dim) -> bool:
    """Whether `data` cannot reach `end`. Exporters write "to the end" as 10**9 or 2**31 - 1 too."""
    if not isinstance(end, int) or not 10**9 <= end < FAR:
        return False
    return dims.at_most(_TOO_MANY, end * dims.product(data.shape[:axis] + data.shape[axis + 1 :]))


@rules.lower("Slice")
def slice_(
    data: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts = spread(axes, data.rank, ops.as_dims(starts), 0)
    lasts = spread(axes, data.rank, ops.as_dims(ends), FAR)
    strides = spread(axes, data.rank, ops.as_dims(steps), 1) if steps else [1] * data.rank
    lasts = [FAR if _is_beyond(data, axis, last) else last for axis, last in enumerate(lasts)]
    lengths = data.shape
    if not all(dims.at_most(0, length) for length in lengths):
        # Read from the shape, even a length that is written h - 2 is known not to be negative.
        lengths = ops.as_dims(ops.shape_of(data))
    cuts = list(map(python_slice, lengths, firsts, lasts, strides))
    return ops.strided_slice(
        data,
        axes=range(data.rank),
        starts=[first for first, _ in cuts],
        sizes=[size for _, size in cuts],
        steps=strides,
    )


@rules.lower("Split")
def split(
    x: Value,
    split: Value | None = None,
    *,
    node: NodeContext,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Value]:
    length, count = x.shape[ops.normalize_axis(axis, x.rank)], node.output_count
    sizes: Sequence[Dim]
    if split is not None and split.size != 0:
        # Version 1 gives the sizes in the type of the data.
        sizes = ops.as_dims(ops.cast(split, dtype=DType.INT64))
    elif num_outputs is None:
        sizes = [length // count] * count
    else:
        chunk = dims.ceil_div(length, num_outputs)
        ends = [dims.minimum(chunk * index, length) for index in range(count)] + [length]
        sizes = [end - start for start, end in itertools.pairwise(ends)]
    if len(sizes) != count or num_outputs not in (None, count):
        raise OperandError(f"has {count} outputs for {num_outputs or len(sizes)} pieces")
    ops.require_equal(sum(sizes), length, "the pieces of a Split must add up to the whole")
    return list(ops.split(x, axis=axis, sizes=sizes))
