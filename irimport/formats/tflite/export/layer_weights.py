"""The weights and biases of integer layers, by TFLite's quantization specification.

A weight is int8 from -127 to 127, with a zero point of 0 and a scale for each output channel.
"""

from __future__ import annotations

import numpy as np

from irimport.formats.tflite.export.emitter import Emitter
from irimport.formats.tflite.export.graph import Term, stored_term
from irimport.ir import Array, DType, Quantization, Tensor

_REACH = 127


def dequantized(out: Emitter, x: Term) -> Term:
    """The float32 constant that a narrower one stands for."""
    return out.derived(x, lambda array: reals_of(array, x.quantization), x.retyped(DType.FLOAT32))


def reals_of(array: Array, grid: Quantization | None) -> Array:
    """The numbers that the elements of a tensor stand for."""
    if grid is None:
        return array
    shape = [-1 if axis == grid.axis else 1 for axis in range(array.ndim)]
    return np.asarray(
        (array - np.reshape(grid.zero_points, shape)) * np.reshape(grid.scales, shape)
    )


def symmetric_weight(out: Emitter, weight: Term, axis: int, *, per_channel: bool) -> Term | None:
    """`weight` in that form. Only a channel that does not fit is rounded anew.

    Without `per_channel`, a weight that has one scale and fits keeps it.
    """
    grid = weight.quantization
    if grid is None or grid.axis not in (None, axis) or weight.dtype.bits != 8:
        return None
    count = weight.numpy().shape[axis]
    zeros = np.broadcast_to(np.array(grid.zero_points, np.int16), count)[:, None]

    def rows(array: Array) -> Array:
        return np.moveaxis(array, axis, 0).reshape(count, -1).astype(np.int16) - zeros

    factors = _coarsening(rows(weight.numpy()))
    is_exact = bool((factors == 1).all())
    if is_exact and grid.axis is None and (count == 1 or not per_channel):
        new = Quantization(grid.scales, [0])
    else:
        scales = (np.array(grid.scales) * factors).astype(np.float32)
        new = Quantization(scales, [0] * count, axis if count > 1 else None)

    def fitted(array: Array) -> Array:
        steps = rows(array) if is_exact else np.rint(rows(array) / factors[:, None].astype("f"))
        moved = np.clip(steps, -_REACH, _REACH).reshape(np.moveaxis(array, axis, 0).shape)
        return np.moveaxis(moved, 0, axis)

    return out.derived(weight, fitted, weight.retyped(DType.INT8), new)


def _coarsening(rows: Array) -> Array:
    """What each channel's scale must grow by. One step too many is clipped, if that loses less."""
    reach = np.abs(rows).max(1, initial=0)
    factors: Array = np.maximum(reach / _REACH, 1)
    for channel in np.flatnonzero(reach == _REACH + 1):
        row, factor = rows[channel], factors[channel]
        rounding = np.square(np.rint(row / factor) * factor - row).sum()
        factors[channel] = 1 if (np.abs(row) > _REACH).sum() <= rounding else factor
    return factors


def integer_bias(bias: Term, reals: Array, steps: Array, dtype: DType) -> Term | None:
    """A float `bias`, which holds `reals`, in the `steps` of a layer's sums. None if too large."""
    stored = bias.integers
    given = stored.quantization if stored else None
    is_alike = given and np.allclose(given.scales, steps, rtol=2**-22, atol=0)
    if stored and given and is_alike and not any(given.zero_points):
        reals = stored.numpy().astype(np.float64) * steps
    whole = np.rint(reals.astype(np.float64) / steps)
    if not (np.abs(whole) < 2.0 ** (dtype.bits - 1)).all():
        return None
    grid = Quantization(steps.astype(np.float32), [0] * steps.size, 0 if steps.size > 1 else None)
    return stored_term(Tensor(whole.astype(dtype.numpy)), bias.name, grid)
