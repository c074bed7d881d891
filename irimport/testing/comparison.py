"""Telling whether a result is the expected one."""

from __future__ import annotations

from typing import Any

import numpy as np

from irimport.ir import DType
from irimport.ir.tensors import as_array


def mismatch(actual: Any, expected: Any, *, rtol: float = 1e-3, atol: float = 1e-7) -> str | None:
    """How two values differ in kind, dtype, shape or elements; None if they do not.

    Floats and complex numbers match within `atol + rtol * abs(expected)`, and NaN matches NaN.
    All else is exact.
    """
    if actual is None or expected is None:
        return None if actual is expected else "one is absent"
    if isinstance(expected, dict):
        if not isinstance(actual, dict) or actual.keys() != expected.keys():
            return "the keys differ"
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple) or isinstance(actual, list | tuple):
        if not isinstance(actual, list | tuple) or not isinstance(expected, list | tuple):
            return "only one is a sequence"
        if len(actual) != len(expected):
            return f"{len(actual)} items instead of {len(expected)}"
        found = (
            mismatch(a, e, rtol=rtol, atol=atol) for a, e in zip(actual, expected, strict=True)
        )
        return next((f"item {index}: {text}" for index, text in enumerate(found) if text), None)
    actual, expected = as_array(actual), as_array(expected)
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype} instead of {expected.dtype}"
    if actual.shape != expected.shape:
        return f"shape {list(actual.shape)} instead of {list(expected.shape)}"
    if expected.dtype.kind == "c":
        wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    elif DType.from_numpy(expected.dtype).is_float:
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        wrong = ~np.isclose(actual, expected, rtol, atol, equal_nan=True)
    else:
        wrong = np.asarray(actual != expected)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return (
        f"{wrong.sum()} of {wrong.size} elements differ, first at {list(first)}: "
        f"{actual[first]} instead of {expected[first]}"
    )
