"""Element types in PyTorch, and the passage between arrays and tensors."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch

from irimport.core.graph import Value
from irimport.ir import Array, DType

CARRIERS: Mapping[DType, DType] = {
    DType.INT2: DType.INT8,
    DType.INT4: DType.INT8,
    DType.UINT2: DType.UINT8,
    DType.UINT4: DType.UINT8,
    DType.FLOAT4_E2M1FN: DType.FLOAT32,
    DType.FLOAT6_E2M3FN: DType.FLOAT32,
    DType.FLOAT6_E3M2FN: DType.FLOAT32,
}
"""The types that PyTorch lacks, each with the type whose tensors hold its values."""

TORCH_DTYPES: Mapping[DType, torch.dtype] = {
    dtype: getattr(torch, str(CARRIERS.get(dtype, dtype)))
    for dtype in DType
    if dtype is not DType.STRING
}

DTYPES = {held: dtype for dtype, held in TORCH_DTYPES.items() if dtype not in CARRIERS}


def dtype_of(tensor: torch.Tensor) -> DType:
    """The element type of `tensor`."""
    if tensor.dtype not in DTYPES:
        raise ValueError(f"it is {tensor.dtype}")
    return DTYPES[tensor.dtype]


def from_numpy(array: Array) -> torch.Tensor:
    """A copy of `array`, which may be a read-only mapping of the source file."""
    dtype = DType.from_numpy(array.dtype)
    tensor = torch.empty(array.shape, dtype=TORCH_DTYPES[dtype], device="cpu")
    np.copyto(to_numpy(tensor), array, casting="unsafe")
    # A packed product must compare, at each call, any operand that NumPy has seen.
    return tensor.clone() if dtype in (DType.UINT8, DType.BFLOAT16) else tensor


def to_numpy(tensor: torch.Tensor) -> Array:
    """The elements of `tensor`, shared with it if it is dense and on the CPU."""
    dtype = dtype_of(tensor).numpy
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    # Bytes are the one type that both libraries have for every other.
    flat = tensor.detach().cpu().contiguous().as_strided([tensor.numel()], [1])
    array: Array = flat.view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)
    return array


def copy_of(value: Value) -> torch.Tensor:
    """The elements of a stored value."""
    assert value.initializer is not None
    return from_numpy(value.initializer.numpy())


def carrier(dtype: DType) -> DType:
    """PyTorch has no type narrower than a byte that it can compute with."""
    return CARRIERS.get(dtype, dtype)
