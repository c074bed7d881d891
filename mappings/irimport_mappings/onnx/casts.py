"""Operators that change the element type."""

from typing import Literal, TypeAlias

from irimport import DType, InvalidModelError, NodeContext, Value, attr, ops
from irimport_mappings.onnx.family import new_family

rules = new_family()

RoundMode: TypeAlias = Literal["up", "down", "nearest"]

_WITHOUT_INFINITY_BEFORE_24 = (DType.FLOAT8_E4M3FNUZ, DType.FLOAT8_E5M2FNUZ)
_FRACTION_BITS = 52
_CARRIES = {"up": 2**_FRACTION_BITS - 1, "nearest": 2 ** (_FRACTION_BITS - 1), "down": 0}
"""What to add to the bits of a float64, so that its exponent rises just where it rounds up."""

_NAMES = {dtype.name: dtype for dtype in DType} | {"FLOAT": DType.FLOAT32, "DOUBLE": DType.FLOAT64}

rules.map("BitCast", to=ops.bitcast, dtype=attr("to"))


@rules.lower("Cast", until=5)
def cast_by_name(x: Value, *, to: str) -> Value:
    if to not in _NAMES:
        raise InvalidModelError(f"{to!r} is not the name of an element type")
    return converted(x, _NAMES[to])


@rules.lower("Cast", since=6)
def cast(
    x: Value, *, to: DType, saturate: bool = True, round_mode: RoundMode = "up", node: NodeContext
) -> Value:
    if saturate and node.version < 24 and to in _WITHOUT_INFINITY_BEFORE_24 and x.dtype is not to:
        x = _as_real(x)
        x = ops.select(ops.equal(ops.absolute(x), float("inf")), float("nan"), x)
    return converted(x, to, saturate=saturate, round_mode=round_mode)


@rules.lower("CastLike")
def cast_like(
    x: Value, like: Value, *, saturate: bool = True, round_mode: RoundMode = "up", node: NodeContext
) -> Value:
    return cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode, node=node)


def converted(x: Value, to: DType, *, saturate: bool = True, round_mode: RoundMode = "up") -> Value:
    """`x` as `to`, by the newest meaning of Cast."""
    if x.dtype is to:
        return x
    if to is DType.STRING:
        return ops.format_number(ops.cast(x, dtype=DType.UINT8) if x.dtype is DType.BOOL else x)
    if x.dtype is DType.STRING:
        x = ops.parse_number(x, dtype=DType.INT64 if to.is_integer else DType.FLOAT64)
    if to is DType.FLOAT8_E8M0FNU:
        return _power_of_two(x, saturate, round_mode)
    # Floats of fewer than 8 bits have neither an infinity nor a NaN to overflow into.
    if to.is_float and (to.bits < 8 or (to.bits == 8 and saturate)):
        x = ops.clip(_as_real(x), *to.finite_range)
    return ops.cast(x, dtype=to)


def _as_real(x: Value) -> Value:
    """`x` in a float type that has arithmetic."""
    if x.dtype is DType.STRING:
        return ops.parse_number(x, dtype=DType.FLOAT64)
    return x if x.dtype is DType.FLOAT64 else ops.cast(x, dtype=DType.FLOAT32)


def _power_of_two(x: Value, saturate: bool, round_mode: RoundMode) -> Value:
    """The magnitude of `x` as a bare exponent. The least ones are subnormal in float32."""
    least, greatest = DType.FLOAT8_E8M0FNU.finite_range
    magnitude = ops.absolute(ops.cast(x, dtype=DType.FLOAT64))
    clipped = ops.clip(magnitude, least, greatest)
    bits = ops.bitcast(clipped, dtype=DType.INT64) + _CARRIES[round_mode]
    exponent = ops.shift_right(bits, _FRACTION_BITS) - 1023 + 127
    is_number = ops.equal(clipped, clipped if saturate else magnitude)
    codes = ops.cast(ops.select(is_number, exponent, 255), dtype=DType.UINT8)
    return ops.bitcast(codes, dtype=DType.FLOAT8_E8M0FNU)
