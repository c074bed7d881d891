"""Exact arithmetic on the types that PyTorch lacks, or can only store.

A kernel gets such operands in a wider type, and its results are rounded or wrapped back.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch

from irimport.ir import DType
from irimport.ir.dtypes import float_info
from irimport.targets.torch.recorder import Traced
from irimport.targets.torch.tensors import CARRIERS, TORCH_DTYPES

WORKING: Mapping[DType, DType] = {
    **{dtype: DType.FLOAT32 for dtype in DType if dtype.is_float and dtype.bits <= 8},
    **CARRIERS,
    DType.UINT16: DType.INT32,
    DType.UINT32: DType.INT64,
    DType.UINT64: DType.INT64,
}
"""The type that each emulated one is computed in. It holds every value, except those of uint64."""


def widen(x: Traced, dtype: DType) -> Traced:
    """A tensor of an emulated `dtype` in its working type."""
    return x if dtype in CARRIERS else x.to(TORCH_DTYPES[WORKING[dtype]])


def narrow(x: Traced, dtype: DType) -> Traced:
    """Integers wrapped, or float32 or float64 rounded, to an emulated `dtype`."""
    if dtype.is_float:
        x = _rounded(x, dtype)
    elif dtype in CARRIERS:
        low = dtype.finite_range[0]
        x = ((x - low) & (2**dtype.bits - 1)) + low
    return x.to(TORCH_DTYPES[dtype])


def _rounded(x: Traced, dtype: DType) -> Traced:
    """PyTorch's own casts saturate in some versions and not in others, and round float64 twice."""
    info, largest = float_info(dtype), dtype.finite_range[1]
    exponent = (torch.frexp(x)[1] - 1).clamp(info.minexp, info.maxexp - 1)
    spacing = torch.exp2((exponent - info.nmant).type_as(x))
    nearest = torch.round(x / spacing) * spacing
    if dtype is DType.FLOAT8_E8M0FNU:  # It has neither a sign nor a zero.
        nearest = torch.where(x > 0, nearest.clamp(min=float(info.tiny)), math.nan)
    with np.errstate(all="ignore"):
        overflow, nan = map(float, np.array([math.inf, math.nan]).astype(dtype.numpy))
    nearest = torch.where(nearest.abs() > largest, torch.sign(x) * overflow, nearest)
    return nearest if math.isnan(nan) else torch.where(torch.isnan(x), nan, nearest)
