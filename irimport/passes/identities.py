"""Rewrites that keep every result exactly, the sign of a zero included."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from irimport import ops
from irimport.ir import Dim, DType
from irimport.ir.dtypes import float_info
from irimport.ops.core.graph import Value
from irimport.ops.core.op import AnyOp
from irimport.passes.matching import COMMUTATIVE, call, literal, number, var
from irimport.passes.pattern import Pattern, rewrite

X, Y, Z = var("x"), var("y"), var("z")


# Adding 0.0 turns -0.0 into 0.0, so only adding -0.0, or an integer 0, changes nothing.
_NEUTRAL = [
    (ops.add, -0.0),
    (ops.sub, 0.0),
    (ops.mul, 1),
    (ops.div, 1),
    (ops.power, 1),
    (ops.maximum, -math.inf),
    (ops.minimum, math.inf),
    (ops.bit_or, 0),
    (ops.bit_xor, 0),
]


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


_UNARY = (ops.relu, ops.sigmoid, ops.silu, ops.tanh, ops.exp, ops.neg, ops.absolute, ops.sqrt)
_BETWEEN = functools.reduce(operator.or_, [call(op, _TRANSPOSED) for op in _UNARY])


@rewrite(call(ops.transpose, _BETWEEN.named("y"), perm=var("second")))
def transposes_around(x: Value, y: Value, first: Sequence[int], second: Sequence[int]) -> Value:
    """A function of each element does not mind their order."""
    assert y.producer is not None
    return ops.transpose(y.producer.op(x), perm=[first[axis] for axis in second])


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


def _needless_broadcast(op: AnyOp, position: int) -> Pattern:
    """`op` broadcasts by itself. As always, this applies only if the result keeps its shape."""
    others = [Y, Z][: len(op.signature.operands) - 1]

    def without_broadcast(x: Value, y: Value, result: Value) -> Value:
        assert result.producer is not None
        operands = list(result.producer.inputs)
        is_swapped = op in COMMUTATIVE and operands[0] is y
        operands[1 if is_swapped else position] = x
        narrower: Value = op(*operands)
        return narrower

    others.insert(position, _BROADCAST)
    return rewrite(call(op, *others).named("result"), shared=True)(without_broadcast)


_BROADCASTING = (
    *(ops.add, ops.sub, ops.mul, ops.div, ops.power, ops.maximum, ops.minimum),
    *(ops.equal, ops.less, ops.less_equal, ops.bit_and, ops.bit_or, ops.bit_xor, ops.select),
)

IDENTITIES = (
    *(
        rewrite(call(op, X, literal(neutral).named("neutral")))(_without_neutral)
        for op, neutral in _NEUTRAL
    ),
    *(rewrite(call(op, call(op, X)), shared=True)(_itself) for op in (ops.neg, ops.bit_not)),
    *(
        rewrite(call(op, call(op, var()).named("x")), shared=True)(_itself)
        for op in (ops.relu, ops.absolute, ops.floor, ops.ceil, ops.round_even)
    ),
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
    *(
        _needless_broadcast(op, position)
        for op in _BROADCASTING
        for position in range(1 if op in COMMUTATIVE else len(op.signature.operands))
    ),
)
