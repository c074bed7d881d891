"""Operators that onnxruntime had before ONNX did, or that PyTorch's exporter borrows from it."""

from typing import Literal

from irimport import DType, InvalidModelError, OperandError, Value, dims, ops
from irimport_mappings.common.axes import with_axis
from irimport_mappings.onnx import constants, indexing, matrices, padding, sampling, search
from irimport_mappings.onnx.family import new_family

rules = new_family()


@rules.lower("com.microsoft::ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return with_axis(axis, x.rank + 1, lambda place: ops.unsqueeze(x, place))


@rules.lower("com.microsoft::GatherND")
def gather_nd(data: Value, indices: Value) -> Value:
    return indexing.gather_nd(data, ops.cast(indices, dtype=DType.INT64))


@rules.lower("com.microsoft::GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Value:
    return sampling.grid_sample(
        x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners
    )


@rules.lower("com.microsoft::Pad")
def pad(
    data: Value,
    pads: Value,
    value: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge"] = "constant",
) -> Value:
    return padding.pad(data, pads, value, mode=mode)


@rules.lower("com.microsoft::Range")
def range_(start: Value, limit: Value, delta: Value | None = None) -> Value:
    bounds = start, limit, delta or ops.constant(1, start.dtype)
    return constants.range_(*(ops.reshape(bound, shape=()) for bound in bounds))


@rules.lower("com.microsoft::Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: bool = True) -> Value:
    return matrices.triangle(x, k, upper=upper)


@rules.lower("com.microsoft::Unique")
def unique(x: Value) -> tuple[Value, Value, Value]:
    distinct, _, places, counts = search.unique(x, sorted=False)
    return distinct, places, counts


@rules.lower("com.microsoft::UnfoldTensor")
def unfold(x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    if min(size, step) < 1:
        raise InvalidModelError(f"cannot take windows of {size} at steps of {step}")
    axis = ops.normalize_axis(dim, x.rank)
    ops.require(ops.as_value(x.shape[axis]) >= size, "the window is longer than the axis")
    starts = ops.iota(size=dims.maximum(x.shape[axis] - size, 0) // step + 1) * step
    windows = ops.gather(x, ops.unsqueeze(starts, 1) + ops.iota(size=size), axis=axis)
    return ops.move_axis(windows, axis + 1, -1)


@rules.lower("com.microsoft::Inverse")
@ops.widened
def inverse(x: Value) -> Value:
    """Gauss-Jordan elimination with partial pivoting."""
    if x.rank < 2:
        raise OperandError(f"{x.type} holds no matrices")
    side = x.shape[-1]
    ops.require_equal(x.shape[-2], side, "only a square matrix has an inverse")
    rows = ops.unsqueeze(ops.iota(size=side), 1)
    unit = ops.broadcast(
        ops.cast(ops.equal(rows, ops.iota(size=side)), dtype=x.dtype), shape=x.shape
    )

    def eliminate(k: Value, both: Value) -> list[Value]:
        k = ops.reshape(k, shape=[1])
        sizes = ops.select(rows < k, -1, ops.absolute(ops.gather(both, k, axis=-1)))
        best = ops.argmax(sizes, axis=-2, keep=True)
        top = ops.gather_along(
            both, ops.broadcast(best, shape=[*x.shape[:-2], 1, 2 * side]), axis=-2
        )
        top = top / ops.gather(top, k, axis=-1)
        swapped = ops.select(ops.equal(rows, best), ops.gather(both, k, axis=-2), both)
        cleared = swapped - ops.gather(swapped, k, axis=-1) * top
        return [ops.reshape(ops.select(ops.equal(rows, k), top, cleared), shape=both.shape)]

    (both,) = ops.loop(side, [ops.concat(x, unit, axis=-1)], eliminate)
    return ops.narrow(both, -1, side, side)
