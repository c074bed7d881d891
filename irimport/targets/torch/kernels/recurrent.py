"""Recurrent layers. One with sequence lengths is left to a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.targets.torch.kernels.conditions import first, is_filled
from irimport.targets.torch.target import TORCH
from irimport.targets.torch.tracing import Operand, Traced, call


def _runs_natively(node: CoreNode) -> bool:
    """In narrower floats PyTorch rounds the state at every step."""
    return node.inputs[-1] is None and first(node).dtype.bits >= 32 and is_filled(node)


def _layer(
    function: Callable[..., Any], order: Sequence[int], operands: Sequence[Any], reverse: bool
) -> list[Traced]:
    """`order` lists the op's gates as PyTorch has them. The weights keep the model's layout."""
    x, weight, recurrence, *state, bias, recurrent_bias, _ = operands

    def reordered(stacked: Operand) -> Traced:
        if len(order) == 1:
            return stacked
        gates = stacked.chunk(len(order))
        return call(torch.cat, [gates[index] for index in order])

    params = [reordered(p) for p in (weight, recurrence, bias, recurrent_bias) if p is not None]
    if len(params) == 3:  # PyTorch takes both biases or neither.
        params.insert(2 if bias is None else 3, torch.zeros_like(params[2]))
    initial = [part.unsqueeze(0).contiguous() for part in state]
    results = call(
        function,
        x.flip(0) if reverse else x,
        initial if len(initial) > 1 else initial[0],
        params,
        has_biases=len(params) > 2,
        num_layers=1,
        dropout=0.0,
        train=True,  # Without it cuDNN has no gradient; there is no dropout for it to turn on.
        bidirectional=False,
        batch_first=False,
    )
    last = [results[1 + index].squeeze(0) for index in range(len(state))]
    return [results[0].flip(0) if reverse else results[0], *last]


@TORCH.implement(ops.rnn, when=_runs_natively)
def _(*operands: Operand | None, activation: str, reverse: bool) -> list[Traced]:
    function = torch.rnn_tanh if activation == "tanh" else torch.rnn_relu
    return _layer(function, [0], operands, reverse)


@TORCH.implement(ops.gru, when=_runs_natively)
def _(*operands: Operand | None, reverse: bool) -> list[Traced]:
    return _layer(torch.gru, [1, 0, 2], operands, reverse)


@TORCH.implement(ops.lstm, when=_runs_natively)
def _(*operands: Operand | None, reverse: bool) -> list[Traced]:
    return _layer(torch.lstm, [0, 2, 3, 1], operands, reverse)
