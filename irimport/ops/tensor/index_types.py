"""Ops that give indices or counts, as int64 or as int32."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from irimport.core.folding import INDEX_DTYPES
from irimport.core.graph import Value
from irimport.core.op import CORE_OPS
from irimport.core.type_rules import expect
from irimport.ir import DType


def index_dtype(dtype: DType) -> DType:
    """The parameter `dtype` of such an op, checked."""
    expect(dtype in INDEX_DTYPES, f"gives int32 or int64, not {dtype}")
    return dtype


def in_index_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel or a rewrite with `dtype`, from one whose last result is int64."""

    @functools.wraps(function)
    def narrowed(*operands: Any, dtype: DType = DType.INT64, **params: Any) -> Any:
        results = function(*operands, **params)
        if dtype is DType.INT64 or results is None:
            return results
        *others, last = results if isinstance(results, tuple) else [results]
        is_value = isinstance(last, Value)
        last = CORE_OPS["cast"](last, dtype=dtype) if is_value else np.asarray(last, dtype.numpy)
        return (*others, last) if others else last

    del narrowed.__wrapped__  # A target looks for the parameter in the signature.
    return narrowed
