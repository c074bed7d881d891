"""Giving what a user has typed or saved the element type that a model wants."""

from __future__ import annotations

import numpy as np

from irimport.ir.dtypes import Array, DType


def cast_without_loss(array: Array, dtype: DType) -> Array:
    """A copy as `dtype`. Raises `ValueError` if more than rounding to a float would be lost."""
    is_text, is_complex = array.dtype.kind in "OSU", dtype.numpy.kind == "c"
    if array.size and is_text != (dtype is DType.STRING):
        raise ValueError(f"it holds {'text' if is_text else 'numbers'}")
    if array.dtype.kind == "c" and not is_complex:
        raise ValueError("it holds complex numbers")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype.numpy)
        if is_text or not array.size:
            return cast
        if dtype.is_float or is_complex:
            kept = np.isfinite(cast) == np.isfinite(array)
            if dtype.bits < 8:  # These have no infinity to overflow into.
                kept &= np.abs(array) <= dtype.finite_range[1]
        else:
            kept = (cast.astype(array.dtype) == array) & ((cast < 0) == (array < 0))
    if not np.all(kept):
        raise ValueError(f"{array[~np.asarray(kept)].flat[0]} does not fit")
    return cast
