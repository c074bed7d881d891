"""Rotary embeddings and gated activations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from irimport import ops
from irimport.core.builder import current_builder
from irimport.core.graph import CoreNode, Value
from irimport.ir import Dim
from irimport.ops.nn.decoder import GATES
from irimport.passes.rewrite.expressions import Expression, call, var
from irimport.passes.rewrite.pattern import rewrite

_MAX_VISITS = 64
_MAX_ELEMENTS_READ = 2**25

FIRST, SECOND, COS, SIN = map(var, ("first", "second", "cos", "sin"))


def _joined(first: Expression, second: Expression) -> Expression:
    """One after the other along the last axis, or else interleaved."""
    columns = (call(ops.reshape, x, shape=var("column")) for x in (first, second))
    interleaved = call(ops.reshape, call(ops.concat, *columns, axis=-1), shape=var())
    return (call(ops.concat, first, second, axis=-1) | interleaved).named("joined")


class _Piece(NamedTuple):
    whole: Value | None
    start: Dim
    step: Dim


def _as_piece(x: Value) -> _Piece:
    """Where `x` lies along the last axis of the value that it is cut from."""
    node, last = x.producer, x.rank - 1
    if node and node.op is ops.strided_slice and node.params["axes"] == (last,):
        return _Piece(node.inputs[0], node.params["starts"][0], node.params["steps"][0])
    if node and node.op is ops.split and node.params["axis"] == last:
        return _Piece(node.inputs[0], sum(node.params["sizes"][: node.outputs.index(x)]), 1)
    return _Piece(None, 0, 1)


def _paired(
    first: Value, second: Value, joined: Value, column: Sequence[Dim] | None
) -> Value | None:
    """The value whose features are the pairs of `first` and `second`, in the order of `joined`."""
    whole, start, step = _as_piece(first)
    if whole is None or first.shape != second.shape:
        return None
    pairs = first.shape[-1]
    if joined.shape != (*first.shape[:-1], 2 * pairs) or column not in (None, (*first.shape, 1)):
        return None
    gap, stride = (1, 2) if column else (pairs, 1)
    if step != stride or _as_piece(second) != (whole, start + gap, stride):
        return None
    return ops.narrow(whole, -1, start, 2 * pairs)


_TURNED = _joined(call(ops.neg, SECOND), FIRST)


@rewrite(call(ops.add, call(ops.mul, var("x"), COS), call(ops.mul, _TURNED, SIN)))
def rotary_by_features(
    x: Value,
    cos: Value,
    sin: Value,
    first: Value,
    second: Value,
    joined: Value,
    column: Sequence[Dim] | None,
) -> Value | None:
    """`x * cos + rotate_half(x) * sin`, with tables that have each angle twice."""
    if _paired(first, second, joined, column) is not x:
        return None
    pairs, interleaved = first.shape[-1], column is not None
    for table in (cos, sin):
        if table.shape[-1:] != x.shape[-1:] or not _is_doubled(table, interleaved):
            return None
    cos, sin = (
        (None if interleaved else _before_doubling(table))
        or ops.narrow(table, -1, 0, pairs, 1 + interleaved)
        for table in (cos, sin)
    )
    return ops.rotary(x, cos, sin, interleaved=interleaved)


def _before_doubling(table: Value) -> Value | None:
    """`f(angles)` for a table `f(concat(angles, angles))`. Each node stays in its module."""
    chain: list[CoreNode] = []
    node = table.producer
    while node and node.op is not ops.concat and len(chain) < _MAX_VISITS:
        x, *others = node.inputs
        if x is None or x.shape[-1:] != table.shape[-1:]:
            return None
        is_by_number = all(v and v.known is not None and v.known.size == 1 for v in others)
        if not (node.op is ops.reshape or (node.op.traits.elementwise and is_by_number)):
            return None
        chain.append(node)
        node = x.producer
    if node is None or node.op is not ops.concat or node.params["axis"] != node.outputs[0].rank - 1:
        return None
    half, builder = node.inputs[0], current_builder()
    assert half is not None
    scope = builder.scope
    for node in reversed(chain):
        builder.scope, params = node.scope, dict(node.params)
        if node.op is ops.reshape:
            params["shape"] = (*params["shape"][:-1], half.shape[-1])
        half = node.op(half, *node.inputs[1:], **params)
    builder.scope = scope
    return half


_REAL = call(ops.sub, call(ops.mul, FIRST, COS), call(ops.mul, SECOND, SIN))
_IMAGINARY = call(ops.add, call(ops.mul, FIRST, SIN), call(ops.mul, SECOND, COS))


@rewrite(_joined(_REAL, _IMAGINARY))
def rotary_by_pairs(
    cos: Value, sin: Value, first: Value, second: Value, joined: Value, column: Sequence[Dim] | None
) -> Value | None:
    """The product of complex numbers, with its real and imaginary parts joined."""
    if not cos.shape[-1:] == sin.shape[-1:] == first.shape[-1:]:
        return None
    x = _paired(first, second, joined, column)
    return x and ops.rotary(x, cos, sin, interleaved=column is not None)


_ROTATED = call(ops.rotary, FIRST, COS, SIN, interleaved=var("interleaved"))


@rewrite(call(ops.concat, _ROTATED, SECOND, axis=-1))
def partial_rotary(
    first: Value, second: Value, cos: Value, sin: Value, interleaved: bool
) -> Value | None:
    """The features that are not turned may pass through the op."""
    whole, *place = _as_piece(first)
    if whole is None or place != [0, 1] or _as_piece(second) != (whole, first.shape[-1], 1):
        return None
    return ops.rotary(whole, cos, sin, interleaved=interleaved)


def _is_doubled(table: Value, interleaved: bool) -> bool:
    """Whether the last axis provably holds the same for both features of each pair."""
    pending = [table]
    for visits, value in enumerate(pending):
        if visits > _MAX_VISITS or not value.has_rank:
            return False
        if value.shape[-1:] in ((), (1,)):
            continue
        node = value.producer
        if value.initializer is not None or value.known is not None:
            if not _holds_doubles(value, interleaved):
                return False
        elif node is None or (sources := _doubled_if(node, interleaved)) is None:
            return False
        else:
            pending += sources
    return True


def _holds_doubles(value: Value, interleaved: bool) -> bool:
    size = value.size
    if not isinstance(size, int) or size > _MAX_ELEMENTS_READ or (array := value.constant) is None:
        return False
    halves = (array[..., ::2], array[..., 1::2]) if interleaved else np.array_split(array, 2, -1)
    return np.array_equal(*halves)


def _doubled_if(node: CoreNode, interleaved: bool) -> Sequence[Value] | None:
    """The operands on which it depends whether the result is doubled, if it can be known."""
    op, params, result = node.op, node.params, node.outputs[0]
    operands, last = [x for x in node.inputs if x is not None], result.rank - 1
    if not operands or not operands[0].has_rank:
        return None
    x = operands[0]
    if (op.traits.elementwise and op.pure) or op is ops.broadcast:
        return operands
    if op is ops.concat:
        is_twice = not interleaved and operands == [x, x]
        return operands if params["axis"] != last else [] if is_twice else None
    if op is ops.reshape and interleaved and x.shape[-1:] == (2,) and x.producer:
        # `repeat_interleave` puts each element twice into a further axis.
        sources = [source for source in x.producer.inputs if source is not None]
        is_copied = x.producer.op in (ops.broadcast, ops.tile, ops.concat) and len({*sources}) == 1
        if is_copied and sources[0].shape[-1:] == (1,):
            return []
    keeps_last_axis = (
        (op is ops.reshape and x.shape[-1:] == result.shape[-1:])
        or (op is ops.transpose and params["perm"][-1] == last)
        or (op is ops.strided_slice and last not in params["axes"])
        or (op in (ops.gather, ops.split) and params["axis"] != x.rank - 1)
    )
    return [x] if keeps_last_axis else None


_OPENED = (
    call(ops.silu, var("gate"))
    | call(ops.gelu, var("gate"), approximate=var())
    | call(ops.sigmoid, var("gate"))
)


@rewrite(call(ops.mul, _OPENED.named("opened"), var("x")))
def glu(gate: Value, opened: Value, x: Value) -> Value | None:
    """An activation times a value of its own shape."""
    node = opened.producer
    if node is None or gate.shape != x.shape or x.initializer is not None:
        return None
    name = next(name for name, gating in GATES.items() if gating == (node.op, node.params))
    return ops.glu(gate, x, activation=name)


PATTERNS = (rotary_by_features, rotary_by_pairs, partial_rotary, glu)
