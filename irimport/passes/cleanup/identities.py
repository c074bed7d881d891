"""Rewrites that keep every result exactly, the sign of a zero included."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, DType
from irimport.ir.dtypes import float_info
from irimport.passes.cleanup.broadcasts import BROADCASTS
from irimport.passes.cleanup.indices import INDICES
from irimport.passes.cleanup.pools import POOLS
from irimport.passes.cleanup.transposes import TRANSPOSES
from irimport.passes.rewrite.expressions import any_call, call, literal, number, var
from irimport.passes.rewrite.pattern import Pattern, rewrite

X, Y, Z = var("x"), var("y"), var("z")


def _itself(x: Value) -> Value:
    return x


def _without_neutral(x: Value, neutral: Value) -> Value | None:
    """A weight stays even while it does nothing, since training may change it."""
    return None if neutral.is_weight else x


@rewrite(call(ops.select, number("holds"), X, Y))
def settled_choice(holds: int, x: Value, y: Value) -> Value:
    """A choice by a constant."""
    return x if holds else y


@rewrite(call(ops.select, call(ops.bit_not, Z), X, Y), shared=True)
def negated_choice(z: Value, x: Value, y: Value) -> Value:
    """A choice by a negated condition."""
    return ops.select(z, y, x)


_RESHAPED = call(ops.reshape, X, shape=var())


@rewrite(call(ops.reshape, _RESHAPED, shape=var("shape")), shared=True)
def two_reshapes(x: Value, shape: Sequence[Dim]) -> Value:
    """Only the last shape counts."""
    return ops.reshape(x, shape=shape)


@rewrite(call(ops.cast, call(ops.cast, X, dtype=var("via")), dtype=var("dtype")), shared=True)
def two_casts(x: Value, via: DType, dtype: DType) -> Value | None:
    """A first cast that loses nothing is needless, unless it decides how the second one acts."""
    alike = x.dtype is DType.BOOL or x.dtype.is_float == via.is_float == dtype.is_float
    if _holds(via, x.dtype) and (dtype is x.dtype or alike):
        return ops.cast(x, dtype=dtype)
    return None


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow.is_float:
        return wide in (DType.FLOAT32, DType.FLOAT64) and narrow.bits < wide.bits
    if not (narrow.is_integer or narrow is DType.BOOL):
        return False
    low, high = narrow.finite_range
    if wide.is_integer:
        return wide.finite_range[0] <= low and high <= wide.finite_range[1]
    if wide.is_float and wide.bits >= 16:
        return bool(max(-low, high) <= 2 ** (float_info(wide).nmant + 1))
    return False


def _algebra(op: AnyOp) -> Iterator[Pattern]:
    """What follows from an op's neutral element, or from applying it twice."""
    traits, arity = op.traits, len(op.inputs)
    if traits.neutral is not None and arity == 2:
        yield rewrite(any_call(op, X, literal(traits.neutral).named("neutral")))(_without_neutral)
    if traits.involution and arity == 1:
        yield rewrite(any_call(op, any_call(op, X)), shared=True)(_itself)
    if traits.idempotent and arity == 1:
        yield rewrite(any_call(op, any_call(op, var()).named("x")), shared=True)(_itself)


IDENTITIES = (
    _algebra,
    rewrite(call(ops.select, var(), X, X))(_itself),
    settled_choice,
    negated_choice,
    two_reshapes,
    two_casts,
    *TRANSPOSES,
    *BROADCASTS,
    *INDICES,
    *POOLS,
)
