"""The layers of a model that was exported in training mode."""

from __future__ import annotations

import torch

from irimport import ops
from irimport.modules.modes import active_batch_norm, active_dropout
from irimport.targets.torch.flat.mode import Mode
from irimport.targets.torch.kernels.conditions import is_filled
from irimport.targets.torch.recorder import Operand, Traced, call, current_recorder
from irimport.targets.torch.target import TORCH


@TORCH.implement(ops.dropout_training)
def _(x: Operand, *, ratio: float) -> Traced:
    return call(torch.native_dropout, x, ratio, True)


@TORCH.implement(ops.batch_norm_training, when=is_filled)
def _(x: Operand, scale: Operand, bias: Operand, *_: Operand, epsilon: float) -> Traced:
    return call(torch.batch_norm, x, scale, bias, None, None, True, 0.0, epsilon, True)


@TORCH.implement(active_dropout)
def _(x: Operand, *, ratio: float) -> Traced:
    return call(torch.dropout, x, ratio, current_recorder().submodule(Mode)())


@TORCH.implement(active_batch_norm)
def _(*operands: Operand, epsilon: float, momentum: float) -> Traced:
    training = current_recorder().submodule(Mode)()
    return call(torch.batch_norm, *operands, training, round(1 - momentum, 7), epsilon, True)
