"""Other ways to write a node, for an engine that has the operation but not in that form.

A respelling gives one node the same result, so it may be part of a fused op. A detour takes further
nodes, and is tried before the node is decomposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.core.op import AnyOp
from irimport.ir import Dim, DType, dims
from irimport.ir.errors import OperandError
from irimport.passes.rewrite.expressions import scalar_of
from irimport.passes.weights.views import is_reshape

RESPELT_FROM: Mapping[AnyOp, Sequence[AnyOp]] = {
    ops.linear: (ops.matmul,),
    ops.clip: (ops.relu,),
    ops.maximum: (ops.relu,),
    ops.reshape: (ops.identity,),
}
"""The other ops whose nodes can be written as each of these, on the same first operand."""


def respellings(node: CoreNode, op: AnyOp) -> list[tuple[Sequence[Any], Mapping[str, Any]]]:
    """The operands and parameters with which `op` gives the result of `node`. It emits ops."""
    found = [(node.inputs, node.params)] if node.op is op else []
    x: Any = node.inputs[0] if node.inputs else None
    if op is ops.linear and node.op is ops.matmul:
        weight: Any = node.inputs[1]
        if x.dtype.is_float and weight.rank == 2:
            found.append(((x, weight, None), {"transposed": False}))
    elif op is ops.reshape and node.op is ops.identity:
        found.append(((x,), {"shape": x.shape}))
    elif node.op is ops.relu and op is not node.op:
        zero = ops.constant(0, x.dtype)
        found.append(((x, zero, None) if op is ops.clip else (x, zero), {}))
    elif op is ops.average_pool and {*node.params["before"], *node.params["after"]} == {0}:
        found.append(((x,), {**node.params, "count_padding": not node.params["count_padding"]}))
    elif op is ops.attention and node.inputs[3] is None and not node.params["lower_right"]:
        flipped = {"zero_masked_rows": not node.params["zero_masked_rows"]}  # No row is masked.
        found += [] if node.params["window"] else [(node.inputs, {**node.params, **flipped})]
    if op is ops.linear and found:
        (_, weight, bias), params = found[0]
        turned = transposed(weight, (1, 0))
        found.append(((x, turned, bias), {"transposed": not params["transposed"]}))
    return found


def transposed(x: Value, perm: Sequence[int]) -> Value:
    """`transpose`, joined with the one that made `x` if there is one."""
    node = x.producer
    if node is None or node.op is not ops.transpose or node.inputs[0] is None:
        return ops.transpose(x, perm=perm)
    return ops.transpose(node.inputs[0], perm=[node.params["perm"][axis] for axis in perm])


def neutral_number(op: AnyOp, operand: str, dtype: DType) -> float | None:
    """The number that does the same as leaving the operand out, if there is one."""
    if op is ops.clip and dtype.is_float:
        return -math.inf if operand == "low" else math.inf
    return 0 if op is ops.pad else None


def neutral_tensor(
    op: AnyOp, operand: str, operands: Sequence[Any], params: Mapping[str, Any], result: Value
) -> Value | None:
    """The constant that does the same as leaving the operand out, if there is one."""
    shape: Sequence[Dim]
    dtype = operands[0].dtype
    if operand == "zero_point" and op in (ops.quantize, ops.dequantize):
        shape, dtype = operands[1].shape, params.get("dtype", dtype)
    elif op in (ops.layer_norm, ops.rms_norm):
        shape = result.shape[params["axis"] :]
    elif op in (ops.linear, ops.conv, ops.conv_transpose, ops.group_norm, ops.instance_norm):
        shape = [result.shape[-1 if params.get("channels_last", True) else 1]]
    else:
        number = neutral_number(op, operand, dtype)
        return None if number is None else ops.constant(number, dtype)
    sizes = [dim for dim in shape if isinstance(dim, int)]
    fill = np.array(operand == "scale", dtype.numpy)
    return ops.constant(np.full(sizes, fill)) if len(sizes) == len(shape) else None


def _require(condition: object) -> None:
    if not condition:
        raise OperandError("the detour does not apply")


def _padded_first(op: AnyOp, x: Value, *rest: Any, before: Any, after: Any, **params: Any) -> Any:
    _require({*before, *after} != {0} and params.get("count_padding", True))
    fill = 0 if op is not ops.max_pool else -math.inf
    lead, tail = ((0,), (0,)) if params["channels_last"] else ((0, 0), ())
    x = ops.pad(x, fill, before=(*lead, *before, *tail), after=(*lead, *after, *tail))
    return op(x, *rest, before=[0] * len(before), after=[0] * len(after), **params)


def _as_one_row(op: AnyOp, x: Value, *rest: Any, **params: Any) -> Any:
    _require(x.rank == 3)
    axis = 1 if params["channels_last"] else 2
    firsts = {"window": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0}
    params |= {name: (first, *params[name]) for name, first in firsts.items() if name in params}
    weights = [ops.unsqueeze(rest[0], 2), *rest[1:]] if rest else []
    return ops.squeeze(op(ops.unsqueeze(x, axis), *weights, **params), axis)


def _with_channels_last(op: AnyOp, x: Value, *rest: Any, channels_last: bool, **params: Any) -> Any:
    _require(not channels_last)
    return ops.move_axis(op(ops.move_axis(x, 1, -1), *rest, channels_last=True, **params), -1, 1)


def _bias_apart(op: AnyOp, x: Value, weight: Value, bias: Any, **params: Any) -> Any:
    _require(bias)
    spatial = 0 if params["channels_last"] else x.rank - 2
    return op(x, weight, **params) + ops.reshape(bias, shape=[bias.size, *[1] * spatial])


def _affine_apart(op: AnyOp, x: Value, scale: Any, bias: Any = None, **params: Any) -> Any:
    _require((scale or bias) and x.dtype is x.dtype.widened)
    y = op(x, **params) * scale if scale else op(x, **params)
    return y + bias if bias else y


def _on_rows(op: AnyOp, x: Value, *rest: Any, **params: Any) -> Any:
    """With the leading axes as one, for an op that works on the last."""
    _require(x.rank != 2 and params.get("axis", x.rank - 1) == x.rank - 1)
    rows = ops.reshape(x, shape=[dims.product(x.shape[:-1]), x.shape[-1]])
    y = op(rows, *rest, **params | ({"axis": 1} if "axis" in params else {}))
    return ops.reshape(y, shape=[*x.shape[:-1], y.shape[-1]])


def _on_last_axis(op: AnyOp, x: Value, *, axis: int) -> Any:
    _require(axis != x.rank - 1)
    return ops.move_axis(op(ops.move_axis(x, axis, -1), axis=-1), -1, axis)


def _as_slice(_: AnyOp, x: Value, indices: Value, *, axis: int) -> Any:
    index, size = scalar_of(indices), x.shape[axis]
    _require(index is not None and isinstance(size, int) and -size <= index < size)
    one = ops.narrow(x, axis, index % size, 1)  # type: ignore[operator,arg-type]
    return ops.reshape(one, shape=[*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _on_first_axis(op: AnyOp, x: Value, indices: Value, *, axis: int) -> Any:
    _require(axis)
    y, count = op(ops.move_axis(x, axis, 0), indices, axis=0), indices.rank
    return ops.transpose(
        y, perm=[*range(count, count + axis), *range(count), *range(count + axis, y.rank)]
    )


def _keeping_or_not(op: AnyOp, x: Value, *, keep: bool, **params: Any) -> Any:
    axes = params["axes"] if "axes" in params else [params["axis"]]
    return (ops.unsqueeze if keep else ops.squeeze)(op(x, keep=not keep, **params), *axes)


def _as_pool(op: AnyOp, x: Value, *, axes: Sequence[int], keep: bool) -> Any:
    window = [size for size in x.shape[2:] if isinstance(size, int) and size > 0]
    _require(window and sorted(axes) == [*range(2, x.rank)] and len(window) == len(axes))
    ones, zeros = [1] * len(axes), [0] * len(axes)
    pool: AnyOp = ops.average_pool if op is ops.reduce_mean else ops.max_pool
    y = pool(x, window=window, strides=ones, dilations=ones, before=zeros, after=zeros)
    return y if keep else ops.squeeze(y, *axes)


def _broadcast_first(op: AnyOp, *operands: Value) -> Any:
    shape = ops.broadcast_shapes(*(x.shape for x in operands))
    _require(any(x.shape != shape for x in operands))
    return op(*(ops.broadcast(x, shape=shape) for x in operands))


def _as_sum(_: AnyOp, x: Value, y: Value) -> Any:
    _require(x.dtype.is_float or (x.dtype.is_integer and x.dtype.finite_range[0] < 0))
    return x + y * -1


def _as_product(_: AnyOp, x: Value, y: Value) -> Any:
    _require(scalar_of(y) == 2 and y.rank <= x.rank)
    return x * x


def _as_reshape(_: AnyOp, x: Value, *, perm: Sequence[int]) -> Any:
    _require(is_reshape(x.shape, perm))
    return ops.reshape(x, shape=[x.shape[axis] for axis in perm])


def _with_additive_mask(op: AnyOp, *operands: Any, **params: Any) -> Any:
    *matrices, mask = operands
    _require(mask and mask.dtype is DType.BOOL)
    return op(*matrices, ops.select(mask, ops.constant(0, matrices[0].dtype), -math.inf), **params)


def _zeroed_afterward(op: AnyOp, *operands: Any, zero_masked_rows: bool, **params: Any) -> Any:
    mask = operands[-1]
    _require(
        zero_masked_rows and not params["causal"] and mask and mask.dtype.is_float and mask.rank
    )
    is_masked = ops.equal(ops.reduce_max(mask, axes=[-1], keep=True), -math.inf)
    return ops.select(is_masked, 0, op(*operands, **params))


def _as_linear(_: AnyOp, x: Value, weight: Value) -> Any:
    return ops.linear(x, weight)


_POOLS = (ops.max_pool, ops.average_pool)
_CONVOLUTIONS = (ops.conv, ops.conv_transpose)
_SOFTMAXES = (ops.softmax, ops.log_softmax)
_REDUCTIONS = (ops.reduce_sum, ops.reduce_mean, ops.reduce_max, ops.reduce_min, ops.reduce_prod)
_BINARY = (ops.add, ops.sub, ops.mul, ops.div, ops.maximum, ops.minimum, ops.power)
_ON_IMAGES = (ops.batch_norm, ops.group_norm, ops.instance_norm, ops.depth_to_space)

DETOURS: Sequence[tuple[Sequence[AnyOp], Callable[..., Any]]] = (
    ((*_CONVOLUTIONS, *_POOLS), _as_one_row),
    ((ops.conv, *_POOLS), _padded_first),
    ((*_CONVOLUTIONS, *_POOLS, *_ON_IMAGES), _with_channels_last),
    (_CONVOLUTIONS, _bias_apart),
    ((ops.linear, ops.layer_norm, ops.rms_norm, *_SOFTMAXES), _on_rows),
    ((ops.layer_norm, ops.rms_norm), _affine_apart),
    (_SOFTMAXES, _on_last_axis),
    ((*_REDUCTIONS, ops.argmax, ops.argmin), _keeping_or_not),
    ((ops.reduce_mean, ops.reduce_max), _as_pool),
    ((ops.gather,), _as_slice),
    ((ops.gather,), _on_first_axis),
    ((ops.sub,), _as_sum),
    ((ops.power,), _as_product),
    ((*_BINARY, ops.equal, ops.less, ops.select), _broadcast_first),
    ((ops.transpose,), _as_reshape),
    ((ops.matmul,), _as_linear),
    ((ops.attention,), _with_additive_mask),
    ((ops.attention,), _zeroed_afterward),
)
"""Each function gets the op and a node's arguments, and raises `OperandError` if it is no use."""
