"""PyTorch's conventions for axes."""

from collections.abc import Sequence
from typing import TypeVar

from irimport import OperandError, Value, ops

T = TypeVar("T")


def axis_of(x: Value, dim: int) -> int:
    """`dim` counted from the start. A scalar passes for a vector."""
    return ops.normalize_axis(dim, max(x.rank, 1))


def with_axis(x: Value) -> Value:
    """`x`, or a scalar as a vector."""
    return x if x.rank else ops.reshape(x, shape=[1])


def flat(x: Value) -> Value:
    """All elements, as a vector."""
    return ops.reshape(x, shape=[x.size])


def reduced_axes(x: Value, dim: Sequence[int] | None) -> Sequence[int]:
    """The axes of a reduction, for which none means all."""
    return sorted(ops.normalize_axes(dim, x.rank)) if dim and x.rank else range(x.rank)


def per_axis(values: Sequence[T], count: int) -> tuple[T, ...]:
    """`count` values, where one may stand for all."""
    if len(values) not in (1, count):
        raise OperandError(f"{list(values)} must have 1 or {count} entries")
    return tuple(values) * (count // len(values))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector that broadcasts along `axis` of a tensor of `rank`."""
    return ops.reshape(vector, shape=[vector.size, *[1] * (rank - 1 - axis)])


def batched(x: Value, spatial: int) -> Value:
    """[batch, channels, *spatial] from what may lack the batch."""
    return ops.unsqueeze(x, 0) if x.rank == spatial + 1 else x


def unbatched(y: Value, x: Value) -> Value:
    """The result `y` without the batch that `batched` gave `x`."""
    return ops.squeeze(y, 0) if y.rank > x.rank else y
