"""The block formats of GGUF files, which DequantizePacked decodes.

A decoder sees all blocks at once, as a uint8 matrix with a row for each.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from irimport import DType, InvalidModelError, UnsupportedError, Value, ops
from irimport_mappings.family import new_family

rules = new_family()

_Decoder: TypeAlias = Callable[[Value], Value]


class _Format(NamedTuple):
    elements: int
    size: int
    decode: _Decoder


_FORMATS: dict[str, _Format] = {}
_WITH_LATTICE = ("iq1_m", "iq1_s", "iq2_s", "iq2_xs", "iq2_xxs", "iq3_s", "iq3_xxs")
_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_E2M1 = [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)]


@rules.lower("DequantizePacked")
def dequantize_packed(x: Value, *, format: str, output_dtype: DType, shape: Sequence[int]) -> Value:
    family, _, name = format.partition(":")
    if family == "gguf" and name in _WITH_LATTICE:
        raise UnsupportedError(f"the format {format} needs a codebook that irimport does not have")
    if family != "gguf" or name not in _FORMATS:
        raise InvalidModelError(f"{format!r} is not a packed format")
    elements, size, decode = _FORMATS[name]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidModelError(f"the shape {list(shape)} is not made of blocks of {elements}")
    if x.dtype is not DType.UINT8 or x.rank != 1:
        raise InvalidModelError(f"needs a vector of bytes, not {x.type}")
    blocks = ops.reshape(x, shape=[math.prod(shape) // elements, size])
    return ops.cast(ops.reshape(decode(blocks), shape=shape), dtype=output_dtype)


def _format(elements: int, size: int) -> Callable[[_Decoder], _Decoder]:
    """Declare the format that a decoder is named after, with `elements` in `size` bytes."""

    def declare(decode: _Decoder) -> _Decoder:
        _FORMATS[decode.__name__.lstrip("_")] = _Format(elements, size, decode)
        return decode

    return declare


def _bytes(blocks: Value, start: int, stop: int) -> Value:
    return ops.narrow(blocks, 1, start, stop - start)


def _fields(blocks: Value, start: int, stop: int, *, bits: int, run: int) -> Value:
    """The `bits`-bit fields of some bytes. Each `run` of bytes gives its lowest fields first."""
    count, length = blocks.shape[0], stop - start
    runs = ops.reshape(_bytes(blocks, start, stop), shape=[count, length // run, 1, run])
    shifts = ops.constant([[shift] for shift in range(0, 8, bits)], DType.UINT8)
    fields = ops.shift_right(runs, shifts) & (2**bits - 1)
    return ops.reshape(fields, shape=[count, length * 8 // bits])


def _real(x: Value) -> Value:
    return ops.cast(x, dtype=DType.FLOAT32)


def _signed(blocks: Value, start: int, stop: int) -> Value:
    return _real(ops.bitcast(_bytes(blocks, start, stop), dtype=DType.INT8))


def _float(blocks: Value, start: int, dtype: DType = DType.FLOAT16) -> Value:
    """The little-endian float at byte `start`, as a float32 column."""
    word = DType(f"int{dtype.bits}")
    parts = ops.cast(_bytes(blocks, start, start + dtype.bits // 8), dtype=word)
    placed = ops.shift_left(parts, ops.constant(list(range(0, dtype.bits, 8)), word))
    return _real(ops.bitcast(ops.reduce_sum(placed, axes=[1], keep=True), dtype=dtype))


def _look_up(table: Sequence[float], codes: Value) -> Value:
    return ops.gather(
        ops.constant(table, DType.FLOAT32), ops.cast(codes, dtype=DType.INT32), axis=0
    )


def _in_groups(codes: Value, scales: Value, minima: Value | None = None) -> Value:
    """`codes * scales - minima`, where each scale serves an equal share of its row."""
    groups = ops.reshape(_real(codes), shape=[*scales.shape, codes.shape[1] // scales.shape[1]])
    scaled = groups * ops.unsqueeze(scales, -1)
    return scaled if minima is None else scaled - ops.unsqueeze(minima, -1)


def _nibbles(blocks: Value, start: int) -> Value:
    return _fields(blocks, start, start + 16, bits=4, run=16)


def _five_bits(blocks: Value, start: int) -> Value:
    return _fields(blocks, start, start + 4, bits=1, run=1) * 16 + _nibbles(blocks, start + 4)


@_format(128, 18)
def _q1_0(b: Value) -> Value:
    return _float(b, 0) * (_real(_fields(b, 2, 18, bits=1, run=1)) * 2 - 1)


@_format(64, 18)
def _q2_0(b: Value) -> Value:
    return _float(b, 0) * (_real(_fields(b, 2, 18, bits=2, run=1)) - 1)


@_format(32, 18)
def _q4_0(b: Value) -> Value:
    return _float(b, 0) * (_real(_nibbles(b, 2)) - 8)


@_format(32, 20)
def _q4_1(b: Value) -> Value:
    return _float(b, 0) * _real(_nibbles(b, 4)) + _float(b, 2)


@_format(32, 22)
def _q5_0(b: Value) -> Value:
    return _float(b, 0) * (_real(_five_bits(b, 2)) - 16)


@_format(32, 24)
def _q5_1(b: Value) -> Value:
    return _float(b, 0) * _real(_five_bits(b, 4)) + _float(b, 2)


@_format(32, 34)
def _q8_0(b: Value) -> Value:
    return _float(b, 0) * _signed(b, 2, 34)


@_format(32, 36)
def _q8_1(b: Value) -> Value:
    return _float(b, 0) * _signed(b, 4, 36)


@_format(256, 84)
def _q2_k(b: Value) -> Value:
    scales, minima = ops.split(_real(_nibbles(b, 0)), 1, [16, 16])
    codes = _fields(b, 16, 80, bits=2, run=32)
    return _in_groups(codes, _float(b, 80) * scales, _float(b, 82) * minima)


@_format(256, 110)
def _q3_k(b: Value) -> Value:
    codes = _fields(b, 0, 32, bits=1, run=32) * 4 + _fields(b, 32, 96, bits=2, run=32)
    scales = _fields(b, 104, 108, bits=2, run=4) * 16 + _fields(b, 96, 104, bits=4, run=8)
    return _in_groups(_real(codes) - 4, _float(b, 108) * (_real(scales) - 32))


def _with_six_bit_scales(b: Value, codes: Value) -> Value:
    """The last four scales and minima keep their two high bits above those of the first four."""
    low_nibbles = ops.split(_fields(b, 12, 16, bits=4, run=4), 1, [4, 4])
    scales, minima = (
        _real(ops.concat(first & 63, ops.shift_right(first, 6) * 16 + low, axis=1))
        for first, low in zip((_bytes(b, 4, 8), _bytes(b, 8, 12)), low_nibbles, strict=True)
    )
    return _in_groups(codes, _float(b, 0) * scales, _float(b, 2) * minima)


@_format(256, 144)
def _q4_k(b: Value) -> Value:
    return _with_six_bit_scales(b, _fields(b, 16, 144, bits=4, run=32))


@_format(256, 176)
def _q5_k(b: Value) -> Value:
    codes = _fields(b, 16, 48, bits=1, run=32) * 16 + _fields(b, 48, 176, bits=4, run=32)
    return _with_six_bit_scales(b, codes)


@_format(256, 210)
def _q6_k(b: Value) -> Value:
    codes = _fields(b, 128, 192, bits=2, run=32) * 16 + _fields(b, 0, 128, bits=4, run=64)
    return _in_groups(_real(codes) - 32, _float(b, 208) * _signed(b, 192, 208))


@_format(256, 292)
def _q8_k(b: Value) -> Value:
    return _float(b, 0, DType.FLOAT32) * _signed(b, 4, 260)


@_format(32, 18)
def _iq4_nl(b: Value) -> Value:
    return _float(b, 0) * _look_up(_NONLINEAR, _nibbles(b, 2))


@_format(256, 136)
def _iq4_xs(b: Value) -> Value:
    scales = _fields(b, 2, 4, bits=2, run=1) * 16 + _fields(b, 4, 8, bits=4, run=1)
    codes = _look_up(_NONLINEAR, _fields(b, 8, 136, bits=4, run=16))
    return _in_groups(codes, _float(b, 0) * (_real(scales) - 32))


@_format(256, 54)
def _tq1_0(b: Value) -> Value:
    """A byte is a fraction of 256 in base 3. Tripling it, with wrap-around, drops a digit."""
    fractions = [
        _bytes(b, start, stop) * 3**place
        for start, stop, digits in ((0, 32, 5), (32, 48, 5), (48, 52, 4))
        for place in range(digits)
    ]
    return _float(b, 52) * (ops.floor(_real(ops.concat(*fractions, axis=1)) * (3 / 256)) - 1)


@_format(256, 66)
def _tq2_0(b: Value) -> Value:
    return _float(b, 64) * (_real(_fields(b, 0, 64, bits=2, run=32)) - 1)


@_format(32, 17)
def _mxfp4(b: Value) -> Value:
    half_scales = [2.0 ** (code - 128) for code in range(256)]
    return _look_up(half_scales, _bytes(b, 0, 1)) * _look_up(_TWICE_E2M1, _nibbles(b, 1))


def _half_e4m3(code: int) -> float:
    """Half of a scale. Its sign bit is not read, and the code of NaN counts as zero."""
    exponent, fraction = divmod(code % 128, 8)
    significand = 8 + fraction if exponent else fraction
    return 0 if code == 127 else math.ldexp(significand, max(exponent, 1) - 11)


@_format(64, 36)
def _nvfp4(b: Value) -> Value:
    scales = _look_up([_half_e4m3(code) for code in range(256)], _bytes(b, 0, 4))
    return _in_groups(_look_up(_TWICE_E2M1, _fields(b, 4, 36, bits=4, run=8)), scales)
