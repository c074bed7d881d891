"""The arithmetic that only integers have or do in their own way, and logic."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.formats import lowerings
from irimport.formats.tflite.export.graph import Term
from irimport.formats.tflite.export.graph_writer import Writer
from irimport.formats.tflite.export.integer_math import (
    bitwise,
    exact_quotient,
    floor_divided,
    remainder,
)
from irimport.formats.tflite.export.table import lowers, writes
from irimport.ir import DType
from irimport.passes.rewrite.expressions import scalar_of


def _is_integer(node: Any) -> bool:
    return bool(node.inputs[0].dtype.is_integer)


def _is_bool(node: Any) -> bool:
    return node.inputs[0].dtype is DType.BOOL


def _fits_int32(out: Writer) -> bool:
    ends = (*out.operand_range(0), *out.operand_range(1))
    return out.held_as(out.result.dtype) is DType.INT32 or all(abs(end) < 2**31 for end in ends)


@writes(ops.div, when=_is_integer)
def _(out: Writer, x: Term, y: Term) -> Term:
    dtype = x.dtype
    if _fits_int32(out):
        quotient = out.binary("DIV", out.cast(x, DType.INT32), out.cast(y, DType.INT32))
    else:
        x, y = out.cast(x, DType.INT64), out.cast(y, DType.INT64)
        quotient = exact_quotient(out, out.binary("SUB", x, _remainder(out, x, y)), y)
    return out.cast(quotient, dtype)


@writes(ops.rem, when=_is_integer)
def _remainder(out: Writer, x: Term, y: Term) -> Term:
    is_positive = min(out.operand_range(0)[0], out.operand_range(1)[0]) >= 0
    if is_positive and out.has("FLOOR_MOD", DType.INT32):
        return out.binary("FLOOR_MOD", x, y)
    return remainder(out, x, y)


@writes(ops.mod, when=_is_integer)
def _(out: Writer, x: Term, y: Term) -> Term:
    if out.has("FLOOR_MOD", DType.INT32):
        return out.op("FLOOR_MOD", x, y)
    return remainder(out, out.binary("ADD", remainder(out, x, y), y), y)


@lowers(ops.power, when=_is_integer)
def _(x: Value, y: Value) -> Value:
    """By squaring. The kernel has no int64, and fails on a negative exponent."""
    one, exponent = ops.full(ops.broadcast_shapes(x.shape, y.shape), 1, x.dtype), scalar_of(y)
    if exponent is not None and exponent > 0:
        total = x
        for bit in f"{exponent:b}"[1:]:
            total = total * total * x if bit == "1" else total * total
        return ops.broadcast(total, shape=one.shape)

    def step(total: Value, base: Value, rest: Value) -> list[Value]:
        total, rest = ops.select(ops.mod(rest, 2) > 0, total * base, total), rest / 2
        return [ops.reduce_max(rest > 0, axes=range(y.rank)), total, base * base, rest]

    total = ops.repeat(ops.constant(True), [one, x, ops.absolute(y)], step)[0]
    return ops.select((y < 0) & ~ops.equal(ops.absolute(x), 1), 0, total)


def _logical(op: AnyOp, kind: str, op_type: str) -> None:
    @writes(op)
    def _(out: Writer, x: Term, y: Term) -> Term:
        if x.dtype is DType.BOOL:
            return out.op(op_type, x, y)
        mask = scalar_of(out.node.inputs[1])
        if kind == "and" and isinstance(mask, int) and 0 < mask < 2**30 and not mask & (mask + 1):
            wide = out.cast(x, DType.INT32 if x.dtype.bits <= 32 else DType.INT64)
            low_bits = out.binary("FLOOR_MOD", wide, mask + 1)
            return out.reshaped(out.cast(low_bits, x.dtype), out.result.shape)
        return bitwise(out, kind, x, y, out.result)


_logical(ops.bit_and, "and", "LOGICAL_AND")
_logical(ops.bit_or, "or", "LOGICAL_OR")
_logical(ops.bit_xor, "xor", "NOT_EQUAL")
lowers(ops.bit_not)(lowerings.bit_not)


@writes(ops.bit_not, when=_is_bool)
def _(out: Writer, x: Term) -> Term:
    equal = x.made_by("EQUAL")
    return out.op("NOT_EQUAL", *equal.inputs) if equal else out.op("LOGICAL_NOT", x)


@writes(ops.bitcast)
def _(out: Writer, x: Term, *, dtype: DType) -> Term:
    if dtype is DType.BOOL or x.dtype is DType.BOOL or (dtype.is_integer and x.dtype.is_integer):
        return out.cast(x, dtype)
    return out.op("BITCAST", x)


def _power_of_two(out: Writer, exponent: Term, last: int) -> Term:
    """`2 ** exponent` as int64, where that is from 0 to `last`. Else it is 0."""
    table = np.array([0, *(2**bit for bit in range(last + 1)), 0], np.uint64).astype(np.int64)
    if exponent.initializer is not None:
        places = np.clip(exponent.numpy().astype(np.int64), -1, last + 1) + 1
        return out.constant(table[places], DType.INT64)
    wide = out.cast(exponent, DType.INT64)
    place = out.binary("ADD", out.binary("MINIMUM", out.binary("MAXIMUM", wide, -1), last + 1), 1)
    return out.emit("GATHER", wide.type, out.constant(table, DType.INT64), place, axis=0)


@writes(ops.shift_left, needs="RIGHT_SHIFT")
def _(out: Writer, x: Term, y: Term) -> Term:
    factor = _power_of_two(out, y, x.dtype.bits - 1)
    return out.cast(out.binary("MUL", out.cast(x, DType.INT64), factor), x.dtype)


@writes(ops.shift_right, needs="RIGHT_SHIFT")
def _(out: Writer, x: Term, y: Term) -> Term:
    (low, high), bits = out.operand_range(1), x.dtype.bits
    if bits <= 32 and low >= 0 and high < bits:
        return out.op("RIGHT_SHIFT", x, y)
    wide, divisor = out.cast(x, DType.INT64), _power_of_two(out, y, min(bits - 1, 62))
    if low >= 0 and high < min(bits, 63):
        return out.cast(floor_divided(out, wide, divisor), x.dtype)
    sign = out.binary("SUB", 0, out.cast(out.binary("LESS", wide, 0), DType.INT64))
    shifted = floor_divided(out, wide, out.binary("MAXIMUM", divisor, 1))
    return out.cast(out.select(out.binary("EQUAL", divisor, 0), sign, shifted), x.dtype)
