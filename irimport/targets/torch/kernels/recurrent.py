"""Recurrent layers. One with sequence lengths is left to a loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from irimport import ops
from irimport.core.graph import CoreNode
from irimport.targets.torch.kernels.conditions import first, is_filled
from irimport.targets.torch.recorder import Operand, Traced, call
from irimport.targets.torch.target import TORCH

_CELLS = {
    "tanh": (torch.rnn_tanh, [0]),
    "relu": (torch.rnn_relu, [0]),
    "gru": (torch.gru, [1, 0, 2]),
    "lstm": (torch.lstm, [0, 2, 3, 1]),
}
"""PyTorch's function, and the op's gates in the order that it has them."""


def runs_natively(node: CoreNode) -> bool:
    """In narrower floats PyTorch rounds the state at every step."""
    return node.inputs[-1] is None and first(node).dtype.bits >= 32 and is_filled(node)


def run_layer(
    cell: str, x: Any, directions: Sequence[Sequence[Any]], *, reverse: bool
) -> list[Traced]:
    """Each direction has its two matrices, its state and any biases, in the model's layout.

    Each result of the op comes once for each direction.
    """
    (function, order), count = _CELLS[cell], 2 if cell == "lstm" else 1

    def reordered(stacked: Operand) -> Traced:
        if len(order) == 1:
            return stacked
        gates = stacked.chunk(len(order))
        return call(torch.cat, [gates[index] for index in order])

    params = []
    for operands in directions:
        own = [reordered(p) for p in (*operands[:2], *operands[2 + count :]) if p is not None]
        if len(own) == 3:  # PyTorch takes both biases or neither.
            own.insert(2 if operands[-2] is None else 3, torch.zeros_like(own[2]))
        params += own
    is_single = len(directions) == 1
    initial = [
        parts[0].unsqueeze(0).contiguous() if is_single else call(torch.stack, parts)
        for parts in zip(*(operands[2 : 2 + count] for operands in directions), strict=True)
    ]
    initial = [state.type_as(x) for state in initial]  # Under autocast they may differ.
    results = call(
        function,
        x.flip(0) if reverse else x,
        initial if count > 1 else initial[0],
        params,
        has_biases=len(own) > 2,
        num_layers=1,
        dropout=0.0,
        train=True,  # Without it cuDNN has no gradient; there is no dropout for it to turn on.
        bidirectional=not is_single,
        batch_first=False,
    )
    last = [results[1 + index] for index in range(count)]
    if is_single:
        return [results[0].flip(0) if reverse else results[0], *(part.squeeze(0) for part in last)]
    halves = results[0].chunk(2, -1)
    return [halves[0], halves[1], *(part.select(0, way) for part in last for way in (0, 1))]


@TORCH.implement(ops.rnn, when=runs_natively)
def _(x: Operand, *rest: Operand | None, activation: str, reverse: bool) -> list[Traced]:
    return run_layer(activation, x, [rest[:-1]], reverse=reverse)


@TORCH.implement(ops.gru, when=runs_natively)
def _(x: Operand, *rest: Operand | None, reverse: bool) -> list[Traced]:
    return run_layer("gru", x, [rest[:-1]], reverse=reverse)


@TORCH.implement(ops.lstm, when=runs_natively)
def _(x: Operand, *rest: Operand | None, reverse: bool) -> list[Traced]:
    return run_layer("lstm", x, [rest[:-1]], reverse=reverse)
