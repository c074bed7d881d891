"""The formats that have a code for each element."""

import math

from irimport import DType, Value, ops
from irimport_mappings.onnx.quantization.gguf.blocks import (
    block_format,
    byte_range,
    fields,
    float_at,
    in_groups,
    look_up,
    real,
    signed,
)

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_E2M1 = [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)]


def _nibbles(blocks: Value, start: int) -> Value:
    return fields(blocks, start, start + 16, bits=4, run=16)


def _five_bits(blocks: Value, start: int) -> Value:
    return fields(blocks, start, start + 4, bits=1, run=1) * 16 + _nibbles(blocks, start + 4)


@block_format(128, 18)
def q1_0(b: Value) -> Value:
    return float_at(b, 0) * (real(fields(b, 2, 18, bits=1, run=1)) * 2 - 1)


@block_format(64, 18)
def q2_0(b: Value) -> Value:
    return float_at(b, 0) * (real(fields(b, 2, 18, bits=2, run=1)) - 1)


@block_format(32, 18)
def q4_0(b: Value) -> Value:
    return float_at(b, 0) * (real(_nibbles(b, 2)) - 8)


@block_format(32, 20)
def q4_1(b: Value) -> Value:
    return float_at(b, 0) * real(_nibbles(b, 4)) + float_at(b, 2)


@block_format(32, 22)
def q5_0(b: Value) -> Value:
    return float_at(b, 0) * (real(_five_bits(b, 2)) - 16)


@block_format(32, 24)
def q5_1(b: Value) -> Value:
    return float_at(b, 0) * real(_five_bits(b, 4)) + float_at(b, 2)


@block_format(32, 34)
def q8_0(b: Value) -> Value:
    return float_at(b, 0) * signed(b, 2, 34)


@block_format(32, 36)
def q8_1(b: Value) -> Value:
    return float_at(b, 0) * signed(b, 4, 36)


@block_format(256, 84)
def q2_k(b: Value) -> Value:
    scales, minima = ops.pieces(real(_nibbles(b, 0)), 1, [16, 16])
    codes = fields(b, 16, 80, bits=2, run=32)
    return in_groups(codes, float_at(b, 80) * scales, float_at(b, 82) * minima)


@block_format(256, 110)
def q3_k(b: Value) -> Value:
    codes = fields(b, 0, 32, bits=1, run=32) * 4 + fields(b, 32, 96, bits=2, run=32)
    scales = fields(b, 104, 108, bits=2, run=4) * 16 + fields(b, 96, 104, bits=4, run=8)
    return in_groups(real(codes) - 4, float_at(b, 108) * (real(scales) - 32))


def _with_six_bit_scales(b: Value, codes: Value) -> Value:
    """The last four scales and minima keep their two high bits above those of the first four."""
    low_nibbles = ops.pieces(fields(b, 12, 16, bits=4, run=4), 1, [4, 4])
    scales, minima = (
        real(ops.concat(first & 63, ops.shift_right(first, 6) * 16 + low, axis=1))
        for first, low in zip((byte_range(b, 4, 8), byte_range(b, 8, 12)), low_nibbles, strict=True)
    )
    return in_groups(codes, float_at(b, 0) * scales, float_at(b, 2) * minima)


@block_format(256, 144)
def q4_k(b: Value) -> Value:
    return _with_six_bit_scales(b, fields(b, 16, 144, bits=4, run=32))


@block_format(256, 176)
def q5_k(b: Value) -> Value:
    codes = fields(b, 16, 48, bits=1, run=32) * 16 + fields(b, 48, 176, bits=4, run=32)
    return _with_six_bit_scales(b, codes)


@block_format(256, 210)
def q6_k(b: Value) -> Value:
    codes = fields(b, 128, 192, bits=2, run=32) * 16 + fields(b, 0, 128, bits=4, run=64)
    return in_groups(real(codes) - 32, float_at(b, 208) * signed(b, 192, 208))


@block_format(256, 292)
def q8_k(b: Value) -> Value:
    return float_at(b, 0, DType.FLOAT32) * signed(b, 4, 260)


@block_format(32, 18)
def iq4_nl(b: Value) -> Value:
    return float_at(b, 0) * look_up(_NONLINEAR, _nibbles(b, 2))


@block_format(256, 136)
def iq4_xs(b: Value) -> Value:
    scales = fields(b, 2, 4, bits=2, run=1) * 16 + fields(b, 4, 8, bits=4, run=1)
    codes = look_up(_NONLINEAR, fields(b, 8, 136, bits=4, run=16))
    return in_groups(codes, float_at(b, 0) * (real(scales) - 32))


@block_format(256, 54)
def tq1_0(b: Value) -> Value:
    """A byte is a fraction of 256 in base 3. Tripling it, with wrap-around, drops a digit."""
    fractions = [
        byte_range(b, start, stop) * 3**place
        for start, stop, digits in ((0, 32, 5), (32, 48, 5), (48, 52, 4))
        for place in range(digits)
    ]
    return float_at(b, 52) * (ops.floor(real(ops.concat(*fractions, axis=1)) * (3 / 256)) - 1)


@block_format(256, 66)
def tq2_0(b: Value) -> Value:
    return float_at(b, 64) * (real(fields(b, 0, 64, bits=2, run=32)) - 1)


@block_format(32, 17)
def mxfp4(b: Value) -> Value:
    half_scales = [2.0 ** (code - 128) for code in range(256)]
    return look_up(half_scales, byte_range(b, 0, 1)) * look_up(_TWICE_E2M1, _nibbles(b, 1))


def _half_e4m3(code: int) -> float:
    """Half of a scale. Its sign bit is not read, and the code of NaN counts as zero."""
    exponent, fraction = divmod(code % 128, 8)
    significand = 8 + fraction if exponent else fraction
    return 0 if code == 127 else math.ldexp(significand, max(exponent, 1) - 11)


@block_format(64, 36)
def nvfp4(b: Value) -> Value:
    scales = look_up([_half_e4m3(code) for code in range(256)], byte_range(b, 0, 4))
    return in_groups(look_up(_TWICE_E2M1, fields(b, 4, 36, bits=4, run=8)), scales)
