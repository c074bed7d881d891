"""The integer arithmetic that LiteRT has only for 32 bits, or not at all."""

from __future__ import annotations

from irimport.formats.tflite.export.emitter import Emitter
from irimport.formats.tflite.export.graph import Term
from irimport.ir import DType, TensorType


def floor_divided(out: Emitter, x: Term, y: Term) -> Term:
    """`x // y`. In 64 bits, each of three float quotients gives 22 more bits of the whole one."""
    if out.has("FLOOR_DIV", x.dtype):
        return out.binary("FLOOR_DIV", x, y)
    return exact_quotient(out, out.binary("SUB", x, out.binary("FLOOR_MOD", x, y)), y)


def exact_quotient(out: Emitter, x: Term, y: Term) -> Term:
    """`x / y` for an `x` that is a multiple of `y`."""
    divisor, total = out.cast(y, DType.FLOAT32), None
    for _ in range(3):
        rest = x if total is None else out.binary("SUB", x, out.binary("MUL", total, y))
        real = out.binary("DIV", out.cast(rest, DType.FLOAT32), divisor)
        part = out.cast(out.emit("ROUND", real.type, real), x.dtype)
        total = part if total is None else out.binary("ADD", total, part)
    assert total is not None
    return total


def remainder(out: Emitter, x: Term, y: Term) -> Term:
    """The remainder with the sign of `x`."""
    if x.dtype.bits <= 32 and x.dtype is not DType.UINT32:
        return out.binary("SUB", x, out.binary("MUL", out.binary("DIV", x, y), y))
    rest = out.binary("FLOOR_MOD", x, y)
    signs_differ = out.binary("NOT_EQUAL", out.binary("LESS", x, 0), out.binary("LESS", y, 0))
    is_over = out.binary("LOGICAL_AND", signs_differ, out.binary("NOT_EQUAL", rest, 0))
    return out.select(is_over, out.binary("SUB", rest, y), rest)


def bitwise(out: Emitter, kind: str, x: Term, y: Term, result: TensorType) -> Term:
    """The "and", "or" or "xor" of integers. Only the last is a builtin, and only up to 32 bits.

    A sum is twice the "and" plus the "xor". It is taken of pieces of 16 bits, and cannot overflow.
    """
    if kind == "xor" and x.dtype.bits <= 32:
        return out.emit("BITWISE_XOR", result, x, y)
    count = x.dtype.bits // 16
    if count > 1:
        x, y = (out.emit("BITCAST", TensorType(DType.INT16, [*v.shape, count]), v) for v in (x, y))
    dtype = x.dtype
    x, y = out.cast(x, DType.INT32), out.cast(y, DType.INT32)
    bits = out.binary("BITWISE_XOR", x, y)
    if kind != "xor":
        twice = out.binary("SUB" if kind == "and" else "ADD", out.binary("ADD", x, y), bits)
        bits = out.binary("DIV", twice, 2)
    return (
        out.emit("BITCAST", result, out.cast(bits, dtype)) if count > 1 else out.cast(bits, dtype)
    )
