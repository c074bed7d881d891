"""Ops that work on each element apart, and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from irimport import ops
from irimport.ir import DType
from irimport.targets.torch.emulation import WORKING, narrow, widen
from irimport.targets.torch.kernels.conditions import first, on_integers
from irimport.targets.torch.kernels.precision import in_float32
from irimport.targets.torch.recorder import Operand, Traced, inlined, named
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tensors import CARRIERS, TORCH_DTYPES

# `sinh` and `cosh` are left out: PyTorch's overflow before their results do.
for _op in (
    *(ops.floor, ops.ceil, ops.neg, ops.maximum, ops.minimum, ops.sqrt, ops.erf),
    *(ops.exp, ops.expm1, ops.log, ops.log1p, ops.sigmoid, ops.relu),
    *(ops.sin, ops.cos, ops.tan, ops.asin, ops.acos, ops.atan, ops.atan2),
    *(ops.tanh, ops.asinh, ops.acosh, ops.atanh),
):
    TORCH.implement(_op, getattr(torch, _op.name))

TORCH.implement(ops.absolute, torch.abs)
TORCH.implement(ops.round_even, torch.round)
TORCH.implement(ops.is_nan, torch.isnan)
TORCH.implement(ops.bit_not, torch.bitwise_not)
TORCH.implement(ops.bit_and, torch.bitwise_and)
TORCH.implement(ops.bit_or, torch.bitwise_or)
TORCH.implement(ops.bit_xor, torch.bitwise_xor)
TORCH.implement(ops.shift_left, torch.bitwise_left_shift)
TORCH.implement(ops.shift_right, torch.bitwise_right_shift)
TORCH.implement(ops.select, torch.where)
TORCH.implement(ops.silu, functional.silu)
TORCH.implement(ops.leaky_relu, lambda x, slope: functional.leaky_relu(x, slope))
TORCH.implement(ops.elu, lambda x, alpha: functional.elu(x, alpha))
# Above the threshold PyTorch returns x, which at its default of 20 shows in float64.
TORCH.implement(ops.softplus, lambda x: functional.softplus(x, threshold=40))


def _with_number(function: Callable[[Any, Any], Any]) -> Callable[[Operand, Operand], Traced]:
    return lambda x, y: function(x, inlined(y))


def _with_either_number(function: Callable[[Any, Any], Any]) -> Callable[..., Traced]:
    """A number keeps its range after `.half()`, where the -3e38 of a mask would make 0 * -inf."""
    return lambda x, y: function(inlined(x), y) if inlined(y) is y else function(x, inlined(y))


TORCH.implement(ops.add, _with_either_number(operator.add))
TORCH.implement(ops.sub, _with_either_number(operator.sub))
TORCH.implement(ops.mul, _with_either_number(operator.mul))
TORCH.implement(ops.equal, _with_number(torch.eq))
TORCH.implement(ops.less, _with_number(torch.lt))
TORCH.implement(ops.less_equal, _with_number(torch.le))
TORCH.implement(ops.div, torch.div)  # By a Python number, CUDA multiplies by the reciprocal.


def _may_overflow(y: Operand) -> bool:
    """Whether a divisor may be -1. Dividing the least integer by it can kill the process."""
    return not y.value.dtype.is_unsigned and (
        y.known is None or bool(np.any(y.known.astype(np.int64) == -1))
    )


def _safe_divisor(y: Operand) -> Traced:
    return torch.where(y == -1, 1, y) if _may_overflow(y) else y


@TORCH.implement(ops.div, when=on_integers)
def _(x: Operand, y: Operand) -> Traced:
    quotient = torch.div(x, _safe_divisor(y), rounding_mode="trunc")
    return torch.where(y == -1, -quotient, quotient) if _may_overflow(y) else quotient


@TORCH.implement(ops.rem)
def _(x: Operand, y: Operand) -> Traced:
    # PyTorch's fmod is NaN where x / y overflows, which in float64 no narrower operands can cause.
    if x.dtype is not torch.float64:
        return torch.fmod(x.double(), y.double()).to(x.dtype)
    multiple = y * 2.0**900
    return x.fmod(multiple * 2.0**900).fmod(multiple).fmod(y)


TORCH.implement(ops.rem, lambda x, y: torch.fmod(x, _safe_divisor(y)), when=on_integers)
TORCH.implement(ops.mod, lambda x, y: torch.remainder(x, _safe_divisor(y)), when=on_integers)


@TORCH.implement(ops.power)
def _(x: Operand, y: Operand) -> Traced:
    # A number takes fast paths, which for a root or a negative integer are another function.
    is_whole = y.known is not None and not y.ndim and float(y.known) in (2, 3)
    return torch.pow(x, inlined(y) if is_whole else y)


@TORCH.implement(ops.sign)
def _(x: Operand) -> Traced:
    signs = torch.sign(x)
    return torch.where(torch.isnan(x), x, signs) if x.dtype.is_floating_point else signs


@TORCH.implement(ops.clip)
def _(x: Operand, low: Operand | None, high: Operand | None) -> Traced:
    numbers = [None if bound is None else inlined(bound) for bound in (low, high)]
    # After `.half()`, PyTorch would refuse a number that float16 cannot hold.
    are_numbers = not any(
        isinstance(number, Operand) or (isinstance(number, float) and 65504 < abs(number) < np.inf)
        for number in numbers
    )
    return torch.clamp(x, *(numbers if are_numbers else (low, high)))


@named
def gelu(x: Traced) -> Traced:
    """PyTorch hands contiguous tensors to oneDNN, whose GELU is less exact than its own."""
    return functional.gelu(x.transpose(-1, -2)).transpose(-1, -2)


@in_float32
def _gelu_by_erfc(x: Operand) -> Traced:
    return torch.erfc(x * -(0.5**0.5)) * (x * 0.5)


@TORCH.implement(ops.gelu)
def _(x: Operand, *, approximate: bool) -> Traced:
    if approximate or x.dtype is torch.float64:
        return functional.gelu(x, approximate="tanh" if approximate else "none")
    if x.ndim > 1 and 1 not in x.value.shape[-2:]:
        return gelu(x)
    return _gelu_by_erfc(x)  # A vector has no other layout.


@TORCH.implement(ops.cast)
def _(x: Operand, *, dtype: DType) -> Traced:
    source = x.value.dtype
    wide = widen(x, source) if source in WORKING and source.is_float else x
    if dtype not in WORKING or dtype is DType.UINT64:
        return wide.to(TORCH_DTYPES[dtype])
    if not dtype.is_float:
        if source.is_float and dtype in CARRIERS:  # C leaves this open; NumPy's types give 0.
            low, high = dtype.finite_range
            wide = torch.where((wide > low - 1) & (wide < high + 1), wide, 0)
        return narrow(wide.long(), dtype)
    return narrow(wide if source is DType.FLOAT64 else wide.float(), dtype)


_EXACTLY = {
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.float32: "float",
    torch.float64: "double",
}


def _has_own_bits(dtype: DType) -> bool:
    return dtype not in CARRIERS or dtype.is_integer


@TORCH.implement(
    ops.bitcast, when=lambda n: _has_own_bits(first(n).dtype) and _has_own_bits(n.params["dtype"])
)
def _(x: Operand, *, dtype: DType) -> Traced:
    source, wanted = _EXACTLY.get(x.dtype), TORCH_DTYPES[dtype]
    bits = x if source is None else getattr(x, source)()  # Whatever the module has made of it.
    if wanted in _EXACTLY:
        return bits.view(getattr(bits.new_empty(0), _EXACTLY[wanted])().dtype).to(wanted)
    return narrow(bits.view(wanted), dtype) if dtype in CARRIERS else bits.view(wanted)
