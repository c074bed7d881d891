"""Rewrites that keep every result exactly, the sign of a zero included."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, DType
from irimport.ir.dtypes import float_info
from irimport.passes.rewrite.expressions import Expression, any_unary, call, literal, number, var
from irimport.passes.rewrite.pattern import Pattern, rewrite

X, Y, Z = var("x"), var("y"), var("z")


def _itself(x: Value) -> Value:
    return x


def _without_neutral(x: Value, neutral: Value) -> Value | None:
    """A weight stays even while it does nothing, since training may change it."""
    return None if neutral.is_weight else x


@rewrite(call(ops.bit_and, X, 1))
def and_true(x: Value) -> Value | None:
    """`x & True`."""
    return x if x.dtype is DType.BOOL else None


@rewrite(call(ops.select, number("holds"), X, Y))
def settled_choice(holds: int, x: Value, y: Value) -> Value:
    """A choice by a constant."""
    return x if holds else y


@rewrite(call(ops.select, call(ops.bit_not, Z), X, Y), shared=True)
def negated_choice(z: Value, x: Value, y: Value) -> Value:
    """A choice by a negated condition."""
    return ops.select(z, y, x)


_RESHAPED = call(ops.reshape, X, shape=var())
_BROADCAST = call(ops.broadcast, X, shape=var())
_TRANSPOSED = call(ops.transpose, X, perm=var("first"))


@rewrite(call(ops.reshape, _RESHAPED, shape=var("shape")), shared=True)
def two_reshapes(x: Value, shape: Sequence[Dim]) -> Value:
    """Only the last shape counts."""
    return ops.reshape(x, shape=shape)


@rewrite(call(ops.broadcast, _BROADCAST, shape=var("shape")), shared=True)
def two_broadcasts(x: Value, shape: Sequence[Dim]) -> Value:
    """Only the last shape counts."""
    return ops.broadcast(x, shape=shape)


@rewrite(call(ops.transpose, _TRANSPOSED, perm=var("second")), shared=True)
def two_transposes(x: Value, first: Sequence[int], second: Sequence[int]) -> Value:
    """They make one, or none."""
    return ops.transpose(x, perm=[first[axis] for axis in second])


def _is_elementwise(op: AnyOp) -> bool:
    return op.traits.elementwise and op.pure and not op.signature.returns_tuple


_BETWEEN = any_unary(_is_elementwise, _TRANSPOSED)


@rewrite(call(ops.transpose, _BETWEEN.named("y"), perm=var("second")))
def transposes_around(x: Value, y: Value, first: Sequence[int], second: Sequence[int]) -> Value:
    """A function of each element does not mind their order."""
    assert y.producer is not None
    return ops.transpose(y.producer.op(x, **y.producer.params), perm=[first[i] for i in second])


@rewrite(
    call(ops.reshape, call(ops.transpose, _RESHAPED, perm=(0, 2, 1)).named("y"), shape=var("shape"))
)
def transposed_as_a_stack(x: Value, y: Value, shape: Sequence[Dim]) -> Value | None:
    """Matrices are transposed just as well without their batch axes flattened first."""
    if len(shape) < 2 or shape[-2:] != y.shape[-2:]:
        return None
    return ops.move_axis(ops.reshape(x, shape=[*shape[:-2], shape[-1], shape[-2]]), -1, -2)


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


def _alike(op: AnyOp, *operands: Expression) -> Expression:
    """`op` with any parameters, which are the same wherever this stands in one pattern."""
    return call(op, *operands, **{name: var(f".{name}") for name in op.signature.parameters})


def _algebra(op: AnyOp) -> Iterator[Pattern]:
    """What follows from an op's neutral element, or from applying it twice."""
    traits, arity = op.traits, len(op.inputs)
    if traits.neutral is not None and arity == 2:
        yield rewrite(_alike(op, X, literal(traits.neutral).named("neutral")))(_without_neutral)
    if traits.involution and arity == 1:
        yield rewrite(_alike(op, _alike(op, X)), shared=True)(_itself)
    if traits.idempotent and arity == 1:
        yield rewrite(_alike(op, _alike(op, var()).named("x")), shared=True)(_itself)


def _needless_broadcasts(op: AnyOp) -> Iterator[Pattern]:
    """An elementwise op broadcasts by itself. This applies only if the result keeps its shape."""
    arity = len(op.inputs)
    if not _is_elementwise(op) or arity < 2:
        return

    def without_broadcast(x: Value, wide: Value, result: Value) -> Value:
        assert result.producer is not None
        operands = list(result.producer.inputs)
        operands[operands.index(wide)] = x
        narrower: Value = op(*operands, **result.producer.params)
        return narrower

    for position in range(1 if op.traits.commutative else arity):
        others = [_BROADCAST.named("wide") if i == position else var() for i in range(arity)]
        yield rewrite(_alike(op, *others).named("result"), shared=True)(without_broadcast)


IDENTITIES = (
    _algebra,
    rewrite(call(ops.select, var(), X, X))(_itself),
    and_true,
    settled_choice,
    negated_choice,
    two_reshapes,
    two_broadcasts,
    two_transposes,
    transposes_around,
    transposed_as_a_stack,
    two_casts,
    _needless_broadcasts,
)
