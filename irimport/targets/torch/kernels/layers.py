"""Softmax, normalization and attention."""

from __future__ import annotations

import math

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value, operands_named
from irimport.ir import DType, dims
from irimport.targets.torch.kernels.conditions import first, given
from irimport.targets.torch.kernels.precision import in_float32_on_cpu
from irimport.targets.torch.state import stored_behind
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tracing import Operand, Traced, call, create, current_recorder

# In float16 `softmax` rounds at each step, and PyTorch's does not. Its `log_softmax` is left out
# altogether: it rounds the logarithm of a probability near 1 to 0.
TORCH.implement(
    ops.softmax,
    lambda x, axis: torch.softmax(x, axis),
    when=lambda node: first(node).dtype is not DType.FLOAT16,
)


def _has_whole_affine(x: Value, *affine: Value | None, axis: int, **_: float) -> bool:
    shape = x.shape[axis:]
    is_filled = all(isinstance(dim, int) and dim > 0 for dim in shape)
    return is_filled and all(operand is None or operand.shape == shape for operand in affine)


def _trailing(x: Operand, axis: int) -> list[int]:
    return [x.size(index) for index in range(axis, x.ndim)]


@TORCH.implement(ops.layer_norm, when=given(_has_whole_affine))
def _(
    x: Operand, scale: Operand | None, bias: Operand | None, *, axis: int, epsilon: float
) -> Traced:
    return functional.layer_norm(x, _trailing(x, axis), scale, bias, epsilon)


@TORCH.implement(ops.rms_norm, when=given(_has_whole_affine))
def _(x: Operand, scale: Operand | None, *, axis: int, epsilon: float) -> Traced:
    return functional.rms_norm(x, _trailing(x, axis), scale, epsilon)


def _has_stored_statistics(node: CoreNode) -> bool:
    """PyTorch has no gradient for the mean and the variance, so they must be buffers."""
    statistics = operands_named(node, node.op.traits.statistics)
    return all(stored_behind(value) is not None for value in statistics)


@TORCH.implement(ops.batch_norm, when=_has_stored_statistics)
def _(*operands: Operand, epsilon: float) -> Traced:
    return torch.batch_norm(*operands, False, 0.0, epsilon, True)


def _has_one_batch(query: Value, key: Value, value: Value, *_: Value | None, **__: float) -> bool:
    """PyTorch's shortcuts take the result's leading axes from the query."""
    pairs = (
        zip(reversed(query.shape[:-2]), reversed(x.shape[:-2]), strict=False) for x in (key, value)
    )
    fits = all(other in (1, own) for pair in pairs for own, other in pair)
    return fits and query.rank >= max(key.rank, value.rank)


@TORCH.implement(ops.attention, when=given(_has_one_batch))
@in_float32_on_cpu
def _(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None,
    *,
    scale: float,
    causal: bool,
    zero_masked_rows: bool,
) -> Traced:
    attend = functional.scaled_dot_product_attention
    if mask is None:
        return attend(query, key, value, is_causal=causal, scale=scale)
    is_bool = mask.dtype is torch.bool
    full = mask if mask.ndim == query.ndim else mask[(None,) * (query.ndim - mask.ndim)]
    if causal:
        ones = create(torch.ones, (query.size(-2), key.size(-2)), dtype=torch.bool)
        full = call(torch.where, ones.tril(), full, False if is_bool else -math.inf)
    result = attend(query, key, value, full, scale=scale)
    if zero_masked_rows:
        return result

    def nan_in_blind_rows() -> Traced:
        hidden = ~full if is_bool else torch.isneginf(full)
        is_blind = hidden.all(-1, True)
        if not dims.at_most(1, mask.value.shape[-1] if mask.ndim else 1):
            is_blind = is_blind & hidden.any(-1, True)  # With no key at all the result is 0.
        return torch.where(is_blind, math.nan, 0.0).type_as(result)

    # A model's layers share their mask.
    sizes = (query.value.shape[-2], key.value.shape[-2]) if causal else None
    role = ops.attention, mask.value, query.ndim, query.value.dtype, sizes
    # PyTorch gives such a row zeros. A sum keeps the result's layout, which `masked_fill` does not.
    return result + current_recorder().once(role, nan_in_blind_rows)
