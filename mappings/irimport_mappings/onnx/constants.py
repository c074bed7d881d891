"""Operators that make a tensor from nothing but attributes, shapes and scalars."""

from irimport import DType, InvalidModelError, IRTensor, NodeContext, Value, dims, ops
from irimport_mappings.common.shapes import integer_range
from irimport_mappings.onnx.family import new_family

rules = new_family()


def zero(dtype: DType) -> Value:
    """The scalar 0; among strings, the empty one."""
    return ops.constant("" if dtype is DType.STRING else 0, dtype)


@rules.lower("Constant")
def constant(
    *,
    node: NodeContext,
    value: IRTensor | None = None,
    sparse_value: IRTensor | None = None,
    value_float: IRTensor | None = None,
    value_floats: IRTensor | None = None,
    value_int: IRTensor | None = None,
    value_ints: IRTensor | None = None,
    value_string: IRTensor | None = None,
    value_strings: IRTensor | None = None,
) -> Value:
    """Some exporters keep every weight in a Constant, so its data is not read here."""
    lists = (value_floats, value_ints, value_strings)
    given = [t for t in (value, sparse_value, value_float, value_int, value_string, *lists) if t]
    if len(given) != 1:
        raise InvalidModelError(f"must have one value attribute, and has {len(given)}")
    (tensor,), (output,) = given, node.source.outputs
    if tensor.size == 1:
        return ops.constant(tensor.numpy())
    return ops.weight(tensor, output.name if output else "")


@rules.lower("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: IRTensor | None = None) -> Value:
    fill = ops.constant(value.numpy().reshape(())) if value else ops.constant(0, DType.FLOAT32)
    return ops.broadcast(fill, shape=ops.as_dims(shape))


@rules.lower("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: DType = DType.FLOAT32) -> Value:
    dtype = start.dtype
    if dtype.is_integer:
        return integer_range(start, limit, delta)
    scalars = [ops.reshape(scalar, shape=()) for scalar in (start, limit, delta)]
    counts = ops.iota(size=dims.maximum(ops.as_dim(ops.count_steps(*scalars)), 0))
    working = dtype if dtype.widened is dtype else stash_type
    start, delta, counts = (ops.cast(v, dtype=working) for v in (scalars[0], scalars[2], counts))
    return ops.cast(start + counts * delta, dtype=dtype)
