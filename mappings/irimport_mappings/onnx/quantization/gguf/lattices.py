"""The formats in which a code picks four or eight elements from a table of lattice points."""

import numpy as np

from irimport import Array, DType, UnsupportedError, Value, ops
from irimport_mappings.onnx.quantization.gguf.blocks import (
    as_float,
    block_format,
    byte_range,
    fields,
    float_at,
    in_groups,
    look_up,
    real,
    words,
)


def _codebook(name: str) -> Array:
    """The tables are the work of GGML, which publishes them in the `gguf` package."""
    try:
        from gguf import quants
    except ImportError as error:
        raise UnsupportedError(
            'this format needs the codebooks of gguf: pip install "irimport[gguf]"'
        ) from error
    quantizer = getattr(quants, name)
    quantizer.init_grid()
    table: Array = quantizer.grid.reshape(quantizer.grid.shape[-2:])
    return table


def _low_fields(x: Value, count: int, bits: int) -> Value:
    """The lowest `count` fields of each word, one after another."""
    shifts = ops.constant(list(range(0, count * bits, bits)), x.dtype)
    parts = ops.shift_right(ops.unsqueeze(x, 2), shifts) & (2**bits - 1)
    return ops.reshape(parts, shape=[x.shape[0], x.shape[1] * count])


def _above(high: Value, low: Value) -> Value:
    """Codes from their low bytes and their further bits."""
    return ops.cast(high, dtype=DType.INT32) * 256 + ops.cast(low, dtype=DType.INT32)


def _even_signs(codes: Value) -> Value:
    """Eight signs from seven bits: the last one makes the number of minus signs even."""
    bits = [[code >> i & 1 for i in range(7)] + [code.bit_count() % 2] for code in range(128)]
    return look_up(1 - 2 * np.array(bits), codes)


def _stated_signs(b: Value, start: int) -> Value:
    return 1 - 2 * real(fields(b, start, start + 32, bits=1, run=1))


def _points(name: str, codes: Value, signs: Value, scales: Value) -> Value:
    points = look_up(_codebook(name), codes)
    return in_groups(points * ops.reshape(signs, shape=points.shape), scales)


def _with_packed_signs(b: Value, name: str, codes: Value, extras: Value, factor: float) -> Value:
    """Each word of `extras` has the signs of 32 elements, and their scale in its top nibble."""
    scales = float_at(b, 0) * (real(ops.shift_right(extras, 28) & 15) + 0.5) * factor
    return _points(name, codes, _even_signs(_low_fields(extras, 4, 7)), scales)


def _nibble_scales(b: Value, start: int) -> Value:
    return float_at(b, 0) * (real(fields(b, start, start + 8, bits=4, run=1)) + 0.5) * 0.25


@block_format(256, 66)
def iq2_xxs(b: Value) -> Value:
    codes, extras = (ops.narrow(words(b, 2, 66, bits=32), 1, start, 8, 2) for start in (0, 1))
    return _with_packed_signs(b, "IQ2_XXS", _low_fields(codes, 4, 8), extras, 0.25)


@block_format(256, 74)
def iq2_xs(b: Value) -> Value:
    both = words(b, 2, 66, bits=16)
    signs = _even_signs(ops.shift_right(both, 9))
    return _points("IQ2_XS", both & 511, signs, _nibble_scales(b, 66))


@block_format(256, 82)
def iq2_s(b: Value) -> Value:
    codes = _above(fields(b, 66, 74, bits=2, run=1), byte_range(b, 2, 34))
    return _points("IQ2_S", codes, _stated_signs(b, 34), _nibble_scales(b, 74))


@block_format(256, 98)
def iq3_xxs(b: Value) -> Value:
    return _with_packed_signs(b, "IQ3_XXS", byte_range(b, 2, 66), words(b, 66, 98, bits=32), 0.5)


@block_format(256, 110)
def iq3_s(b: Value) -> Value:
    codes = _above(fields(b, 66, 74, bits=1, run=1), byte_range(b, 2, 66))
    scales = float_at(b, 0) * real(fields(b, 106, 110, bits=4, run=1) * 2 + 1)
    return _points("IQ3_S", codes, _stated_signs(b, 74), scales)


def _shifted_points(codes: Value, is_down: Value, scale: Value, steps: Value) -> Value:
    """Ternary points, each moved up or down by an eighth, and scaled by odd multiples."""
    points = look_up(_codebook("IQ1_S"), codes)
    points = ops.reshape(points, shape=[*is_down.shape, 256 // is_down.shape[1]])
    shifts = ops.unsqueeze(0.125 - 0.25 * real(is_down), 2)
    return in_groups(points + shifts, scale * real(steps * 2 + 1))


@block_format(256, 50)
def iq1_s(b: Value) -> Value:
    extras = words(b, 34, 50, bits=16)
    codes = _above(_low_fields(extras, 4, 3), byte_range(b, 2, 34))
    steps = ops.shift_right(extras, 12) & 7
    return _shifted_points(codes, ops.shift_right(extras, 15), float_at(b, 0), steps)


@block_format(256, 56)
def iq1_m(b: Value) -> Value:
    """The block's float16 scale is spread over the top nibbles of its last four words."""
    extras, last = fields(b, 32, 48, bits=4, run=1), words(b, 48, 56, bits=16)
    spread = ops.shift_left(ops.shift_right(last, 12), ops.constant([0, 4, 8, 12], DType.INT32))
    scale = as_float(ops.reduce_sum(spread, axes=[1], keep=True))
    codes = _above(extras & 7, byte_range(b, 0, 32))
    return _shifted_points(codes, ops.shift_right(extras, 3), scale, _low_fields(last, 4, 3))
