"""Broadcasting as late as possible, where most often it is not needed at all."""

from __future__ import annotations

from collections.abc import Iterator

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import AnyOp
from irimport.ir import DType
from irimport.passes.rewrite.expressions import any_call, call, var
from irimport.passes.rewrite.pattern import Pattern, rewrite

X = var("x")
_BROADCAST = call(ops.broadcast, X, shape=var())

_REARRANGING = (ops.reshape, ops.transpose, ops.strided_slice)
_ON_QUANTIZED = (ops.quantize, ops.dequantize, ops.requantize)
_DIVISIONS = (ops.div, ops.rem, ops.mod)


def is_elementwise(op: AnyOp) -> bool:
    """Whether each element of the one result is a function of the operands' elements there."""
    return op.traits.elementwise and op.pure and not op.signature.returns_tuple


@rewrite(call(ops.broadcast, _BROADCAST, shape=var()).named("result"), shared=True)
def two_broadcasts(x: Value, result: Value) -> Value:
    """Only the last shape counts."""
    return ops.broadcast(x, shape=result.shape)


@rewrite(call(ops.bit_and, var("y"), _BROADCAST | X).named("result"), shared=True)
def and_all_true(x: Value, y: Value, result: Value) -> Value | None:
    """It only broadcasts the other operand."""
    if x.known is None or x.dtype is not DType.BOOL or (x.is_weight and x.size != 1):
        return None
    return ops.broadcast(y, shape=result.shape) if x.known.all() else None


def _without_broadcast(x: Value, wide: Value, result: Value) -> Value:
    node = result.producer
    assert node is not None
    operands = list(node.inputs)
    operands[operands.index(wide)] = x
    narrower: Value = node.op(*operands, **node.params)
    return narrower


def _then_broadcast(x: Value, wide: Value, result: Value) -> Value | None:
    node = result.producer
    assert node is not None
    # Quantization stays beside its node. In an empty result, no division by 0 fails.
    if node.op in _ON_QUANTIZED or (node.op in _DIVISIONS and not result.dtype.is_float):
        return None
    return ops.broadcast(_without_broadcast(x, wide, result), shape=result.shape)


def _of_constants(x: Value, wide: Value, result: Value) -> Value | None:
    assert result.producer is not None
    operands = [x, *(each for each in result.producer.inputs if each and each is not wide)]
    folds = all(
        each.size == 1 and each.known is not None and not each.is_weight for each in operands
    )
    return _then_broadcast(x, wide, result) if folds else None


def _still_uniform(x: Value, result: Value) -> Value | None:
    assert result.producer is not None
    blends = result.producer.params.get("mode") in ("linear", "cubic")
    if x.size != 1 or x.known is None or x.is_weight or blends:
        return None
    return ops.broadcast(ops.reshape(x, shape=()), shape=result.shape)


def late_broadcasts(op: AnyOp) -> Iterator[Pattern]:
    """An elementwise op broadcasts by itself, or else is computed before the broadcast."""
    arity = len(op.inputs)
    if op in (*_REARRANGING, ops.resize):
        uniform = any_call(op, _BROADCAST, *[var()] * (arity - 1))
        yield rewrite(uniform.named("result"), shared=True)(_still_uniform)
    for position in range(1 if op.traits.commutative else arity) if is_elementwise(op) else ():
        operands = [_BROADCAST.named("wide") if i == position else var() for i in range(arity)]
        expression = any_call(op, *operands).named("result")
        if arity > 1:  # This applies only if the result keeps its shape.
            yield rewrite(expression, shared=True)(_without_broadcast)
        yield rewrite(expression, shared=True)(_of_constants)
        yield rewrite(expression)(_then_broadcast)


BROADCASTS = (two_broadcasts, and_all_true, late_broadcasts)
