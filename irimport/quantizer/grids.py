"""The numbers that a quantized tensor can hold."""

from __future__ import annotations

import attrs
import numpy as np

from irimport.ir import Array, DType

LEAST_SCALE = 2.0**-40
"""Products of two scales stay normal float32 numbers, as runtimes require."""


def _as_float32(number: float) -> float:
    return float(np.float32(number))


@attrs.frozen
class Grid:
    """An integer `q` of `dtype` stands for `(q - zero) * scale`."""

    scale: float = attrs.field(converter=_as_float32)
    zero: int
    dtype: DType

    @classmethod
    def spanning(cls, low: float, high: float, dtype: DType) -> Grid:
        """The finest one from `low` to `high` that holds 0. In int16 its zero point is 0."""
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        least, most = dtype.finite_range
        if low == high:
            return cls(1 / most, 0, dtype)
        if dtype is DType.INT16:
            return cls(max(max(-low, high) / most, LEAST_SCALE), 0, dtype)
        scale = max((high - low) / (most - least), LEAST_SCALE)
        return cls(scale, round(least - low / scale), dtype)

    def quantized(self, x: Array) -> Array:
        """The integers that are nearest to `x`."""
        return (self._steps(x) + self.zero).astype(self.dtype.numpy)

    def rounded(self, x: Array) -> Array:
        """The numbers on the grid that are nearest to `x`."""
        steps = self._steps(x)
        steps *= np.float32(self.scale)
        return steps

    def _steps(self, x: Array) -> Array:
        least, most = self.dtype.finite_range
        steps = np.asarray(x / np.float32(self.scale))
        return np.clip(np.rint(steps, out=steps), least - self.zero, most - self.zero, out=steps)
