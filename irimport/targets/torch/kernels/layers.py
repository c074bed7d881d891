"""Softmax and normalization."""

from __future__ import annotations

import torch
from torch.nn import functional

from irimport import ops
from irimport.core.graph import CoreNode, Value, operands_named
from irimport.ir import DType
from irimport.targets.torch.kernels.conditions import first, given
from irimport.targets.torch.state import stored_behind
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tracing import Operand, Traced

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
