"""Operators that read or change a tensor's shape."""

from collections.abc import Sequence

from irimport import Dim, Value, attr, dims, ops
from irimport_mappings.common.axes import with_axes
from irimport_mappings.common.shapes import with_rest, without_ones
from irimport_mappings.common.slices import python_slice
from irimport_mappings.onnx.family import new_family

rules = new_family()

rules.map("Identity", to=ops.identity)
rules.map("Concat", to=ops.concat, axis=attr("axis", default=1))


@rules.lower("Shape")
def shape_of(data: Value, *, start: int = 0, end: int | None = None) -> Value:
    shape = ops.shape_of(data)
    first, size = python_slice(shape.shape[0], start, shape.shape[0] if end is None else end, 1)
    return ops.narrow(shape, 0, first, size)


@rules.lower("Size")
def size_of(data: Value) -> Value:
    return ops.reduce_prod(ops.shape_of(data), axes=[0])


@rules.lower("Reshape")
def reshape(data: Value, shape: Value, *, allowzero: bool = False) -> Value:
    """A 0 copies the input's dimension, and a -1 takes up what is left."""
    given = ops.as_dims(shape)
    if not allowzero and not all(dims.differ(dim, 0) for dim in given):
        given = tuple(_size_or_copy(data, given, axis) for axis in range(len(given)))
    return ops.reshape(data, shape=with_rest(data, given))


def _size_or_copy(data: Value, given: Sequence[Dim], axis: int) -> Dim:
    """The size of `axis`: the one that is given, or that of `data` in place of a 0."""
    dim = given[axis]
    if axis >= data.rank:
        return dim
    old = data.shape[axis]
    exact = dims.if_zero(dim, old, dim)
    if exact == dim or isinstance(dim, int) or not dims.at_most(0, dim) or data.size % dim != 0:
        return exact
    # Here a 0 means that `data` is empty, so a copy fails unless another axis is empty too.
    if all(dims.at_most(1, other) for index, other in enumerate(given) if index != axis):
        return dim
    message = f"the computed size {dim} is 0, which would copy another: pin it with dims or --dim"
    return dim if ops.assume_positive(dims.if_zero(old, 1, dim), message) else exact


@rules.lower("Flatten")
def flatten(x: Value, *, axis: int) -> Value:
    split = ops.normalize_axis(axis, x.rank) if axis != x.rank else axis
    return ops.reshape(x, shape=[dims.product(x.shape[:split]), dims.product(x.shape[split:])])


@rules.lower("Squeeze")
def squeeze(data: Value, axes: Value | None = None) -> Value:
    if axes is not None and axes.size != 0:
        return with_axes(axes, data.rank, lambda known: ops.squeeze(data, *known))
    return without_ones(data)


@rules.lower("Unsqueeze")
def unsqueeze(data: Value, axes: Value) -> Value:
    rank = data.rank + len(ops.as_dims(axes))
    return with_axes(axes, rank, lambda known: ops.unsqueeze(data, *known))


@rules.lower("Transpose")
def transpose(data: Value, *, perm: Sequence[int] | None = None) -> Value:
    return ops.transpose(data, perm=perm or range(data.rank)[::-1])


@rules.lower("Expand")
def expand(x: Value, shape: Value) -> Value:
    return ops.broadcast(x, shape=ops.broadcast_shapes(x.shape, ops.as_dims(shape)))
