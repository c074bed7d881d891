"""Matrix products, determinants and the Fourier transform."""

from __future__ import annotations

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value
from irimport.targets.torch.kernels.conditions import is_filled, on_integers
from irimport.targets.torch.kernels.precision import in_float32
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tracing import Operand, Size, Traced

TORCH.implement(ops.matmul, torch.matmul)
TORCH.implement(ops.det, in_float32(torch.linalg.det))


def _is_small(value: Value | None, terms: int = 4) -> bool:
    """Whether integers are provably a sum of at most `terms` bytes, as quantized ones are."""
    while value is not None and value.dtype.is_integer:
        node, known = value.producer, value.known if value.initializer is not None else None
        if value.dtype.bits <= 8 or (known is not None and abs(known.astype(float)).sum() < 256):
            return True
        if node is not None and node.op in (ops.add, ops.sub) and terms > 1:
            return all(_is_small(operand, terms // 2) for operand in node.inputs)
        is_kept = node is not None and (node.op.traits.view or node.op is ops.cast)
        value = node.inputs[0] if node and is_kept and not value.dtype.is_unsigned else None
    return False


def _is_exact_in_float64(node: CoreNode) -> bool:
    return on_integers(node) and all(map(_is_small, node.inputs))


@TORCH.implement(ops.matmul, when=_is_exact_in_float64)
def _(x: Operand, y: Operand) -> Traced:
    # Integer products are slow on the CPU, and CUDA has none.
    return torch.matmul(x.double(), y.double()).long().to(x.dtype)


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
