"""Padding and cropping."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from irimport import Dim, OperandError, Value, dims, ops
from irimport_mappings.common.axes import spread
from irimport_mappings.onnx.family import new_family

rules = new_family()

Mode: TypeAlias = Literal["constant", "edge", "reflect", "wrap"]


def _padded(
    data: Value, pads: Sequence[Dim], fill: Value | None, axes: Value | None, mode: Mode
) -> Value:
    count = data.rank if axes is None else len(ops.as_dims(axes))
    if len(pads) != 2 * count:
        raise OperandError(f"has {len(pads)} pads for {count} axes")
    is_used = fill is not None and mode == "constant" and fill.size != 0
    return ops.pad(
        data,
        ops.reshape(fill, shape=()) if fill and is_used else None,
        before=spread(axes, data.rank, tuple(pads[:count]), 0),
        after=spread(axes, data.rank, tuple(pads[count:]), 0),
        mode=mode,
    )


@rules.lower("Pad", until=1)
def pad_by_paddings(data: Value, *, paddings: Sequence[int], mode: Mode, value: float) -> Value:
    return pad_by_attributes(data, pads=paddings, mode=mode, value=value)


@rules.lower("Pad", since=2, until=10)
def pad_by_attributes(data: Value, *, pads: Sequence[int], mode: Mode, value: float) -> Value:
    return _padded(data, pads, ops.constant(value, data.dtype), None, mode)


@rules.lower("Pad", since=11)
def pad(
    data: Value,
    pads: Value,
    constant_value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Mode,
) -> Value:
    return _padded(data, ops.as_dims(pads), constant_value, axes, mode)


@rules.lower("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    chosen = range(x.rank) if axes is None else ops.normalize_axes(axes, x.rank)
    sizes = ops.as_dims(shape)
    if len(sizes) != len(chosen):
        raise OperandError(f"has {len(sizes)} sizes for {len(chosen)} axes")
    wanted = dict(zip(chosen, sizes, strict=True))
    changes = [wanted.get(axis, size) - size for axis, size in enumerate(x.shape)]
    # The odd element is added at the end, and is also cropped at the end.
    before = [dims.if_negative(change, -(-change // 2), change // 2) for change in changes]
    return ops.pad(x, before=before, after=[c - b for c, b in zip(changes, before, strict=True)])
