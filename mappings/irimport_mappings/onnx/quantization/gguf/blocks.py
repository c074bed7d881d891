"""Reading the parts of a block. A decoder sees all blocks at once, as rows of a uint8 matrix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from irimport import Array, DType, Value, dims, ops

Decoder: TypeAlias = Callable[[Value], Value]


class Format(NamedTuple):
    """A block holds `elements` in `size` bytes."""

    elements: int
    size: int
    decode: Decoder


def block_format(elements: int, size: int) -> Callable[[Decoder], Format]:
    """A decorator that makes a format of its decoder."""
    return lambda decode: Format(elements, size, decode)


def byte_range(blocks: Value, start: int, stop: int) -> Value:
    return ops.narrow(blocks, 1, start, stop - start)


def fields(blocks: Value, start: int, stop: int, *, bits: int, run: int) -> Value:
    """The `bits`-bit fields of some bytes. Each `run` of bytes gives its lowest fields first."""
    count, length = blocks.shape[0], stop - start
    runs = ops.reshape(byte_range(blocks, start, stop), shape=[count, length // run, 1, run])
    shifts = ops.constant([[shift] for shift in range(0, 8, bits)], DType.UINT8)
    fields = ops.shift_right(runs, shifts) & (2**bits - 1)
    return ops.reshape(fields, shape=[count, length * 8 // bits])


def real(x: Value) -> Value:
    return ops.cast(x, dtype=DType.FLOAT32)


def signed(blocks: Value, start: int, stop: int) -> Value:
    """Some bytes read as int8, in float32."""
    return real(ops.bitcast(byte_range(blocks, start, stop), dtype=DType.INT8))


def words(blocks: Value, start: int, stop: int, *, bits: int) -> Value:
    """The little-endian words of some bytes, as int32."""
    size = bits // 8
    parts = ops.cast(byte_range(blocks, start, stop), dtype=DType.INT32)
    parts = ops.reshape(parts, shape=[blocks.shape[0], (stop - start) // size, size])
    shifts = ops.constant(list(range(0, bits, 8)), DType.INT32)
    return ops.reduce_sum(ops.shift_left(parts, shifts), axes=[2])


def as_float(word: Value, dtype: DType = DType.FLOAT16) -> Value:
    """The float32 that the low bits of `word` stand for as `dtype`."""
    return real(ops.bitcast(ops.cast(word, dtype=DType(f"int{dtype.bits}")), dtype=dtype))


def float_at(blocks: Value, start: int, dtype: DType = DType.FLOAT16) -> Value:
    """The float at byte `start`, as a float32 column."""
    return as_float(words(blocks, start, start + dtype.bits // 8, bits=dtype.bits), dtype)


def look_up(table: Sequence[float] | Array, codes: Value) -> Value:
    """The float32 entries of `table` at `codes`."""
    return ops.gather(
        ops.constant(table, DType.FLOAT32), ops.cast(codes, dtype=DType.INT32), axis=0
    )


def in_groups(codes: Value, scales: Value, minima: Value | None = None) -> Value:
    """`codes * scales - minima`, where each scale serves an equal share of its row."""
    share = dims.product(codes.shape[1:]) // scales.shape[1]
    groups = ops.reshape(real(codes), shape=[*scales.shape, share])
    scaled = groups * ops.unsqueeze(scales, -1)
    return scaled if minima is None else scaled - ops.unsqueeze(minima, -1)
