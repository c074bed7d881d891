"""Operators that cut regular pieces out of a tensor."""

import itertools
from collections.abc import Sequence

from irimport import Dim, DType, NodeContext, OperandError, Value, dims, ops
from irimport_mappings.common.axes import from_start, spread
from irimport_mappings.onnx.family import new_family

rules = new_family()

_FAR = 2**62
"""An index this far from 0, such as the largest or smallest int64, is beyond any tensor's end."""

_TOO_MANY = 2**44
"""No memory holds a tensor of this many elements."""


def python_slice(length: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    """The first position and the number of elements of `start:end:step`, clamped as ONNX does."""
    if (start, end, step) == (0, _FAR, 1):  # Most axes of a Slice are whole.
        return 0, length

    def is_far(index: Dim) -> bool:
        return isinstance(index, int) and abs(index) >= _FAR

    def clamped(index: Dim, low: Dim, high: Dim) -> Dim:
        if is_far(index):
            return high if dims.at_most(0, index) else dims.minimum(low, high)
        return dims.minimum(dims.maximum(from_start(index, length), low), high)

    def forward() -> tuple[Dim, Dim]:
        first = clamped(start, 0, length)
        # The count needs each end clamped on one side only, which leaves less to cancel.
        low = first if is_far(start) else dims.maximum(from_start(start, length), 0)
        high = dims.minimum(from_start(end, length), length)
        count = dims.simplified((clamped(end, 0, length) if is_far(end) else high) - low)
        return first, dims.ceil_div(dims.maximum(count, 0), step)

    def backward() -> tuple[Dim, Dim]:
        first = clamped(start, 0, length - 1)
        return first, dims.ceil_div(dims.maximum(first - clamped(end, -1, length - 1), 0), -step)

    if isinstance(step, int):
        if step == 0:
            raise OperandError("a step is 0")
        return forward() if step > 0 else backward()
    first, size = (dims.if_negative(step, b, f) for b, f in zip(backward(), forward(), strict=True))
    return first, size


def _is_beyond(data: Value, axis: int, end: Dim) -> bool:
    """Whether `data` cannot reach `end`. Exporters write "to the end" as 10**9 or 2**31 - 1 too."""
    if not isinstance(end, int) or not 10**9 <= end < _FAR:
        return False
    return dims.at_most(_TOO_MANY, end * dims.product(data.shape[:axis] + data.shape[axis + 1 :]))


@rules.lower("Slice")
def slice_(
    data: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    firsts = spread(axes, data.rank, ops.as_dims(starts), 0)
    lasts = spread(axes, data.rank, ops.as_dims(ends), _FAR)
    strides = spread(axes, data.rank, ops.as_dims(steps), 1) if steps else [1] * data.rank
    lasts = [_FAR if _is_beyond(data, axis, last) else last for axis, last in enumerate(lasts)]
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
