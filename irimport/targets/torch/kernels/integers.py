"""Exact integer products by way of floats. CUDA has no integer products, and the CPU slow ones."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, operands_named
from irimport.ops.quantized.products import float32_runs
from irimport.targets.torch.kernels.conditions import first, is_filled, on_integers
from irimport.targets.torch.kernels.exact import exact_matmul
from irimport.targets.torch.recorder import Operand, Size, Traced, call
from irimport.targets.torch.target import TORCH

_EXACT_BITS = 53
_OPEN_LENGTH_BITS = 33
"""No inner axis has more elements than this many bits count: its limbs would take 64 GB each."""


def _limbs(x: Traced, width: int, count: int) -> list[Traced]:
    """The digits of `x` in base `2 ** width`, from the lowest. The last one keeps the sign."""
    shifted = [x >> (width * place) if place else x for place in range(count)]
    return [limb.double() for limb in (*(s & (2**width - 1) for s in shifted[:-1]), shifted[-1])]


@TORCH.implement(ops.matmul, when=on_integers)
def _(x: Operand, y: Operand) -> Traced:
    """Long multiplication, in digits so short that float64 holds each sum of their products."""
    lengths = (
        [x.value.shape[-1], y.value.shape[max(y.ndim - 2, 0)]]
        if x.value.has_rank and y.value.has_rank
        else []
    )
    length_bits = min(
        (n.bit_length() for n in lengths if isinstance(n, int)), default=_OPEN_LENGTH_BITS
    )
    width = (_EXACT_BITS - length_bits) // 2
    count = -(-x.value.dtype.bits // width)
    xs, ys = _limbs(x, width, count), _limbs(y, width, count)
    total = None
    for place in reversed(range(count)):  # Higher places wrap around to nothing.
        parts = [torch.matmul(xs[i], ys[place - i]).long() for i in range(place + 1)]
        total = functools.reduce(operator.add, parts if total is None else [total << width, *parts])
    return total.to(x.dtype)  # type: ignore[union-attr]


def _convolves_natively(node: CoreNode) -> bool:
    """Sums of bytes stay so far below 2 ** 53 that no algorithm is off by a half."""
    x, weight = node.inputs[:2]
    is_narrow = x is not None and weight is not None and x.dtype.bits + weight.dtype.bits <= 24
    return is_narrow and 3 <= first(node).rank <= 5 and is_filled(node)


@TORCH.implement(ops.integer_conv, when=_convolves_natively)
def _(
    x: Operand,
    weight: Operand,
    x_zero: Operand | None,
    weight_zero: Operand | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Size],
    after: Sequence[Size],
    groups: int,
    channels_last: bool,
) -> Traced:
    reals, filters = (x.movedim(-1, 1) if channels_last else x).double(), weight.double()
    if x_zero is not None:
        reals = reals - x_zero.double()
    if weight_zero is not None:
        filters = filters - weight_zero.double().reshape(-1, *[1] * (weight.ndim - 1))
    amounts = [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]
    convolve = getattr(functional, f"conv{x.ndim - 2}d")
    total = convolve(functional.pad(reals, amounts), filters, None, strides, 0, dilations, groups)
    total = total.round().long()
    total = total.int() if max(x.value.dtype.bits, weight.value.dtype.bits) <= 8 else total
    return total.movedim(1, -1) if channels_last else total


def _centred(x: Operand, zero: Operand | None, dtype: str) -> Traced:
    reals = getattr(x, dtype)()
    return reals if zero is None else reals - getattr(zero, dtype)()


def _has_bytes(node: CoreNode) -> bool:
    operands = operands_named(node, ("a", "b", "x", "weight"))
    return all(value.dtype.bits <= 8 for value in operands)


@TORCH.implement(ops.integer_matmul, when=_has_bytes)
def _sums(a: Operand, b: Operand, a_zero: Operand | None, b_zero: Operand | None) -> Traced:
    """As the decomposition, whose casts would follow a module to float16."""
    runs = float32_runs(
        a.value, b.value, *(None if z is None else z.value for z in (a_zero, b_zero))
    )
    if runs is None:
        return (
            torch.matmul(_centred(a, a_zero, "double"), _centred(b, b_zero, "double")).long().int()
        )
    x, y, inner = _centred(a, a_zero, "float"), _centred(b, b_zero, "float"), max(b.ndim - 2, 0)
    if len(runs) == 1:
        return call(exact_matmul, x, y).int()
    lengths = [length for _, length in runs]
    xs, ys = x.split(lengths, -1), y.split(lengths, inner)
    return functools.reduce(
        operator.add, [call(exact_matmul, xs[i], ys[i]).int() for i in range(len(runs))]
    )


@TORCH.implement(ops.scaled_matmul, when=_has_bytes)
def _(*operands: Any) -> Traced:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, bias = operands
    result = _sums(x, weight, x_zero, weight_zero) * (x_scale.float() * weight_scale.float())
    return (result if bias is None else result + bias.float()).type_as(x_scale)
