"""Operators on complex numbers."""

from irimport import RuleSet, Value, ops
from irimport_mappings.common.complex_numbers import complex_of, parts_of

rules = RuleSet("tflite")


@rules.lower("REAL")
def real(z: Value) -> Value:
    return parts_of(z)[0]


@rules.lower("IMAG")
def imag(z: Value) -> Value:
    return parts_of(z)[1]


@rules.lower("COMPLEX_ABS")
def complex_abs(z: Value) -> Value:
    a, b = parts_of(z)
    return ops.sqrt(a * a + b * b)


@rules.lower("RFFT2D")
def rfft2d(x: Value, lengths: Value) -> Value:
    height, width = ops.as_dims(lengths)
    spectrum = ops.fft(ops.unsqueeze(x, -1), axis=-2, length=width, onesided=True)
    if not height == x.shape[-2] == 1:
        spectrum = ops.fft(spectrum, axis=-3, length=height)
    return complex_of(*(ops.squeeze(ops.narrow(spectrum, -1, part, 1), -1) for part in (0, 1)))
