"""Numbers as text, and text as numbers."""

from __future__ import annotations

import math

import numpy as np

from irimport.core.declaration import extension
from irimport.core.type_rules import Numbers, Strings, expect
from irimport.ir import Array, DType, TensorType

__all__ = ["format_number", "parse_number"]


@extension
def format_number(x: Numbers) -> TensorType:
    """Each number as a string: an integer in full, a float as C's `%.8g`, or NaN, INF or -INF."""
    return TensorType(DType.STRING, x.tensor_type.shape)


def _float_text(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    return f"{number:.8G}" if math.isinf(number) else f"{number:.8g}"


@format_number.kernel
def _(x: Array) -> Array:
    is_float = DType.from_numpy(x.dtype).is_float
    texts = [_float_text(float(number)) if is_float else str(int(number)) for number in x.flat]
    return np.array(texts, object).reshape(x.shape)


@extension
def parse_number(x: Strings, *, dtype: DType) -> TensorType:
    """The number that each string holds, as float64 or int64. Any other text is an error.

    INF and NaN may be in either case. As an integer, a fraction truncates and a large one wraps.
    """
    expect(dtype in (DType.FLOAT64, DType.INT64), f"cannot give {dtype}")
    return TensorType(dtype, x.tensor_type.shape)


def _integer(text: str) -> int:
    try:
        return int(text)  # A float would round away the low digits.
    except ValueError:
        return int(float(text))


@parse_number.kernel
def _(x: Array, *, dtype: DType) -> Array:
    for text in x.flat:
        if "_" in text or not text.isascii():  # Python alone reads these.
            raise ValueError(f"{text!r} is not a number")
    if dtype is DType.FLOAT64:
        return np.array([float(text) for text in x.flat], np.float64).reshape(x.shape)
    words = np.array([_integer(text) % 2**64 for text in x.flat], np.uint64)
    return words.view(np.int64).reshape(x.shape)
