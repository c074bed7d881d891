"""Cutting a pool's window down to the image, where it is mostly padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irimport import ops
from irimport.core.graph import Value
from irimport.passes.rewrite.expressions import call, var
from irimport.passes.rewrite.pattern import Pattern, rewrite

_PER_AXIS = ("window", "strides", "dilations", "before", "after")


def _fitted(size: Any, window: int, stride: int, gap: int, before: Any, after: Any) -> Any:
    """The parameters of one axis."""
    if gap == 1 and all(isinstance(each, int) for each in (size, before, after)):
        is_single = 0 <= before + size + after - window < stride
        if is_single and before >= 0 and 0 < 2 * size < window - before:
            return size, 1, 1, 0, 0
    return window, stride, gap, before, after


def _without_overhang(pool: Any) -> Pattern:
    """EfficientNet pools 7 x 7 pixels with a window of 1,280, whose padding would take 8 GB.

    What the pattern leaves out has its default, so no padding is counted.
    """

    @rewrite(call(pool, var("x"), **{name: var(name) for name in _PER_AXIS}))
    def overhanging_window(
        x: Value,
        window: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
        before: Sequence[Any],
        after: Sequence[Any],
    ) -> Value | None:
        old = list(zip(window, strides, dilations, before, after, strict=True))
        new = [_fitted(size, *axis) for size, axis in zip(x.shape[2:], old, strict=True)]
        params = dict(zip(_PER_AXIS, zip(*new, strict=True), strict=True))
        return None if new == old else pool(x, **params)

    return overhanging_window


POOLS = (_without_overhang(ops.max_pool), _without_overhang(ops.average_pool))
