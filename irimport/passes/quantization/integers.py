"""Turning `dequantize`, a float op and `quantize` into the op from integers to integers."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, SourceNode, Value, all_nodes, all_uses
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import Dim, dims
from irimport.ir.errors import OperandError
from irimport.ops.quantized.requantization import CODES
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.quantization.bounds import narrowed
from irimport.passes.quantization.operands import (
    MAX_DEPTH,
    Codes,
    codes_behind,
    integer_bias,
    may_overflow,
    number_as_codes,
)
from irimport.passes.rewrite.expressions import scalar_of


@attrs.frozen
class _Result:
    """The integers that are wanted: a scalar scale and zero point, and what they are clipped to."""

    scale: Value
    zero: Value
    low: int | None = None
    high: int | None = None

    def code_of(self, real: float, like: Value) -> int:
        """The code of a number of the type of `like`."""
        assert ops.quantize.compute is not None
        number, dtype = np.asarray(real, like.dtype.numpy), self.zero.dtype
        with np.errstate(all="ignore"):
            return int(ops.quantize.compute(number, self.scale.known, self.zero.known, dtype=dtype))

    def within(self, low: int, high: int) -> _Result:
        """The same, of a value that is first clipped to the numbers of those quantized values."""
        ends = narrowed(self.zero.dtype, (low, high), (self.low, self.high))
        return _Result(self.scale, self.zero, *ends)

    def emit(self, op: AnyOp, *operands: Value, bias: Value | None = None, **params: Any) -> Value:
        """`op` on `operands`, ending in these quantized values."""
        last = [self.scale, self.zero, *([bias] if bias else [])]
        result: Value = op(*operands, *last, low=self.low, high=self.high, **params)
        return result


def _layer(
    op: AnyOp,
    operands: list[Any],
    params: dict[str, Any],
    result: _Result,
    axis: int | None,
    depth: Dim,
) -> Value | None:
    """A layer that sums `depth` products, and whose weight has the output channels along `axis`."""
    x, weight = codes_behind(operands[0]), codes_behind(operands[1], axis)
    if x is None or weight is None or may_overflow(x, weight, axis, depth):
        return None
    bias = operands[2] if len(operands) > 2 else None
    if bias is not None and (bias := integer_bias(bias, x, weight, result.scale)) is None:
        return None
    return result.emit(op, *x, *weight, bias=bias, **params)


def _product(operands: list[Any], params: dict[str, Any], result: _Result) -> Value | None:
    rank = operands[1].rank
    axis = None if rank < 2 else rank - 1 - params.get("transposed", False)
    return _layer(ops.quantized_matmul, operands, params, result, axis, operands[0].shape[-1])


def _conv(operands: list[Any], params: dict[str, Any], result: _Result) -> Value | None:
    depth = dims.product(operands[1].shape[1:])
    return _layer(ops.quantized_conv, operands, params, result, 0, depth)


def _conv_transpose(operands: list[Any], params: dict[str, Any], result: _Result) -> Value | None:
    (channels, _, *window), groups = operands[1].shape, params["groups"]
    axis, depth = 1 if groups == 1 else None, channels // groups * dims.product(window)
    return _layer(ops.quantized_conv_transpose, operands, params, result, axis, depth)


_Fuse = Callable[[list[Any], dict[str, Any], _Result], Value | None]


def _per_tensor(op: AnyOp) -> _Fuse:
    def fuse(operands: list[Any], params: dict[str, Any], result: _Result) -> Value | None:
        found = [codes_behind(operand) for operand in operands]
        peer = next(filter(None, found), None)
        parts: list[Value] = []
        for operand, codes in zip(operands, found, strict=True):
            if not (codes := codes or (peer and number_as_codes(operand, peer.codes.dtype))):
                return None
            parts += codes
        return result.emit(op, *parts, **params)

    return fuse


def _quotient(operands: list[Any], params: dict[str, Any], result: _Result) -> Value | None:
    x, divisor = operands
    if not scalar_of(divisor) or divisor.is_weight or divisor.dtype.bits < 32:
        return None
    return _COUNTERPARTS[ops.mul]([x, 1 / divisor], params, result)


_COUNTERPARTS: Mapping[AnyOp, _Fuse] = {
    ops.conv: _conv,
    ops.conv_transpose: _conv_transpose,
    ops.linear: _product,
    ops.matmul: _product,
    ops.add: _per_tensor(ops.quantized_add),
    ops.sub: _per_tensor(ops.quantized_sub),
    ops.mul: _per_tensor(ops.quantized_mul),
    ops.div: _quotient,
    ops.average_pool: _per_tensor(ops.quantized_average_pool),
    ops.reduce_mean: _per_tensor(ops.quantized_mean),
}


def clipping(node: CoreNode) -> tuple[Value, float, float] | None:
    """The operand and the bounds, if all that `node` does is to clip to constants."""
    x, *others = node.inputs or [None]
    if node.op is ops.relu:
        return None if x is None else (x, 0.0, math.inf)
    if node.op is ops.clip:
        ends = others
    elif node.op in (ops.maximum, ops.minimum):
        x, end = (others[0], x) if scalar_of(x) is not None else (x, others[0])
        ends = [end, None] if node.op is ops.maximum else [None, end]
    else:
        return None
    low, high = (
        open_ if end is None else scalar_of(end)
        for end, open_ in zip(ends, (-math.inf, math.inf), strict=True)
    )
    if x is None or x.type != node.outputs[0].type or low is None or high is None:
        return None
    return None if math.isnan(low) or math.isnan(high) else (x, low, high)


def _requantized(x: Codes, result: _Result) -> Value:
    pairs = (x.scale, result.scale), (x.zero, result.zero)
    if all(a.dtype is b.dtype and scalar_of(a) == scalar_of(b) for a, b in pairs):
        return ops.clip(x.codes, result.low, result.high)
    return result.emit(ops.requantize, *x)


class _Fuser:
    """Walks back from each `quantize`. Float nodes are copied too, and are left dead."""

    def __init__(self, graph: CoreGraph) -> None:
        self.has_changed = False
        self._uses = collections.Counter(all_uses(graph))
        self._homes: dict[CoreNode, CoreGraph] = {}

    def visit(self, node: CoreNode, new: Rebuilder) -> Value | None:
        self._homes[node] = new.graph
        if node.op is not ops.quantize or node.params["dtype"] not in CODES:
            return None
        if node.params["ties_away"]:  # The ops that this makes round ties to even.
            return None
        x, (_, scale, zero) = node.inputs[0], new.operands(node)
        zero = zero or ops.constant(0, node.params["dtype"])
        if x is None or not 0 < (scalar_of(scale) or 0) < math.inf or scalar_of(zero) is None:
            return None
        result = _Result(ops.reshape(scale, shape=()), ops.reshape(zero, shape=()))
        try:
            codes = self._codes_of(x, result, new, MAX_DEPTH)
        except OperandError:  # The integer op does not take such operands.
            codes = None
        new.builder.sources, new.builder.scope = node.sources, node.scope
        self.has_changed |= codes is not None
        return codes

    def _codes_of(self, x: Value, result: _Result, new: Rebuilder, depth: int) -> Value | None:
        """The old value `x` as `result`, made without floats."""
        node, builder = x.producer, new.builder
        if node is None or not depth or not x.has_rank:
            return None
        if codes := codes_behind(new[x]):
            return _requantized(codes, result)
        # Work that something else reads would be done twice, or on each iteration of a loop.
        if self._uses[x] > 1 or self._homes[node] is not new.graph or x.binds:
            return None
        following = builder.sources
        if clipped := clipping(node):
            builder.sources = (*node.sources, *following)
            narrower = result.within(*(result.code_of(end, x) for end in clipped[1:]))
            return self._codes_of(clipped[0], narrower, new, depth - 1)
        builder.scope, builder.sources = node.scope, node.sources
        operands, params = list(new.operands(node)), new.params(node)
        if fuse := _COUNTERPARTS.get(node.op):
            before = (source for each in operands if each for source in _dequantizers(each))
            builder.sources = tuple(dict.fromkeys((*before, *following, *node.sources)))
            return fuse(operands, params, result)
        # What `max_pool` gives for a window of padding is the least code, whatever the bounds.
        inner = result if node.op.traits.view else _Result(result.scale, result.zero)
        for index, each in enumerate(selected := selected_from(node)):
            builder.sources = ()
            if (part := self._codes_of(each, inner, new, depth - 1)) is None:
                return None
            operands[index] = part
        if node.op is ops.pad and params["mode"] == "constant":
            if (fill := scalar_of(operands[1]) if operands[1] else 0) is None:
                return None
            operands[1] = ops.constant(result.code_of(fill, x), result.zero.dtype)
        if not selected:
            return None
        builder.scope, builder.sources = node.scope, (*following, *node.sources)
        y: Value = node.op(*operands, **params)
        return y if inner is result else ops.clip(y, result.low, result.high)


def selected_from(node: CoreNode) -> list[Value]:
    """The operands of which `node` only repeats elements, padding aside; none if it computes."""
    op, traits = node.op, node.op.traits
    is_nearest = op is ops.resize and node.params["mode"] not in ("linear", "cubic")
    if not (traits.view or traits.selecting or is_nearest or op is ops.pad) or node.outputs[1:]:
        return []
    return list(filter(None, node.inputs if op.signature.is_variadic else node.inputs[:1]))


def _dequantizers(x: Value) -> tuple[SourceNode, ...]:
    node = x.producer
    return node.sources if node is not None and node.op is ops.dequantize else ()


def fuse_integer_ops(graph: CoreGraph) -> CoreGraph:
    """`graph` with integer ops wherever its floats only lead from integers to integers."""
    if not any(node.op is ops.quantize for node in all_nodes(graph)):
        return graph
    fuser = _Fuser(graph)
    fused = rebuild(graph, fuser.visit)
    return remove_dead_code(fused) if fuser.has_changed else graph
