"""Sliding windows, as the core ops describe them."""

from collections.abc import Sequence
from typing import TypedDict

from irimport import Dim, dims


class Sliding(TypedDict):
    """The parameters that convolutions and pools share, each with an entry per spatial axis."""

    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]


def same_padding(size: Dim, span: Dim, stride: int) -> Dim:
    """The padding, at both ends together, that gives a window for each `stride` elements."""
    if span == 1:
        return 0
    total = (dims.ceil_div(size, stride) - 1) * stride + span - size
    return total if dims.at_most(stride, span) else dims.maximum(total, 0)
