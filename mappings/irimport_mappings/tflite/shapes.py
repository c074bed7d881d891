"""Operators that read or change shapes, or make a tensor of one."""

from collections.abc import Sequence

from irimport import DType, NodeContext, OperandError, RuleSet, Value, dims, ops
from irimport_mappings.common.axes import with_axis
from irimport_mappings.common.shapes import integer_range, with_rest, without_ones
from irimport_mappings.tflite import quantized_values
from irimport_mappings.tflite.fused import Activation, expect_none

rules = RuleSet("tflite")


@rules.lower("SHAPE", ignore="out_type")
def shape(x: Value, *, node: NodeContext) -> Value:
    return ops.cast(ops.shape_of(x), dtype=quantized_values.result_dtype(node))


@rules.lower("RANK")
def rank(x: Value) -> Value:
    return ops.constant(x.rank, DType.INT32)


@rules.lower("RESHAPE")
def reshape(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    """The option counts unless the input is a vector. In early files, [0] there means a scalar."""
    if shape is not None and shape.rank == 1:
        sizes = ops.as_dims(shape)
    else:
        sizes = () if tuple(new_shape) == (0,) else tuple(new_shape)
    return ops.reshape(x, shape=with_rest(x, sizes))


@rules.lower("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    if squeeze_dims:
        return ops.squeeze(x, *{ops.normalize_axis(axis, x.rank) for axis in squeeze_dims})
    return without_ones(x)


@rules.lower("EXPAND_DIMS")
def expand_dims(x: Value, axis: Value) -> Value:
    return with_axis(axis, x.rank + 1, lambda chosen: ops.unsqueeze(x, chosen))


@rules.lower("TRANSPOSE")
def transpose(x: Value, perm: Value) -> Value:
    if (known := ops.as_ints(perm)) is not None:
        return ops.transpose(x, perm=ops.normalize_axes(known, x.rank))
    order = ops.as_value(ops.as_dims(perm))
    sizes = ops.as_dims(ops.gather(ops.shape_of(x), order, axis=0))
    steps = ops.as_value([dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)])
    positions = ops.constant(0)
    for size, step in zip(sizes, ops.as_dims(ops.gather(steps, order, axis=0)), strict=True):
        positions = ops.unsqueeze(positions, -1) + ops.iota(size=size) * step
    return ops.gather(ops.reshape(x, shape=[x.size]), positions, axis=0)


@rules.lower("CONCATENATION")
def concatenation(
    *xs: Value, node: NodeContext, axis: int, fused_activation_function: Activation
) -> Value:
    def piece(index: int, x: Value) -> Value:
        if not quantized_values.takes_codes(node, index) or quantized_values.input_scale(
            node, index
        ) == quantized_values.output_scale(node):
            return x
        (scale, zero), (y_scale, y_zero) = (
            quantized_values.input_scale(node, index),
            quantized_values.output_scale(node),
        )
        ratio = scale * (1 / y_scale)
        steps = ops.cast(x, dtype=DType.FLOAT32) * float(ratio) + float(-zero * ratio)
        return ops.cast(
            ops.clip(quantized_values.rounded(steps) + y_zero, *x.dtype.finite_range), dtype=x.dtype
        )

    expect_none(fused_activation_function)
    pieces = [piece(index, x) for index, x in enumerate(xs)]
    return ops.concat(*pieces, axis=axis) if pieces[0].rank else ops.stack(pieces, 0)


@rules.lower("PACK")
def pack(*xs: Value, values_count: int, axis: int) -> Value:
    if len(xs) != values_count:
        raise OperandError(f"has {len(xs)} inputs, but values_count is {values_count}")
    return ops.stack(xs, axis)


@rules.lower("TILE")
def tile(x: Value, multiples: Value) -> Value:
    return ops.tile(x, axes=range(x.rank), repeats=ops.as_dims(multiples))


@rules.lower("BROADCAST_TO")
def broadcast_to(x: Value, shape: Value) -> Value:
    return ops.broadcast(x, shape=ops.as_dims(shape))


@rules.lower("BROADCAST_ARGS")
def broadcast_args(first: Value, second: Value) -> Value:
    return ops.as_value(ops.broadcast_shapes(ops.as_dims(first), ops.as_dims(second)), first.dtype)


@rules.lower("FILL")
def fill(shape: Value, value: Value) -> Value:
    return ops.broadcast(ops.reshape(value, shape=()), shape=ops.as_dims(shape))


@rules.lower("ZEROS_LIKE")
def zeros_like(x: Value) -> Value:
    return ops.full(x.shape, 0, x.dtype)


@rules.lower("RANGE")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    if start.dtype.is_integer:
        return integer_range(start, limit, delta)
    count = ops.as_dim(ops.cast(ops.ceil(ops.absolute((limit - start) / delta)), dtype=DType.INT64))
    return start + ops.cast(ops.iota(size=count), dtype=start.dtype) * delta
