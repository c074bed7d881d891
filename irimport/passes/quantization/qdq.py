"""Lowering the integer ops to `dequantize`, a float op and `quantize`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.builder import stored, stored_like
from irimport.core.graph import CoreGraph, CoreNode, Value, all_nodes
from irimport.core.op import AnyOp
from irimport.core.rebuild import Rebuilder, rebuild
from irimport.ir import DType, Provenance, Role, TensorType, dims
from irimport.ops.quantized.requantization import CODES, along_channels
from irimport.passes.cleanup.dead_code import remove_dead_code
from irimport.passes.quantization import reals
from irimport.passes.quantization.floats import FLOAT_LAYERS
from irimport.passes.quantization.integers import selected_from
from irimport.passes.quantization.tabulation import tabulate
from irimport.passes.rewrite.expressions import scalar_of
from irimport.passes.weights.computed import computed, folded, folded_name


def _float_bias(bias: Value, x_scale: Value, weight_scale: Value, channels: Any) -> Value:
    """A stored bias stays stored: TensorRT cannot dequantize int32, nor ONNX int64."""
    step = reals.as_scale(x_scale) * reals.as_scale(weight_scale)
    tensors = [each.initializer for each in (bias, x_scale, weight_scale)]
    if None in tensors or bias.shape != (channels,):
        return ops.broadcast(ops.cast(bias, dtype=DType.FLOAT32) * step, shape=[channels])
    name, type_ = folded_name(bias), TensorType(DType.FLOAT32, bias.shape)
    tensor = computed(lambda sums, a, b: sums.astype(float) * a * b, tensors, type_, name)
    return stored_like(bias, tensor, name)


def _layer(op: AnyOp) -> Callable[..., Value]:
    layer, dequantized_weight = FLOAT_LAYERS[op]

    def lower(*operands: Any, low: int | None, high: int | None, **params: Any) -> Value:
        x, x_scale, x_zero, weight, scale, zero, y_scale, y_zero, bias = operands
        if weight.initializer is not None and not weight.is_weight:  # Or it would be folded.
            weight = stored(weight.initializer, weight.name, Provenance(Role.BUFFER))
        if bias is not None:
            bias = _float_bias(bias, x_scale, scale, _channels(op, weight, params))
        x = reals.dequantized(x, x_scale, x_zero)
        if op is ops.quantized_matmul and weight.rank == 2 and weight.initializer is not None:
            y = _fully_connected(x, weight, scale, zero, bias, **params)
        else:
            y = layer(x, dequantized_weight(weight, scale, zero, params), bias, **params)
        return reals.quantized(y, y_scale, y_zero, low, high)

    return lower


def _fully_connected(
    x: Value, weight: Value, scale: Value, zero: Value, bias: Value | None, *, transposed: bool
) -> Value:
    """The product of a matrix and a weight [out, in].

    Runtimes fuse no other form together with its bias, and onnxruntime rounds the floats of others.
    """
    if not transposed:
        weight = folded(weight, np.transpose, TensorType(weight.dtype, weight.shape[::-1]))
    rows = ops.reshape(x, shape=(dims.product(x.shape[:-1]), x.shape[-1]))
    weight = reals.dequantized(weight, along_channels(scale, 1), along_channels(zero, 1))
    y = ops.linear(rows, weight, bias, transposed=True)
    return ops.reshape(y, shape=(*x.shape[:-1], weight.shape[0]))


def _channels(op: AnyOp, weight: Value, params: Mapping[str, Any]) -> Any:
    if op is ops.quantized_matmul:
        return weight.shape[-2 if params["transposed"] else -1]
    return weight.shape[0] if op is ops.quantized_conv else weight.shape[1] * params["groups"]


def _per_tensor(op: AnyOp) -> Callable[..., Value]:
    def lower(*operands: Value, low: int | None, high: int | None, **params: Any) -> Value:
        *given, scale, zero = operands
        xs = [reals.dequantized(*given[at : at + 3]) for at in range(0, len(given), 3)]
        return reals.quantized(op(*xs, **params), scale, zero, low, high)

    return lower


def _requantize(*operands: Any, **ends: Any) -> Value:
    x, x_scale, x_zero, y_scale, y_zero = operands
    if y_zero.dtype not in CODES:  # It is a step of some integer arithmetic, and no tensor's end.
        return ops.requantize(x, x_scale, x_zero, y_scale, y_zero, rounding="even", **ends)
    return reals.quantized(reals.dequantized(x, x_scale, x_zero), y_scale, y_zero, **ends)


_LOWERINGS: Mapping[AnyOp, Callable[..., Value]] = {
    **{op: _layer(op) for op in FLOAT_LAYERS},
    ops.quantized_add: _per_tensor(ops.add),
    ops.quantized_sub: _per_tensor(ops.sub),
    ops.quantized_mul: _per_tensor(ops.mul),
    ops.quantized_average_pool: _per_tensor(ops.average_pool),
    ops.quantized_mean: _per_tensor(ops.reduce_mean),
    ops.requantize: _requantize,
}


def _is_integer_op(node: CoreNode) -> bool:
    return node.op in _LOWERINGS or (node.op is ops.quantize and node.params["ties_away"])


def _grid_of(x: Value) -> tuple[Value, Value] | None:
    """The one scale and zero point with which `x` was quantized, if floats can hold its steps."""
    node = x.producer
    if node is None or node.op is not ops.quantize or x.dtype not in CODES:
        return None
    _, scale, zero = node.inputs
    if scale is None or zero is None or scale.dtype is not DType.FLOAT32 or scale.rank or zero.rank:
        return None
    return (scale, zero) if 1e-30 < (scalar_of(scale) or 0) < 1e30 else None


def _movement(node: CoreNode, new: Rebuilder) -> Value | None:
    """An op that only moves quantized values, between a pair of its own.

    Runtimes find an integer layer only where each `quantize` leads straight to a `dequantize`.
    """
    operands, count = list(new.operands(node)), len(selected_from(node))
    grid = next(filter(None, map(_grid_of, operands[:count])), None)
    if grid is None or node.outputs[0] in new.graph.outputs:
        return None
    if node.op is ops.pad and node.params["mode"] == "constant":
        operands[1], count = operands[1] or ops.constant(0, grid[1].dtype), 2
    operands[:count] = [ops.dequantize(x, *grid) for x in operands[:count]]
    return reals.quantized(new.copy(node, operands)[0], *grid)


def _rectifier(node: CoreNode, new: Rebuilder) -> Value | None:
    """A `select` that rescales negative steps by one factor, and all others by another."""
    condition, below, above = (value.producer for value in node.inputs if value)
    if not (condition and below and above) or condition.op is not ops.less:
        return None
    if not (below.op is above.op is ops.requantize) or below.params != above.params:
        return None
    (negative, slope, *rest), (steps, scale, *ending) = new.operands(below), new.operands(above)
    tested, limit = new.operands(condition)
    factors = scalar_of(slope), scalar_of(scale)
    if tested is not steps or scalar_of(limit) != 0 or rest != ending or ending[0] is not None:
        return None
    if factors[0] is None or not factors[1] or factors[1] < 0 or ending[2].dtype not in CODES:
        return None
    x, ratio, product = (
        reals.dequantized(steps, scale, None),
        factors[0] / factors[1],
        negative.producer,
    )
    if negative is steps:
        y = ops.leaky_relu(x, slope=ratio)
    elif product and product.op is ops.mul and product.inputs[0] is steps:
        if negative.shape != steps.shape:
            return None
        y = ops.prelu(x, reals.scaled(product.inputs[1], ratio))
    else:
        return None
    return reals.quantized(y, ending[1], ending[2], above.params["low"], above.params["high"])


def _visit(node: CoreNode, new: Rebuilder) -> Value | None:
    if not _is_integer_op(node):
        return _rectifier(node, new) if node.op is ops.select else _movement(node, new)
    operands, params = new.operands(node), new.params(node)
    if node.op is ops.quantize:
        return ops.quantize(*operands, dtype=params["dtype"])
    del params["rounding"]
    return _LOWERINGS[node.op](*operands, **params)


def lower_to_qdq(graph: CoreGraph) -> CoreGraph:
    """`graph` with floats between `dequantize` and `quantize` in place of its integer ops."""
    if any(map(_is_integer_op, all_nodes(graph))):
        graph = remove_dead_code(rebuild(graph, _visit))
    return tabulate(graph)
