"""Turning quantized weights into float ones, and the ops that read them into float ops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes, operands_named
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.core.views import viewed
from irimport.ir import DType
from irimport.ops.quantized.blocks import decoded_weight
from irimport.ops.quantized.requantization import along_channels
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.quantization.tables import with_decoded_table
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import rewrite
from irimport.passes.rewrite.precedence import apply_patterns
from irimport.passes.weights.constants import constants_in, store

_MAX_GROWTH = 64
"""How much larger than its integers a weight may become: those of one bit may stand for float64."""


def _reals(x: Value, scale: Value, zero: Value | None, trailing: int = 0) -> Value:
    """Integers as floats. A vector of scales lies along the axis that has `trailing` after it."""
    scale = along_channels(ops.cast(scale, dtype=DType.FLOAT32), trailing)
    return ops.dequantize(x, scale, zero and along_channels(zero, trailing))


def _product(x: Value, weight: Value, bias: Value | None, *, transposed: bool = False) -> Value:
    if weight.rank == 2 and (bias is None or bias.shape[0] == weight.shape[not transposed]):
        return ops.linear(x, weight, bias, transposed=transposed)
    product = x @ (ops.move_axis(weight, -1, -2) if transposed else weight)
    return product if bias is None else product + bias


def _transposed_filters(
    weight: Value, scale: Value, zero: Value, params: Mapping[str, Any]
) -> Value:
    groups, (channels, out, *window) = params["groups"], weight.shape
    if groups == 1 or scale.size == zero.size == 1:
        return _reals(weight, scale, zero, len(window))
    grouped = ops.reshape(weight, shape=(groups, channels // groups, out, *window))
    each = (groups, 1, out)
    scale, zero = (v if v.size == 1 else ops.reshape(v, shape=each) for v in (scale, zero))
    return ops.reshape(_reals(grouped, scale, zero, len(window)), shape=weight.shape)


def _in_floats(
    layer: Callable[..., Value], weights: Callable[[Value, Value, Value, Mapping[str, Any]], Value]
) -> Callable[..., Value]:
    """A layer from integers to integers as `dequantize`, the float `layer` and `quantize`."""

    def emit(*operands: Any, low: int | None, high: int | None, **params: Any) -> Value:
        x, x_scale, x_zero, weight, scale, zero, y_scale, y_zero, bias = operands
        del params["rounding"]
        x_scale, scale, y_scale = (
            ops.cast(s, dtype=DType.FLOAT32) for s in (x_scale, scale, y_scale)
        )
        if bias is not None:
            bias = ops.broadcast(bias, shape=ops.broadcast_shapes(bias.shape, scale.shape))
            bias = ops.dequantize(bias, x_scale * scale)
        y = layer(_reals(x, x_scale, x_zero), weights(weight, scale, zero, params), bias, **params)
        return ops.clip(ops.quantize(y, y_scale, y_zero, dtype=y_zero.dtype), low, high)

    return emit


def _scaled_matmul(*operands: Any) -> Value:
    x, weight, bias = _reals(*operands[:3]), _reals(*operands[3:6]), operands[6]
    y = _product(x, weight, bias and ops.cast(bias, dtype=x.dtype))
    return ops.cast(y, dtype=operands[1].dtype)


def _block_quantized_linear(*operands: Any, **how: int) -> Value:
    x, weight, scales, zero_points, bias = operands
    return ops.linear(x, decoded_weight(weight, scales, zero_points, **how), bias, transposed=True)


FLOAT_LAYERS: Mapping[AnyOp, tuple[Callable[..., Value], Callable[..., Value]]] = {
    ops.quantized_conv: (ops.conv, lambda w, s, z, _: _reals(w, s, z, w.rank - 1)),
    ops.quantized_conv_transpose: (ops.conv_transpose, _transposed_filters),
    ops.quantized_matmul: (_product, lambda w, s, z, how: _reals(w, s, z, int(how["transposed"]))),
}
"""For each integer layer, the float one and the function that dequantizes its weight."""

_FLOAT_FORMS: Mapping[AnyOp, Callable[..., Value]] = {
    **{op: _in_floats(*functions) for op, functions in FLOAT_LAYERS.items()},
    ops.scaled_matmul: _scaled_matmul,
    ops.block_quantized_linear: _block_quantized_linear,
}


def _has_stored_weight(node: CoreNode) -> bool:
    """A product of two computed tensors stays in integers."""
    if node.op not in _FLOAT_FORMS:
        return False
    (weight,) = operands_named(node, ["weight"])
    return viewed(weight).initializer is not None


def _with_float_layers(graph: CoreGraph) -> CoreGraph:
    def visit(node: CoreNode, new: Rebuilder) -> Value | None:
        if not _has_stored_weight(node):
            return None
        return _FLOAT_FORMS[node.op](*new.operands(node), **new.params(node))

    return rebuild(graph, visit) if any(map(_has_stored_weight, all_nodes(graph))) else graph


_SUMS = call(ops.integer_conv, *[var()] * 4, **dict.fromkeys(ops.integer_conv.attributes, var()))
_SCALE = call(ops.mul, var("x_scale"), var("scale"))


@rewrite(call(ops.mul, call(ops.cast, _SUMS.named("sums"), dtype=DType.FLOAT32), _SCALE))
def with_float_filters(sums: Value, x_scale: Value, scale: Value) -> Value | None:
    """A dynamically quantized convolution."""
    assert sums.producer is not None
    operands: Sequence[Any] = sums.producer.inputs
    x, weight, x_zero, zero = operands
    if weight.initializer is None or scale.known is None or scale.size != 1 or x_scale.rank:
        return None
    filters = _reals(weight, ops.reshape(scale, shape=()), zero, weight.rank - 1)
    return ops.conv(_reals(x, x_scale, x_zero), filters, **sums.producer.params)


def _is_quantized(weight: Value) -> bool:
    return weight.is_weight and weight.dtype.bits <= (16 if weight.dtype.is_integer else 8)


def dequantize_weights(graph: CoreGraph) -> CoreGraph:
    """`graph` with a stored weight in place of each float tensor that is decoded from integers."""
    graph = apply_patterns(_with_float_layers(graph), [with_decoded_table, with_float_filters])
    nodes = all_nodes(graph)
    constants = constants_in(graph, nodes, _MAX_GROWTH)
    decoded = {value for value in graph.initializers if _is_quantized(value)}
    read = set(graph.outputs)
    for node in nodes:
        if constants.keys().isdisjoint(node.outputs):
            read.update(filter(None, node.inputs), *(sub.outputs for sub in node.subgraphs))
        elif node.op is ops.dequantize or not decoded.isdisjoint(node.inputs):
            decoded.update(value for value in node.outputs if value in constants)
    floats = [v for v in decoded & read if v.producer and v.dtype.is_float and v.dtype.bits >= 16]
    return remove_dead_code(store(graph, {v: constants[v] for v in floats})) if floats else graph
