"""Operators that pad a tensor, or move blocks of it between axes."""

from collections.abc import Callable, Sequence
from typing import Literal

from irimport import Dim, NodeContext, OperandError, RuleSet, Value, dims, ops
from irimport_mappings.tflite import quantized_values
from irimport_mappings.tflite.windows import channels_first, channels_last

rules = RuleSet("tflite")


def _amounts(pairs: Value) -> tuple[Sequence[Dim], Sequence[Dim]]:
    amounts = ops.as_dims(pairs)
    return amounts[::2], amounts[1::2]


def _zero(node: NodeContext, x: Value) -> Value | None:
    """The code that stands for 0."""
    return (
        ops.constant(quantized_values.output_scale(node)[1], x.dtype)
        if quantized_values.takes_codes(node)
        else None
    )


@rules.lower("PAD")
@rules.lower("PADV2")
def pad(x: Value, paddings: Value, value: Value | None = None, *, node: NodeContext) -> Value:
    before, after = _amounts(paddings)
    fill = _zero(node, x) if value is None else ops.reshape(value, shape=())
    return ops.pad(x, fill, before=before, after=after)


@rules.lower("MIRROR_PAD")
def mirror_pad(x: Value, paddings: Value, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Value:
    before, after = _amounts(paddings)
    if mode == "REFLECT":
        return ops.pad(x, before=before, after=after, mode="reflect")
    for axis, (length, low, high) in enumerate(zip(x.shape, before, after, strict=True)):
        if (low, high) != (0, 0):
            first, last = ops.narrow(x, axis, 0, low), ops.narrow(x, axis, length - high, high)
            x = ops.concat(ops.flip(first, axis), x, ops.flip(last, axis), axis=axis)
    return x


@rules.lower("DILATE")
def dilate(x: Value, dilations: Value, value: Value) -> Value:
    gaps, fill = ops.as_dims(dilations), ops.reshape(value, shape=())
    pairs = list(zip(x.shape, gaps, strict=True))
    apart = ops.reshape(x, shape=[size for length in x.shape for size in (length, 1)])
    after = [amount for gap in gaps for amount in (0, gap - 1)]
    spread = ops.pad(apart, fill, before=[0] * len(after), after=after)
    joined = ops.reshape(spread, shape=[length * gap for length, gap in pairs])
    return ops.pad(joined, before=[0] * x.rank, after=[1 - gap for gap in gaps])


def _blocks(op_type: str, move: Callable[..., Value]) -> None:
    @rules.lower(op_type)
    def blocks(x: Value, *, block_size: int) -> Value:
        return channels_last(move(channels_first(x), block=block_size))


_blocks("DEPTH_TO_SPACE", ops.depth_to_space)
_blocks("SPACE_TO_DEPTH", ops.space_to_depth)


def _spatial(x: Value, block: Sequence[Dim], pairs: Value) -> tuple[list[Dim], list[Dim]]:
    """Amounts for the axes that a block spans, as amounts for all axes."""
    before, after = _amounts(pairs)
    if not len(before) == len(block) < x.rank:
        raise OperandError(f"a block of {len(block)} axes does not fit {x.type} and {pairs.type}")
    rest = [0] * (x.rank - 1 - len(block))
    return [0, *before, *rest], [0, *after, *rest]


def _to_batch(count: int, rank: int) -> list[int]:
    """The order that brings the axes of a block ahead of the batch."""
    last = 2 * count + 1
    return [*range(2, last, 2), 0, *range(1, last, 2), *range(last, rank + count)]


@rules.lower("SPACE_TO_BATCH_ND")
def space_to_batch(x: Value, block_shape: Value, paddings: Value, *, node: NodeContext) -> Value:
    block = ops.as_dims(block_shape)
    before, after = _spatial(x, block, paddings)
    padded = ops.pad(x, _zero(node, x), before=before, after=after)
    batch, rest = x.shape[0], x.shape[1 + len(block) :]
    counts = [length // size for length, size in zip(padded.shape[1:], block, strict=False)]
    split = [size for pair in zip(counts, block, strict=True) for size in pair]
    apart = ops.reshape(padded, shape=[batch, *split, *rest])
    moved = ops.transpose(apart, perm=_to_batch(len(block), x.rank))
    return ops.reshape(moved, shape=[batch * dims.product(block), *counts, *rest])


@rules.lower("BATCH_TO_SPACE_ND")
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    block = ops.as_dims(block_shape)
    before, after = _spatial(x, block, crops)
    batch, rest = x.shape[0] // dims.product(block), x.shape[1 + len(block) :]
    order = _to_batch(len(block), x.rank)
    apart = ops.reshape(x, shape=[*block, batch, *x.shape[1:]])
    moved = ops.transpose(apart, perm=[*map(order.index, range(len(order)))])
    lengths = [count * size for count, size in zip(x.shape[1:], block, strict=False)]
    joined = ops.reshape(moved, shape=[batch, *lengths, *rest])
    sizes = [n - low - high for n, low, high in zip(joined.shape, before, after, strict=True)]
    return ops.strided_slice(
        joined, axes=range(x.rank), starts=before, sizes=sizes, steps=[1] * x.rank
    )
