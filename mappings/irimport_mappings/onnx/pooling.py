"""Pooling, and its partial inverse."""

from collections.abc import Sequence

from irimport import (
    Dim,
    InvalidModelError,
    NodeContext,
    OperandError,
    UnsupportedError,
    Value,
    dims,
    ops,
)
from irimport_mappings.common.windows import Sliding, first_maxima
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.windows import AutoPad, Ints, explicit, sliding, spans

rules = new_family()


@rules.lower("MaxPool")
def max_pool(
    x: Value,
    *,
    node: NodeContext,
    auto_pad: AutoPad,
    ceil_mode: bool = False,
    dilations: Ints = None,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    storage_order: bool = False,
    strides: Ints = None,
) -> list[Value]:
    how = sliding(
        x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode=ceil_mode
    )
    y = ops.max_pool(x, window=kernel_shape, **how)
    return [y, _indices(x, y, kernel_shape, how, storage_order)] if node.wants(1) else [y]


def _indices(x: Value, y: Value, window: Sequence[int], how: Sliding, column_major: bool) -> Value:
    """Where in the flattened `x` each maximum first occurs; -1 for a window of padding alone."""
    lead, sizes = x.shape[:2], x.shape[2:]
    area = dims.product(sizes)
    first = first_maxima(x, y, window, how)
    place = first
    if column_major:  # Only the spatial axes are reversed.
        plane = ops.reshape(ops.iota(size=area), shape=sizes[::-1])
        order = ops.transpose(plane, perm=range(len(sizes))[::-1])
        place = ops.gather(ops.reshape(order, shape=[area]), ops.minimum(first, area - 1), axis=0)
    starts = ops.reshape(ops.iota(size=dims.product(lead)) * area, shape=(*lead, 1))
    return ops.reshape(ops.select(first < area, starts + place, -1), shape=y.shape)


@rules.lower("AveragePool")
def average_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = None,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    how = sliding(
        x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode=ceil_mode
    )
    stated = sliding(x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations)["after"]
    overhang = [dims.maximum(a - b, 0) for a, b in zip(how["after"], stated, strict=True)]
    if count_include_pad and any(amount != 0 for amount in overhang):
        # What `ceil_mode` lets hang over the stated padding does not count, as in PyTorch.
        if any(gap > 1 for gap in how["dilations"]):
            _refuse_overhang(x, kernel_shape, how, stated)
        after = [a - b for a, b in zip(how["after"], overhang, strict=True)]
        x = ops.pad(x, before=(0, 0, *how["before"]), after=(0, 0, *after))
        how["before"], how["after"], count_include_pad = [0] * len(after), overhang, False
    return ops.average_pool(x, window=kernel_shape, count_padding=count_include_pad, **how)


def _refuse_overhang(x: Value, window: Sequence[int], how: Sliding, stated: Sequence[Dim]) -> None:
    """ONNX's own tests count the overhang of a dilated window, and onnxruntime does not."""
    problem = (
        "with ceil_mode and count_include_pad, runtimes disagree on the mean of a dilated window "
        "that hangs over the padding; state that padding in pads"
    )
    rows = zip(x.shape[2:], spans(window, how), how["strides"], how["before"], strict=True)
    for (size, span, stride, before), after, given in zip(rows, how["after"], stated, strict=True):
        room = before + size - span
        more = dims.maximum((room + after) // stride - (room + given) // stride, 0)
        if dims.differ(more, 0):
            raise UnsupportedError(problem)
        ops.require_equal(more, 0, problem)


def _magnitude_to(x: Value, p: float) -> Value:
    if p <= 0:
        raise InvalidModelError(f"p is {p}, but must be positive")
    return x * x if p == 2 else ops.absolute(x) if p == 1 else ops.power(ops.absolute(x), p)


def _root(x: Value, p: float) -> Value:
    return ops.sqrt(x) if p == 2 else x if p == 1 else ops.power(x, 1 / p)


@rules.lower("LpPool")
@ops.widened
def lp_pool(
    x: Value,
    *,
    auto_pad: AutoPad,
    ceil_mode: bool = False,
    dilations: Ints = None,
    kernel_shape: Ints = None,
    p: float,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    if kernel_shape is None:
        raise InvalidModelError("lacks kernel_shape, for which there is no default")
    how = sliding(
        x.shape[2:], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode=ceil_mode
    )
    mean = ops.average_pool(_magnitude_to(x, p), window=kernel_shape, count_padding=True, **how)
    return _root(mean * dims.product(kernel_shape), p)


@rules.lower("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.reduce_mean(x, axes=range(2, x.rank), keep=True)


@rules.lower("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce_max(x, axes=range(2, x.rank), keep=True)


@rules.lower("GlobalLpPool")
@ops.widened
def global_lp_pool(x: Value, *, p: float) -> Value:
    return _root(ops.reduce_sum(_magnitude_to(x, p), axes=range(2, x.rank), keep=True), p)


@rules.lower("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    if len(kernel_shape) != x.rank - 2 or indices.rank != x.rank:
        raise OperandError(f"the kernel and the indices {indices.type} must suit {x.type}")
    how = explicit(kernel_shape, pads, strides, None)
    rows = zip(x.shape[2:], how["strides"], kernel_shape, how["before"], how["after"], strict=True)
    shape = (*x.shape[:2], *((n - 1) * s + k - low - high for n, s, k, low, high in rows))
    if output_shape is not None:
        shape = ops.as_dims(ops.reshape(output_shape, shape=[x.rank]))
    ops.require(indices >= 0, "an index of MaxUnpool is negative")
    places, values = (ops.reshape(operand, shape=[x.size]) for operand in (indices, x))
    zeros = ops.full([dims.product(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter(zeros, places, values), shape=shape)
