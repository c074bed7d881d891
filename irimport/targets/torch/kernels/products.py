"""Matrix products, determinants and the Fourier transform."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.ir import DType
from irimport.targets.torch.kernels.conditions import is_filled, on_integers
from irimport.targets.torch.kernels.precision import in_float32
from irimport.targets.torch.mixed_precision import is_autocast
from irimport.targets.torch.recorder import Operand, Size, Traced, call
from irimport.targets.torch.target import TORCH

_FEW_ROWS = 16
"""From about so many rows on, converting a weight costs less than it saves."""

TORCH.implement(ops.det, in_float32(torch.linalg.det))


def half_matmul(x: Any, weight: Any) -> Any:
    """`x @ weight`. On the CPU, PyTorch's is ten times slower for a float16 weight [in, out]."""
    is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
    is_plain = isinstance(x, torch.Tensor) and x.is_cpu and not (is_traced or is_autocast(x))
    if not is_plain or x.dtype is not torch.float16 or not weight.is_contiguous():
        return x @ weight
    if not 0 < x.numel() <= _FEW_ROWS * x.size(-1) or torch.is_grad_enabled():
        return (x.float() @ weight.float()).half()
    # A row of the result is a weighted sum of the weight's rows, which this adds up in float32.
    rows = x.reshape(-1, x.size(-1))
    indices = torch.arange(x.size(-1)).expand_as(rows)
    sums = functional.embedding_bag(indices, weight, mode="sum", per_sample_weights=rows)
    return sums.view(*x.shape[:-1], -1)


def _is_half_matrix(weight: Operand) -> bool:
    value = weight.value
    is_stored = value.initializer is not None and value.rank == 2 and 0 not in value.shape
    return is_stored and value.dtype is DType.FLOAT16


@TORCH.implement(ops.matmul, when=lambda node: not on_integers(node))
def _(x: Operand, y: Operand) -> Traced:
    return call(half_matmul, x, y) if _is_half_matrix(y) else torch.matmul(x, y)


@TORCH.implement(ops.linear)
def _(x: Operand, weight: Operand, bias: Operand | None, *, transposed: bool) -> Traced:
    if transposed or not _is_half_matrix(weight):
        return functional.linear(x, weight if transposed else weight.t(), bias)
    product = call(half_matmul, x, weight)
    return product if bias is None else product + bias


@TORCH.implement(ops.fft, when=is_filled)
def _(x: Operand, *, axis: int, length: Size, inverse: bool, onesided: bool) -> Traced:
    # In float32 a faint bin cancels to exactly 0, and the phase that a vocoder takes of it is NaN.
    wide = x.double()
    numbers = wide.select(-1, 0)
    if x.size(-1) == 2:
        numbers = torch.complex(numbers, wide.select(-1, 1))
    transforms = [torch.fft.fft, torch.fft.ifft, torch.fft.rfft, torch.fft.irfft]
    result = transforms[2 * onesided + inverse](numbers, length, axis)
    is_real = onesided and inverse
    parts = result.unsqueeze(-1) if is_real else torch.view_as_real(result.resolve_conj())
    return parts.type_as(x)
