"""Complex numbers, of which only complex64 can be computed with."""

from collections.abc import Callable, Mapping

from irimport import DType, RuleSet, UnsupportedError, Value, ops
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import floats, is_complex
from irimport_mappings.common.complex_numbers import complex_of, parts_of

rules = RuleSet("pt2")


def _on_parts(
    function: Callable[[Value, Value, Value, Value], tuple[Value, Value]],
) -> Callable[[Value, Value], Value]:
    return lambda x, y: complex_of(*function(*parts_of(x), *parts_of(y)))


def _quotient(a: Value, b: Value, c: Value, d: Value) -> tuple[Value, Value]:
    scale = ops.maximum(ops.absolute(c), ops.absolute(d))  # The squares could overflow.
    c, d = c / scale, d / scale
    norm = (c * c + d * d) * scale
    return (a * c + b * d) / norm, (b * c - a * d) / norm


ARITHMETIC: Mapping[object, Callable[[Value, Value], Value]] = {
    ops.add: _on_parts(lambda a, b, c, d: (a + c, b + d)),
    ops.sub: _on_parts(lambda a, b, c, d: (a - c, b - d)),
    ops.mul: _on_parts(lambda a, b, c, d: (a * c - b * d, a * d + b * c)),
    ops.div: _on_parts(_quotient),
    ops.matmul: _on_parts(lambda a, b, c, d: (a @ c - b @ d, a @ d + b @ c)),
}


def exp(z: Value) -> Value:
    """e to the power `z`."""
    a, b = parts_of(z)
    return polar(ops.exp(a), b)


@lower(rules, "complex")
def complex_(real: Value, imaginary: Value) -> Value:
    if real.dtype is not DType.FLOAT32:
        raise UnsupportedError(f"complex numbers of {real.dtype} are not supported. Use float32")
    shape = ops.broadcast_shapes(real.shape, imaginary.shape)
    return complex_of(*(ops.broadcast(part, shape=shape) for part in (real, imaginary)))


@lower(rules, "polar")
def polar(magnitude: Value, phase: Value) -> Value:
    return complex_(magnitude * ops.cos(phase), magnitude * ops.sin(phase))


@lower(rules, "view_as_complex view_as_complex_copy")
def view_as_complex(x: Value) -> Value:
    return complex_(*(ops.squeeze(part, -1) for part in ops.split(x, axis=-1, sizes=[1, 1])))


@lower(rules, "view_as_real view_as_real_copy")
def view_as_real(z: Value) -> Value:
    return ops.stack(parts_of(z), z.rank)


@lower(rules, "real prims::real")
def real(z: Value) -> Value:
    return parts_of(z)[0] if is_complex(z.dtype) else z


@lower(rules, "imag prims::imag")
def imag(z: Value) -> Value:
    return parts_of(z)[1]


@lower(rules, "conj _conj conj_physical _conj_physical prims::conj prims::conj_physical")
def conj(z: Value) -> Value:
    if not is_complex(z.dtype):
        return z
    a, b = parts_of(z)
    return complex_of(a, -b)


@lower(rules, "angle")
def angle(z: Value) -> Value:
    if is_complex(z.dtype):
        return ops.atan2(*reversed(parts_of(z)))
    (x,) = floats(z)
    return ops.atan2(ops.constant(0, x.dtype), ops.select(ops.equal(x, 0), 0, x))
