"""Matrix products, determinants and the Fourier transform."""

from __future__ import annotations

import torch
from torch.nn import functional

from irimport import ops
from irimport.targets.torch.kernels.conditions import is_filled, on_integers
from irimport.targets.torch.kernels.precision import in_float32
from irimport.targets.torch.recorder import Operand, Size, Traced
from irimport.targets.torch.target import TORCH

TORCH.implement(ops.matmul, torch.matmul, when=lambda node: not on_integers(node))
TORCH.implement(ops.det, in_float32(torch.linalg.det))


@TORCH.implement(ops.linear)
def _(x: Operand, weight: Operand, bias: Operand | None, *, transposed: bool) -> Traced:
    return functional.linear(x, weight if transposed else weight.t(), bias)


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
    return parts.to(x.dtype)
