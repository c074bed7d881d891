"""Codes of a few bits, or of a few values, packed into words from the low bit up."""

import math

from irimport import Dim, DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("Pack")
def pack(
    x: Value,
    *,
    axis: int,
    output_type: DType,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Value:
    radix, group_size, width = _grouping(bits, radix, group_size)
    codes = ops.move_axis(x, axis, -1)
    groups = dims.ceil_div(codes.shape[-1], group_size)
    if group_size > 1:
        digits = _rows(ops.cast(codes, dtype=DType.INT64), groups, group_size)
        codes = ops.reduce_sum(digits * _place_values(radix, group_size), axes=[-1])
    word = _word_bits(output_type)
    words = regrouped(codes, width, word, dims.ceil_div(groups * width, word))
    return ops.move_axis(ops.cast(words, dtype=output_type), -1, axis)


@rules.lower("Unpack")
def unpack(
    x: Value,
    count: Value,
    *,
    axis: int,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Value:
    radix, group_size, width = _grouping(bits, radix, group_size)
    words, length, word = ops.move_axis(x, axis, -1), ops.as_dim(count), _word_bits(x.dtype)
    groups = dims.ceil_div(length, group_size)
    needed = dims.ceil_div(groups * width, word)
    ops.require_equal(words.shape[-1], needed, "the number of words does not fit the count")
    codes = regrouped(words, word, width, groups)
    if group_size > 1:
        numbers = ops.unsqueeze(ops.cast(codes, dtype=DType.INT64), -1)
        digits = ops.rem(numbers / _place_values(radix, group_size), radix)
        codes = ops.narrow(_joined(digits), -1, 0, length)
    return ops.move_axis(ops.cast(codes, dtype=DType.UINT8), -1, axis)


def regrouped(x: Value, bits: int, new_bits: int, count: Dim) -> Value:
    """Each row of `bits`-bit numbers as a stream, cut into `count` numbers of `new_bits` bits.

    A stream that is too short goes on with zeros. The result is uint8 if both widths fit.
    """
    dtype = DType.UINT8 if max(bits, new_bits) <= 8 else DType.INT64
    unit = math.gcd(bits, new_bits)
    pieces = ops.cast(x, dtype=dtype)
    if bits > unit:
        shifts = ops.constant(list(range(0, bits, unit)), dtype)
        pieces = _joined(ops.shift_right(ops.unsqueeze(pieces, -1), shifts) & (2**unit - 1))
    if new_bits == unit:
        return _resized(pieces, count)
    shifts = ops.constant(list(range(0, new_bits, unit)), dtype)
    return ops.reduce_sum(ops.shift_left(_rows(pieces, count, new_bits // unit), shifts), axes=[-1])


def _grouping(bits: int | None, radix: int | None, size: int | None) -> tuple[int, int, int]:
    """The radix, the number of codes in a group, and the number of bits that a group takes."""
    if bits is not None and radix is None and size is None and 1 <= bits <= 8:
        return 2**bits, 1, bits
    if bits is None and radix and size and 2 <= radix <= 256 and 0 < size < 63:
        numbers: int = radix**size
        if numbers < 2**63:
            return radix, size, (numbers - 1).bit_length()
    raise InvalidModelError(
        "needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size that fits int64"
    )


def _word_bits(dtype: DType) -> int:
    if dtype not in (DType.UINT8, DType.UINT32):
        raise OperandError(f"words are uint8 or uint32, not {dtype}")
    return dtype.bits


def _place_values(radix: int, count: int) -> Value:
    return ops.constant([radix**place for place in range(count)], DType.INT64)


def _resized(x: Value, length: Dim) -> Value:
    """The last axis cut off at `length`, or filled up to it with zeros."""
    missing = dims.maximum(length - x.shape[-1], 0)
    if missing != 0:
        x = ops.concat(x, ops.full([*x.shape[:-1], missing], 0, x.dtype), axis=-1)
    return ops.narrow(x, -1, 0, length)


def _rows(x: Value, count: Dim, length: int) -> Value:
    return ops.reshape(_resized(x, count * length), shape=[*x.shape[:-1], count, length])


def _joined(x: Value) -> Value:
    return ops.reshape(x, shape=[*x.shape[:-2], x.shape[-2] * x.shape[-1]])
