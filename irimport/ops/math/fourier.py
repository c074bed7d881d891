"""The discrete Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from irimport.core.declaration import composite
from irimport.core.elementwise import in_float32
from irimport.core.graph import Value
from irimport.core.signature import Axis
from irimport.core.type_rules import Floats, expect, replaced
from irimport.ir import Array, Dim, TensorType, dims
from irimport.ops.math.arithmetic import absolute, rem
from irimport.ops.math.casts import cast, widened
from irimport.ops.math.transcendental import sin
from irimport.ops.tensor.constants import iota
from irimport.ops.tensor.indexing import gather
from irimport.ops.tensor.movement import move_axis, narrow, squeeze, stack, unsqueeze

__all__ = ["fft"]


@composite
def fft(
    x: Floats, *, axis: Axis, length: Dim, inverse: bool = False, onesided: bool = False
) -> TensorType:
    """The Fourier transform of `length` points along `axis`; `x` is cut or padded with 0 to fit.

    The last axis holds a real part alone, or a real and an imaginary one. With `onesided`, the
    signal is real and its spectrum has `length // 2 + 1` bins. The inverse divides by `length`.
    """
    dtype = x.dtype
    expect(axis < x.rank - 1, "the last axis holds the parts of a complex number")
    expect(x.shape[-1] in (1, 2), "the last axis must have size 1 or 2")
    expect(inverse or not onesided or x.shape[-1] == 1, "a one-sided transform needs a real signal")
    expect(not dims.at_most(length, 0), "the length must be positive")
    size = length // 2 + 1 if onesided and not inverse else length
    parts = 1 if onesided and inverse else 2
    return TensorType(dtype, (*replaced(x.shape[:-1], axis, size), parts))


@fft.kernel
@in_float32
def _(x: Array, *, axis: int, length: int, inverse: bool, onesided: bool) -> Array:
    numbers = x
    if x.shape[-1] == 2:
        numbers = np.ascontiguousarray(x).view(np.result_type(x.dtype, np.complex64))
    transforms: list[Callable[..., Array]] = [np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft]
    result = transforms[2 * onesided + inverse](numbers, length, axis)
    return np.ascontiguousarray(result).view(result.real.dtype)


@fft.decomposition
@widened
def _(x: Value, *, axis: int, length: Dim, inverse: bool, onesided: bool) -> Value:
    half = length // 2 + 1
    given = dims.minimum(x.shape[axis], half if onesided and inverse else length)
    wanted = half if onesided and not inverse else length
    rows = unsqueeze(iota(size=given), 1)
    # Whole turns are dropped while the numbers are still integers, which keeps the angles exact.
    steps = rem(rows * iota(size=wanted), length)
    cos, sin = (gather(table, steps, axis=0) for table in _unit_circle(length, x))
    if onesided and inverse:
        # Every bin but the first and the middle one also stands for its mirror image.
        copies = cast(rem(rows * 2, length) > 0, dtype=x.dtype) + 1
        cos, sin = cos * copies, sin * copies
    sin = sin if inverse else -sin

    numbers = move_axis(narrow(x, axis, 0, given), axis, -2)
    parts = [squeeze(narrow(numbers, -1, i, 1), -1) for i in (0, 1) if i != x.shape[-1]]
    real, imaginary = parts[0] @ cos, parts[0] @ sin
    if len(parts) == 2:
        real, imaginary = real - parts[1] @ sin, imaginary + parts[1] @ cos
    result = stack([real] if onesided and inverse else [real, imaginary], -1)
    return move_axis(result / length if inverse else result, -2, axis)


def _unit_circle(count: Dim, like: Value) -> tuple[Value, Value]:
    """The cosines and sines of `count` even steps around a turn, exactly 0 where they should be."""

    def sine(quarters: Value) -> Value:
        """Of `quarters / count` right angles, mirrored to within one right angle of 0."""
        folded = count - absolute(rem(quarters + count, 4 * count) - 2 * count)
        return sin(cast(folded, dtype=like.dtype) / count * (math.pi / 2))

    quarters = iota(size=count) * 4
    return sine(quarters + count), sine(quarters)
