"""Sliding windows. Images are channels-last in a file, and channels-first for the core ops."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from irimport import Dim, OperandError, Value, ops
from irimport_mappings.common.windows import Sliding, same_padding

Padding: TypeAlias = Literal["SAME", "VALID"]


def channels_first(x: Value) -> Value:
    return ops.move_axis(x, -1, 1)


def channels_last(x: Value) -> Value:
    return ops.move_axis(x, 1, -1)


def sliding(
    sizes: Sequence[Dim],
    window: Sequence[Dim],
    padding: Padding,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Sliding:
    """The parameters for `window` over an image of `sizes`. Odd padding has more at the end."""
    if not len(sizes) == len(window) == len(strides) or min(*strides, *dilations) < 1:
        raise OperandError(f"needs {len(strides)} spatial axes, and strides and dilations above 0")
    totals = [
        same_padding(size, (taps - 1) * gap + 1, stride) if padding == "SAME" else 0
        for size, taps, stride, gap in zip(sizes, window, strides, dilations, strict=True)
    ]
    before = [total // 2 for total in totals]
    after = [total - low for total, low in zip(totals, before, strict=True)]
    return Sliding(strides=strides, dilations=dilations, before=before, after=after)
