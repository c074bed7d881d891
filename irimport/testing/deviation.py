"""How far a result is from the runtime's, and whether rounding can explain that."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from irimport.ir import Array, DType
from irimport.testing.comparison import mismatch

_ROUNDING = {DType.FLOAT64: 1e-4, DType.FLOAT32: 1e-4, DType.FLOAT16: 1e-2}
"""The error that one node's rounding may cause, relative to an element plus the typical one."""


def largest_error(actual: Any, expected: Any) -> float:
    """The largest absolute difference; infinite if the two differ in more than their numbers."""
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return max(map(largest_error, actual, expected), default=0.0)
    a, e = np.asarray(actual), np.asarray(expected)
    if a.shape != e.shape or a.dtype != e.dtype or e.dtype.kind not in "fiub":
        return 0.0 if mismatch(actual, expected, rtol=0, atol=0) is None else math.inf
    with np.errstate(all="ignore"):
        errors = np.abs(a.astype(np.float64) - e)[(a != e) & ((a == a) | (e == e))]
    return float(np.nan_to_num(errors, nan=math.inf, posinf=math.inf).max(initial=0))


def beyond_rounding(actual: Any, expected: Array, inputs: Iterable[Array]) -> str | None:
    """How one node's result differs by more than its rounding explains; None if it does not."""
    dtype = DType.from_numpy(expected.dtype)
    floats = [x for x in inputs if x.dtype.kind == "f"]
    if dtype in _ROUNDING:
        rounding, typical = _ROUNDING[dtype], _typical(expected)
        if _is_plainly_close(actual, expected, rounding * typical):
            return None
        # Where terms cancel, the error follows the size of the inputs and not that of the result.
        floor = 0.01 * min(max(map(_typical, floats), default=0), 1)
        return mismatch(actual, expected, rtol=rounding, atol=rounding * max(typical, floor))
    difference = mismatch(actual, expected)
    is_quantized = floats and dtype.is_integer and dtype.bits <= 16
    if difference and is_quantized and largest_error(actual, expected) <= 1:
        # A float that lies on a tie can round either way, and few do.
        return None if np.mean(actual != expected) < 1e-3 else difference
    return difference


def _is_plainly_close(actual: Any, expected: Array, atol: float) -> bool:
    """A quick test that settles most nodes, without a copy in float64."""
    if not isinstance(actual, np.ndarray) or (actual.dtype, actual.shape) != (
        expected.dtype,
        expected.shape,
    ):
        return False
    with np.errstate(all="ignore"):
        return float(np.abs(actual - expected).max(initial=0)) <= atol


def _typical(array: Array) -> float:
    """The mean magnitude, without the huge numbers that stand for infinity in masks."""
    sizes, huge = np.abs(array), np.finfo(array.dtype).max / 16
    if not sizes.max(initial=0) < huge:
        sizes = sizes[sizes < huge]
    return float(sizes.mean(dtype=np.float64)) if sizes.size else 0.0
