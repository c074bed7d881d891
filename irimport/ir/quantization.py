"""The meaning of a quantized tensor's integers."""

from __future__ import annotations

import operator
from collections.abc import Iterable

import attrs

from irimport.ir.errors import InvalidModelError


def _floats(numbers: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, numbers))


def _ints(numbers: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, numbers))


@attrs.frozen
class Quantization:
    """An integer `q` stands for `(q - zero_point) * scale`.

    Attributes:
        scales: One for the whole tensor, or one for each position along `axis`.
        zero_points: One for each scale.
        axis: The axis of the channels; None if there is one scale.
    """

    scales: tuple[float, ...] = attrs.field(converter=_floats)
    zero_points: tuple[int, ...] = attrs.field(converter=_ints)
    axis: int | None = None

    def __attrs_post_init__(self) -> None:
        count = len(self.scales)
        if count == 0 or count != len(self.zero_points):
            raise InvalidModelError(
                f"a tensor has {count} scales and {len(self.zero_points)} zero points"
            )
        if count > 1 and self.axis is None:
            raise InvalidModelError(f"a tensor has {count} scales, and no axis for them")

    def __str__(self) -> str:
        if self.axis is None:
            return f"scale {self.scales[0]:.8g}, zero point {self.zero_points[0]}"
        return f"{len(self.scales)} scales along axis {self.axis}"
