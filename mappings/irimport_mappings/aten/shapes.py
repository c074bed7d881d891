"""Operators that keep every element: reshaping, permuting, repeating and converting."""

from collections.abc import Sequence

from irimport import (
    Dim,
    DType,
    NodeContext,
    OperandError,
    RuleSet,
    UnsupportedError,
    Value,
    dims,
    ops,
)
from irimport_mappings.aten.axes import axis_of, flat
from irimport_mappings.aten.family import lower
from irimport_mappings.aten.promotion import converted

rules = RuleSet("pt2")


@lower(rules, "alias alias_copy clone contiguous lift_fresh lift_fresh_copy")
@lower(rules, "positive resolve_conj resolve_neg prims::clone prims::view_of prims::device_put")
@lower(rules, "prims::copy_strided", ignore=["stride"])
def alias(x: Value) -> Value:
    return x


@lower(rules, "detach detach_copy")
def detach(x: Value) -> Value:
    return ops.stop_gradient(x) if x.dtype.is_float else x


@lower(rules, "to.dtype to.device to.dtype_layout _to_copy prims::convert_element_type")
@lower(rules, "quantized_decomposed::convert_element_type.no_fuse")
def to(x: Value, *, dtype: DType | None = None) -> Value:
    return converted(x, dtype)


@lower(rules, "to.other type_as")
def type_as(x: Value, other: Value) -> Value:
    return converted(x, other.dtype)


@lower(rules, "copy")
def copy(x: Value, source: Value) -> Value:
    """The source may have more axes, of size 1."""
    source = ops.squeeze(source, *range(source.rank - x.rank))
    return ops.broadcast(converted(source, x.dtype), shape=x.shape)


@lower(rules, "view.dtype view_copy.dtype prims::view_of_dtype")
def view_dtype(x: Value, *, dtype: DType) -> Value:
    if dtype.bits != x.dtype.bits:
        raise UnsupportedError(f"{x.dtype} can be viewed only as a type of the same width")
    return ops.bitcast(x, dtype=dtype)


def _with_rest(size: Dim, given: Sequence[Dim]) -> list[Dim]:
    """A -1 takes up what is left of `size`. A computed size is never one."""
    if -1 not in given:
        return list(given)
    known = dims.product(dim for dim in given if dim != -1)
    if known == 0:
        raise OperandError("the shape has both a -1 and an empty dimension")
    return [size // known if dim == -1 else dim for dim in given]


@lower(rules, "view view_copy _unsafe_view")
def view(x: Value, *, size: Sequence[Dim]) -> Value:
    return ops.reshape(x, shape=_with_rest(x.size, size))


@lower(rules, "reshape prims::reshape")
def reshape(x: Value, *, shape: Sequence[Dim]) -> Value:
    return view(x, size=shape)


@lower(rules, "view_as reshape_as")
def reshape_as(x: Value, other: Value) -> Value:
    return ops.reshape(x, shape=other.shape)


@lower(rules, "resize")
def resize(x: Value, *, size: Sequence[Dim]) -> Value:
    """Elements that are added are undefined, and zero here."""
    added = dims.product(size) - x.size
    return ops.reshape(ops.pad(flat(x), before=[0], after=[added]), shape=size)


@lower(rules, "resize_as")
def resize_as(x: Value, other: Value) -> Value:
    return resize(x, size=other.shape)


@lower(rules, "flatten.using_ints ravel")
def flatten(x: Value, *, start_dim: int = 0, end_dim: int = -1) -> Value:
    start, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
    merged = dims.product(x.shape[start:end])
    return ops.reshape(x, shape=[*x.shape[:start], merged, *x.shape[end:]])


@lower(rules, "unflatten.int")
def unflatten(x: Value, *, dim: int, sizes: Sequence[Dim]) -> Value:
    axis = axis_of(x, dim)
    parts = _with_rest(x.shape[axis], sizes)
    return ops.reshape(x, shape=[*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


@lower(rules, "squeeze squeeze.dim squeeze.dims squeeze_copy squeeze_copy.dim squeeze_copy.dims")
def squeeze(x: Value, *, node: NodeContext, dim: Sequence[int] | None = None) -> Value:
    """The export takes an open axis not to be 1, and the rest of the program relies on its rank."""
    axes = range(x.rank) if dim is None or not x.rank else ops.normalize_axes(dim, x.rank)
    source = node.source.inputs[0]
    declared = getattr(source and source.type, "shape", None) or x.shape
    for axis in axes:
        if not isinstance(declared[axis], int) and not dims.differ(x.shape[axis], 1):
            problem = f"the export takes axis {axis} not to be squeezed away, so it must not be 1"
            ops.require(~ops.equal(ops.as_value(x.shape[axis]), 1), problem)
    return ops.squeeze(x, *(axis for axis in axes if declared[axis] == 1))


@lower(rules, "unsqueeze unsqueeze_copy")
def unsqueeze(x: Value, *, dim: int) -> Value:
    return ops.unsqueeze(x, dim)


@lower(rules, "expand expand_copy broadcast_to")
def expand(x: Value, *, size: Sequence[Dim]) -> Value:
    own = [*[1] * (len(size) - x.rank), *x.shape]
    return ops.broadcast(x, shape=[a if b == -1 else b for a, b in zip(own, size, strict=True)])


@lower(rules, "expand_as")
def expand_as(x: Value, other: Value) -> Value:
    return ops.broadcast(x, shape=other.shape)


@lower(rules, "broadcast_tensors")
def broadcast_tensors(*xs: Value) -> list[Value]:
    shape = ops.broadcast_shapes(*(x.shape for x in xs))
    return [ops.broadcast(x, shape=shape) for x in xs]


@lower(rules, "meshgrid meshgrid.indexing")
def meshgrid(*vectors: Value, indexing: str = "ij") -> list[Value]:
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    columns = (
        ops.reshape(x, shape=[x.size if each == axis else 1 for each in range(len(axes))])
        for x, axis in zip(vectors, axes, strict=True)
    )
    return broadcast_tensors(*columns)


@lower(rules, "permute permute_copy")
def permute(x: Value, *, dims: Sequence[int]) -> Value:
    return ops.transpose(x, perm=dims)


@lower(rules, "transpose.int transpose_copy.int swapdims mT")
def transpose(x: Value, *, dim0: int = -2, dim1: int = -1) -> Value:
    if not x.rank:
        return x
    perm = list(range(x.rank))
    perm[dim0], perm[dim1] = perm[dim1], perm[dim0]
    return ops.transpose(x, perm=perm)


@lower(rules, "swapaxes")
def swapaxes(x: Value, *, axis0: int, axis1: int) -> Value:
    return transpose(x, dim0=axis0, dim1=axis1)


@lower(rules, "t t_copy numpy_T")
def reverse_axes(x: Value) -> Value:
    return ops.transpose(x, perm=range(x.rank)[::-1])


@lower(rules, "movedim.int movedim.intlist moveaxis.int moveaxis.intlist")
def movedim(x: Value, *, source: Sequence[int], destination: Sequence[int]) -> Value:
    if not x.rank:
        return x
    moved = dict(zip(*(ops.normalize_axes(v, x.rank) for v in (destination, source)), strict=True))
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return ops.transpose(x, perm=[moved[n] if n in moved else next(others) for n in range(x.rank)])


@lower(rules, "flip prims::rev")
def flip(x: Value, *, dims: Sequence[int]) -> Value:
    return ops.flip(x, *dims) if x.rank else x


@lower(rules, "repeat")
def repeat(x: Value, *, repeats: Sequence[Dim]) -> Value:
    x = ops.unsqueeze(x, *range(len(repeats) - x.rank))
    axes = [axis for axis, count in enumerate(repeats) if count != 1]
    return ops.tile(x, axes=axes, repeats=[repeats[axis] for axis in axes]) if axes else x


@lower(rules, "tile")
def tile(x: Value, *, dims: Sequence[Dim]) -> Value:
    return repeat(x, repeats=[*[1] * (x.rank - len(dims)), *dims])


@lower(rules, "repeat_interleave.self_int", ignore=["output_size"])
def repeat_each(x: Value, *, repeats: Dim, dim: int | None = None) -> Value:
    x, axis = (flat(x), 0) if dim is None else (x, axis_of(x, dim))
    lead, size, rest = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = ops.broadcast(ops.unsqueeze(x, axis + 1), shape=[*lead, size, repeats, *rest])
    return ops.reshape(copies, shape=[*lead, size * repeats, *rest])


@lower(rules, "repeat_interleave.Tensor")
def repeated_positions(counts: Value, *, output_size: Dim | None = None) -> Value:
    """The position steps up by one wherever a run ends."""
    counts, dtype = ops.cast(flat(counts), dtype=DType.INT64), counts.dtype
    ops.require(counts >= 0, "a number of repeats is negative")
    total = ops.as_dim(ops.reduce_sum(counts, axes=[0])) if output_size is None else output_size
    ones, ends = ops.full(counts.shape, 1, DType.INT64), ops.cumsum(counts, axis=0)
    steps = ops.scatter_add(ops.full([total + 1], 0, DType.INT64), ends, ones)
    return ops.cast(ops.narrow(ops.cumsum(steps, axis=0), 0, 0, total), dtype=dtype)


@lower(rules, "repeat_interleave.self_Tensor")
def repeat_by(
    x: Value, counts: Value, *, dim: int | None = None, output_size: Dim | None = None
) -> Value:
    x, axis = (flat(x), 0) if dim is None else (x, axis_of(x, dim))
    counts = ops.broadcast(counts, shape=[x.shape[axis]])
    return ops.gather(x, repeated_positions(counts, output_size=output_size), axis=axis)


def _as_images(x: Value) -> Value:
    return ops.reshape(x, shape=[dims.product(x.shape[:-3]), *x.shape[-3:]])


@lower(rules, "pixel_shuffle")
def pixel_shuffle(x: Value, *, upscale_factor: int) -> Value:
    y = ops.depth_to_space(_as_images(x), block=upscale_factor, order="channel_major")
    return ops.reshape(y, shape=[*x.shape[:-3], *y.shape[1:]])


@lower(rules, "pixel_unshuffle")
def pixel_unshuffle(x: Value, *, downscale_factor: int) -> Value:
    y = ops.space_to_depth(_as_images(x), block=downscale_factor, order="channel_major")
    return ops.reshape(y, shape=[*x.shape[:-3], *y.shape[1:]])


@lower(rules, "channel_shuffle native_channel_shuffle")
def channel_shuffle(x: Value, *, groups: int) -> Value:
    grouped = unflatten(x, dim=1, sizes=[groups, -1])
    return ops.reshape(ops.move_axis(grouped, 1, 2), shape=x.shape)


@lower(rules, "rot90")
def rot90(x: Value, *, k: int, dims: Sequence[int]) -> Value:
    flipped = ops.flip(x, *([], dims[1:], dims, dims[:1])[k % 4])
    return transpose(flipped, dim0=dims[0], dim1=dims[1]) if k % 2 else flipped
