"""Softmax and normalization."""

from __future__ import annotations

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value, operands_named
from irimport.core.views import viewed
from irimport.ir import DType, Role
from irimport.targets.torch.kernels.conditions import first, given
from irimport.targets.torch.recorder import Operand, Traced, call, current_recorder
from irimport.targets.torch.target import TORCH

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
    return all(viewed(value, [ops.cast]).initializer is not None for value in statistics)


@TORCH.implement(ops.batch_norm, when=_has_stored_statistics)
def _(*operands: Operand, epsilon: float, momentum: float) -> Traced:
    """Statistics that are cast from their buffers cannot be updated, so they never are."""
    can_learn = all(viewed(x.value).role is Role.BUFFER for x in operands[3:])
    training = current_recorder().training() if can_learn else False
    return call(torch.batch_norm, *operands, training, round(1 - momentum, 7), epsilon, True)


@TORCH.implement(ops.stop_gradient)
def _(x: Operand) -> Traced:
    return x.detach()


@TORCH.implement(ops.dropout)
def _(x: Operand, *, ratio: float) -> Traced:
    return call(torch.dropout, x, ratio, current_recorder().training())
