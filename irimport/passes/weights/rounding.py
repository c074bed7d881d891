"""When scales and shifts can be merged with no change in the results beyond rounding."""

from __future__ import annotations

import attrs
import numpy as np

from irimport.ir import Array, DType
from irimport.ir.dtypes import float_info


@attrs.frozen
class Affine:
    """Steps that come to `x * factor + shift`, with a float64 for each channel.

    Attributes:
        peak: The largest shift on the way, times the factors after it. Taken one by one, the
            steps round their result as coarsely as a number of this size.
    """

    factor: Array
    shift: Array
    peak: Array | float = 0.0

    @property
    def scales(self) -> bool:
        """Whether any factor is other than 1."""
        return bool((self.factor != 1).any())

    def then(self, factor: Array | float, shift: Array | float) -> Affine:
        """These steps and one more."""
        peak = np.maximum(self.peak, abs(self.shift)) * abs(factor)
        return Affine(self.factor * factor, self.shift * factor + shift, peak)

    def cancels(self, dtype: DType) -> bool:
        """Whether a shift is taken back, having pushed out a third of the digits or more.

        Models round so on purpose. But among many channels a bias is by chance near the mean that
        is subtracted, so one channel alone counts only if its peak also dwarfs an `x` of 1.
        """
        rounded = self.peak * np.cbrt(float(float_info(dtype).eps))
        is_lost = rounded > abs(self.shift)
        is_coarse = is_lost & (rounded > np.minimum(abs(self.factor), 1))
        return bool(is_coarse.any() or (is_lost.any() and (is_lost | (rounded == 0)).all()))

    def recovers(self, factor: Array | float, dtype: DType) -> bool:
        """Whether `factor` brings results back from where they may underflow or overflow."""
        limits, size, step = float_info(dtype), abs(self.factor), np.abs(factor)
        is_low = (size > 0) & (size < float(limits.tiny) ** 0.5)
        is_high = size > float(limits.max) ** 0.5
        return bool(((is_low & (step > 1)) | (is_high & (step < 1))).any())


def scaled(weight: Array, factor: Array) -> Array:
    """`weight * factor`, computed in float32 at least and rounded to the weight's type."""
    wide = DType.from_numpy(weight.dtype).widened.numpy
    product: Array = weight.astype(wide, copy=False) * factor.astype(wide)
    return product.astype(weight.dtype, copy=False)


def scales_safely(weight: Array, factor: Array) -> bool:
    """Whether no element of `scaled(weight, factor)` overflows, or loses digits by underflow.

    A weight that is small beside the others counts too, since its input may be the large one.
    """
    exact, product = weight.astype(np.float64) * factor, scaled(weight, factor).astype(np.float64)
    epsilon = float(float_info(DType.from_numpy(weight.dtype)).eps)
    is_close = np.isfinite(product) & (abs(product - exact) <= epsilon * abs(exact))
    return bool((is_close & ((product != 0) | (weight == 0) | (factor == 0))).all())


def is_finite_in(dtype: DType, numbers: Array) -> bool:
    """Whether all `numbers` are within the range of `dtype`."""
    return bool(np.isfinite(numbers.astype(dtype.numpy).astype(np.float64)).all())
